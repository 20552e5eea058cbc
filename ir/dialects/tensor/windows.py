"""Sliding windows over height and width, shared by the float and int8 convolutions and pools."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from axfuse.ir.types import Array


@dataclass(frozen=True)
class Window:
    """Pairs are (height, width); `pads` is (top, left, bottom, right)."""

    kernel: tuple[int, int]
    strides: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)
    dilations: tuple[int, int] = (1, 1)

    def __post_init__(self) -> None:
        for key, sizes in vars(self).items():
            vars(self)[key] = tuple(map(int, sizes))
        pairs = self.kernel, self.strides, self.dilations
        if any(len(pair) != 2 or min(pair) < 1 for pair in pairs):
            raise ValueError(f"kernel, strides and dilations must be positive pairs in {self}")
        if len(self.pads) != 4 or min(self.pads) < 0:
            raise ValueError(f"pads must be four sizes of zero or more in {self}")

    def output_size(self, size: Sequence[int]) -> tuple[int, int]:
        height, width = (
            (size[axis] + sum(self.pads[axis::2]) - self.span(axis)) // self.strides[axis] + 1
            for axis in (0, 1)
        )
        if min(height, width) < 1:
            raise ValueError(f"{self} does not fit an input of {size[0]}x{size[1]}")
        return height, width

    def span(self, axis: int) -> int:
        """The input rows (axis 0) or columns (axis 1) that one window reaches across."""
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def taps(self, x: Array, fill: ArrayLike = 0) -> Iterator[tuple[int, int, Array]]:
        """For each kernel position, the NHWC input element that every window has there."""
        batch, height, width, channels = x.shape
        top, left, bottom, right = self.pads
        padded = np.full(
            (batch, top + height + bottom, left + width + right, channels), fill, x.dtype
        )
        padded[:, top : top + height, left : left + width] = x
        rows, columns = self.output_size((height, width))
        for i, j in np.ndindex(self.kernel):
            shifted = padded[:, i * self.dilations[0] :, j * self.dilations[1] :]
            yield i, j, shifted[:, :: self.strides[0], :: self.strides[1]][:, :rows, :columns]

    def __repr__(self) -> str:
        settings = (
            ("strides", self.strides, 1),
            ("pads", self.pads, 0),
            ("dilations", self.dilations, 1),
        )
        shown = [f" {key} {list(sizes)}" for key, sizes, usual in settings if set(sizes) != {usual}]
        return "x".join(map(str, self.kernel)) + "".join(shown)
