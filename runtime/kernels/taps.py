"""OpenCV's fixed-point bilinear resize of bytes, as taps: two positions and their weights."""

from collections.abc import Callable
from random import Random

import numpy as np

from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.dialects.vision.resizing import resized
from axfuse.ir.types import Array

_ONE = 1 << 11
_NOISE_PERIOD = 262_147  # A prime, so that no two rows are alike.
_MIN_PROBE_SIZE = 1024
"""Fewer values than this could agree by chance."""


def taps(extent: Extent, target: Extent) -> tuple[Array, Array]:
    """The taps of each row, and of each column, of the resized image."""
    rows, columns = _centres(extent[1], target[1]), _centres(extent[0], target[0])
    # Beyond the edge, OpenCV takes a column whole but blends a row with itself, which rounds.
    return _axis_taps(rows, extent[1]), _axis_taps(columns.clip(0, extent[0] - 1), extent[0])


def equals_opencv(
    resize: Callable[[Array], Array], extent: Extent, channels: int, target: Extent
) -> bool:
    """Compares on noise. For some sizes, OpenCV may call vendor code that rounds differently."""
    if target[0] * target[1] * channels < _MIN_PROBE_SIZE:
        return False
    period = np.frombuffer(Random(0).randbytes(_NOISE_PERIOD), np.uint8)
    noise = np.resize(period, (*extent[::-1], channels))
    return np.array_equal(resize(noise), np.atleast_3d(resized(noise, target)))


def _centres(size: int, target: int) -> Array:
    """The source coordinate of each result pixel, with OpenCV's operations and precision."""
    return ((np.arange(target) + 0.5) * (1 / (target / size)) - 0.5).astype(np.float32)


def _axis_taps(centres: Array, size: int) -> Array:
    first = np.floor(centres)
    fraction = centres - first
    positions = np.clip([first, first + 1], 0, size - 1)
    weights = np.rint([(1 - fraction) * _ONE, fraction * _ONE])
    return np.vstack([positions, weights]).T.astype(np.int32)
