"""Ranges of reals, and the grids that cover them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from axfuse.ir.graph import Graph, Value
from axfuse.ir.region import retyped
from axfuse.ir.types import Array, Quantization

# Far enough above float32's smallest numbers that no constant derived from a scale overflows.
SMALLEST_RANGE = 1e-20


@dataclass(frozen=True, eq=False)
class Range:
    """The reals that each channel must be able to hold."""

    low: Array
    high: Array

    def hull(self, other: "Range") -> "Range":
        return Range(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def quantization(self) -> Quantization:
        """The finest grid that covers the range and has a code for exactly 0."""
        low, high = np.minimum(self.low, 0), np.maximum(self.high, 0)
        width = high - low
        # A channel that is always 0 takes the finest scale of the others, which harms no weight.
        used = width >= SMALLEST_RANGE
        scale = np.where(used, width, width[used].min() if used.any() else 1.0) / 255
        zero_point = np.rint(-128 - low / scale)
        return Quantization(scale.astype(np.float32), zero_point.astype(np.int8))


def with_scales(region: Graph, scales: Mapping[Value, Quantization]) -> Graph:
    """The region with these quantizations in its values' types."""
    types = {x: replace(x.type, layout="NCHW", quantization=grid) for x, grid in scales.items()}
    return retyped(region, types)


def scales_of(value: Value) -> Quantization:
    assert value.type.quantization
    return value.type.quantization
