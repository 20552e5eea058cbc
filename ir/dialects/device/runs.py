"""Float32 arithmetic along runs of channels, in one order whatever a CPU's vector width."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.formula import maximum
from axfuse.ir.dialects.device.layers import Size, expect, expect_codes
from axfuse.ir.types import Array, Quantization

LANES = 16
LONGEST_RUN = 2**20

FOLDS: Mapping[str, tuple[Callable[[Any, Any], Array], float]] = {
    "sum": (np.add, 0.0),
    "max": (maximum, -np.inf),
}
"""Each operation, and its identity."""


def fold(operation: str, x: Array) -> Array:
    """Reduce the last axis to one element.

    Element `i` joins lane `i % 16`. Then the upper half of the lanes joins the lower, four times.
    """
    combine, identity = FOLDS[operation]
    lanes = np.full((*x.shape[:-1], LANES), identity, np.float32)
    for start in range(0, x.shape[-1], LANES):
        part = x[..., start : start + LANES]
        lanes[..., : part.shape[-1]] = combine(lanes[..., : part.shape[-1]], part)
    while lanes.shape[-1] > 1:
        lanes = combine(*np.split(lanes, 2, axis=-1))
    return lanes


def split(x: Array, groups: int) -> Array:
    """The last axis as `groups` equal runs."""
    return x.reshape(*x.shape[:-1], groups, -1)


def join(runs: Array) -> Array:
    return runs.reshape(*runs.shape[:-2], -1)


def run_length(channels: int, groups: int) -> int:
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels don't make {groups} equal groups")
    if channels // groups > LONGEST_RUN:
        raise ValueError(f"it can reduce at most {LONGEST_RUN} elements to one")
    return channels // groups


def expect_quantization(what: str, quantization: Quantization, channels: int) -> None:
    expect(f"the scale of {what}", quantization.scale, np.float32, channels)
    expect_codes(f"the zero point of {what}", quantization.zero_point, channels)
    if not np.isfinite(quantization.scale).all():
        raise ValueError(f"the scale of {what} must be finite")


def expect_dtypes(dtypes: tuple[np.dtype[Any], ...], **quantizations: Quantization | None) -> None:
    """Each input has the dtype of its quantization. One of `None` is an input left out."""
    for dtype, (what, quantization) in zip(dtypes, quantizations.items(), strict=False):
        if quantization is not None and quantization.dtype != dtype:
            raise ValueError(f"{what} must be {quantization.dtype}, not {dtype}")


def expect_broadcast(what: str, shape: Size, full: Size) -> None:
    """Any axis but the last may have a size of 1."""
    sizes = zip(shape, full, strict=False)
    if len(shape) != len(full) or shape[-1] != full[-1] or any(a not in (1, b) for a, b in sizes):
        raise ValueError(f"{what} of shape {shape} does not broadcast to {full}")
