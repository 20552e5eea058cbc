"""Ranges of reals, and the grids that cover them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from axfuse.ir.graph import Graph, Value
from axfuse.ir.region import retyped
from axfuse.ir.types import INT8, Array, Quantization, code_range

# Far enough above float32's smallest numbers that no constant derived from a scale overflows.
SMALLEST_RANGE = 1e-20


@dataclass(frozen=True, eq=False)
class Range:
    """The reals that each channel must be able to hold."""

    low: Array
    high: Array

    @classmethod
    def of(cls, grid: Quantization) -> "Range":
        return cls(*(grid.dequantize(np.array(x)).astype(float) for x in code_range(grid.dtype)))

    def hull(self, other: "Range") -> "Range":
        return Range(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def pooled(self) -> "Range":
        """One range for all channels."""
        return self.tied(np.arange(self.low.size)[:, None])

    def tied(self, columns: Array) -> "Range":
        """The channels that each column lists share one range."""
        low, high = self.low.copy(), self.high.copy()
        # Columns may overlap.
        while np.ptp(low[columns], axis=0).any() or np.ptp(high[columns], axis=0).any():
            for ends, outer in ((low, np.minimum), (high, np.maximum)):
                outer.at(ends, columns, np.broadcast_to(outer.reduce(ends[columns]), columns.shape))
        return Range(low, high)

    def quantization(self, dtype: np.dtype[Any] = INT8) -> Quantization:
        """The finest grid that covers the range and has a code for exactly 0."""
        low, high = np.minimum(self.low, 0), np.maximum(self.high, 0)
        width, (lowest, highest) = high - low, code_range(dtype)
        # A channel that is always 0 takes the finest scale of the others, which harms no weight.
        used = width >= SMALLEST_RANGE
        scale = np.where(used, width, width[used].min() if used.any() else 1.0) / (highest - lowest)
        zero_point = np.rint(lowest - low / scale)
        return Quantization(scale.astype(np.float32), zero_point.astype(dtype))


def with_scales(region: Graph, scales: Mapping[Value, Quantization]) -> Graph:
    """The region with these quantizations in its values' types."""
    types = {x: replace(x.type, layout="NCHW", quantization=grid) for x, grid in scales.items()}
    return retyped(region, types)


def scales_of(value: Value) -> Quantization:
    assert value.type.quantization
    return value.type.quantization
