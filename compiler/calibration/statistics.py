"""What calibration remembers of a tensor. Its size does not depend on the number of samples."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from axfuse.ir.types import Array

PIXEL_STEPS = (1 / 255, 1.0)
"""The steps of an 8-bit image that is scaled to 0..1, and to 0..255."""
_PIXELS = (0, 2, 3)


@dataclass(frozen=True, eq=False)
class Statistics:
    """Each array has one entry for each channel of an NCHW tensor."""

    low: Array
    high: Array
    total: Array
    count: int
    """The elements seen in each channel."""
    pixel_steps: tuple[float, ...] = ()
    """The steps, of those that were tried, at which every element was a byte."""

    @classmethod
    def of(cls, x: Array, pixel_steps: tuple[float, ...] = ()) -> Self:
        with np.errstate(all="ignore"):
            low, high, total = (f(x, _PIXELS).astype(np.float64) for f in (np.min, np.max, np.sum))
            if not np.isfinite(total).all():  # float64 is slower, and holds any sum of float32.
                total = x.sum(_PIXELS, np.float64)
            fitting = tuple(step for step in pixel_steps if _are_bytes(x / step))
        return cls(low, high, total, x.size // x.shape[1], fitting)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.total + other.total,
            self.count + other.count,
            tuple(step for step in self.pixel_steps if step in other.pixel_steps),
        )

    @property
    def mean(self) -> Array:
        return self.total / self.count

    @property
    def peak(self) -> float:
        return float(max(-self.low.min(), self.high.max()))

    def shifted(self, offset: Array) -> Self:
        total = self.total + self.count * offset
        return type(self)(self.low + offset, self.high + offset, total, self.count)

    @property
    def is_constant(self) -> bool:
        return self.count > 1 and np.array_equal(self.low, self.high)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.total).all())


def _are_bytes(x: Array) -> bool:
    return bool(np.abs(x - np.rint(x).clip(0, 255)).max() < 1e-3)
