"""The layers of a device program, with the NumPy meaning that every kernel must match bit for bit.

All tensors are int8 NHWC with one batch size. Generated code trusts shapes, so `infer` refuses
everything that would let a kernel leave its buffers or overflow a sum.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from axfuse.ir.dialects.device.formula import Formula
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.operator import Primitive
from axfuse.ir.types import Array, TensorType

Size: TypeAlias = tuple[int, ...]
"""Height, width and channels."""

INT32_MAX = 2**31 - 1
INTERPOLATION_UNIT = 1024


class Layer(Primitive):
    @abstractmethod
    def output_size(self, *inputs: Size) -> Size: ...

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        if any(x.dtype != np.int8 or len(x.dims) != 4 or min(x.dims) < 1 for x in inputs):
            raise ValueError("layers take int8 NHWC tensors")
        if len({x.dims[0] for x in inputs}) != 1:
            raise ValueError("a layer's inputs must have one batch size")
        size = self.output_size(*(x.dims[1:] for x in inputs))
        if min(size) < 1:
            raise ValueError("the result would be empty")
        return (TensorType(np.dtype(np.int8), (inputs[0].dims[0], *size), "NHWC"),)


class Conv(Layer, wire_name="conv"):
    """`formula(bias + sum(weight * (x - zero_point)), *others)`. Padding adds nothing to the sum.

    `weight` is (out, height, width, in), or (channels, height, width, 1) when depthwise.
    `others` have the result's shape: a residual connection, for example.
    """

    weight: NDArray[np.int8]
    bias: NDArray[np.int32]
    zero_point: NDArray[np.int8]
    window: Window
    formula: Formula
    depthwise: bool = False

    def __call__(self, x: Array, *others: Array) -> Array:
        return self.formula(self.accumulate(x), *others)

    def accumulate(self, x: Array) -> NDArray[np.int32]:
        # float64 holds every int32 exactly, and unlike integers it multiplies through BLAS.
        weight = self.weight.astype(np.float64)
        total: Array = self.bias.astype(np.float64)
        for i, j, tap in self.window.taps(x.astype(np.float64) - self.zero_point):
            if self.depthwise:
                total = total + tap * weight[:, i, j, 0]
            else:
                total = total + np.tensordot(tap, weight[:, i, j], (3, 1))
        return total.astype(np.int32)

    def output_size(self, x: Size, *others: Size) -> Size:
        channels = x[2] if self.depthwise else self.bias.size
        depth = 1 if self.depthwise else x[2]
        _expect("weight", self.weight, np.int8, channels, *self.window.kernel, depth)
        _expect("bias", self.bias, np.int32, channels)
        _expect("zero_point", self.zero_point, np.int8, x[2])
        if (self.weight == -128).any():
            raise ValueError("weights must lie in -127..127")
        reach = 255 * np.abs(self.weight).sum(axis=(1, 2, 3), dtype=np.int64)
        if (reach + np.abs(self.bias.astype(np.int64)) > INT32_MAX).any():
            raise ValueError("its sums could overflow int32")
        size = (*self.window.output_size(x), channels)
        if any(other != size for other in others):
            raise ValueError(f"its further inputs must have the result's size, {size}")
        self.formula.check(1 + len(others), channels)
        return size


class Map(Layer, wire_name="map"):
    """`formula(*inputs)`, element by element. A height, width or channel count of 1 broadcasts."""

    formula: Formula

    def __call__(self, *inputs: Array) -> Array:
        return self.formula(*inputs)

    def output_size(self, *inputs: Size) -> Size:
        size = np.broadcast_shapes(*inputs)
        self.formula.check(len(inputs), size[2])
        return size


class MaxPool(Layer, wire_name="max_pool"):
    """Padding counts as -128."""

    window: Window

    def __call__(self, x: Array) -> Array:
        return reduce(np.maximum, (tap for _, _, tap in self.window.taps(x, -128)))

    def output_size(self, x: Size) -> Size:
        return (*self.window.output_size(x), x[2])


class AveragePool(Layer, wire_name="average_pool"):
    """`formula(float32(sum(x - zero_point)) / divisors[row, column])`. Padding adds nothing."""

    zero_point: NDArray[np.int8]
    window: Window
    divisors: NDArray[np.float32]
    formula: Formula

    def __call__(self, x: Array) -> Array:
        taps = self.window.taps(x.astype(np.int32) - self.zero_point)
        total = reduce(np.add, (tap for _, _, tap in taps))
        return self.formula(total.astype(np.float32) / self.divisors[..., None])

    def output_size(self, x: Size) -> Size:
        size = self.window.output_size(x)
        _expect("zero_point", self.zero_point, np.int8, x[2])
        _expect("divisors", self.divisors, np.float32, *size)
        if not (np.isfinite(self.divisors) & (self.divisors >= 1)).all():
            raise ValueError("divisors must be finite, and 1 or more")
        if 255 * self.window.kernel[0] * self.window.kernel[1] > INT32_MAX:
            raise ValueError("its sums could overflow int32")
        self.formula.check(1, x[2])
        return (*size, x[2])


class Concat(Layer, wire_name="concat"):
    """Joins channels. Codes don't change, since each channel keeps its own scale."""

    def __call__(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, axis=3)

    def output_size(self, *inputs: Size) -> Size:
        if len({x[:2] for x in inputs}) != 1:
            raise ValueError("its inputs differ in height or width")
        return (*inputs[0][:2], sum(x[2] for x in inputs))


class Channels(Layer, wire_name="channels"):
    """Takes the channels from `start` up to `stop`."""

    start: int
    stop: int

    def __call__(self, x: Array) -> Array:
        return x[..., self.start : self.stop]

    def output_size(self, x: Size) -> Size:
        if not 0 <= self.start < self.stop <= x[2]:
            raise ValueError(f"channels {self.start} to {self.stop} are not among {x[2]}")
        return (*x[:2], self.stop - self.start)


class Sample(Layer, wire_name="sample"):
    """Copies pixel `(rows[i], columns[j])` to `(i, j)`, or writes `fill` where either is -1.

    Nearest resizing, cropping and padding are all this layer.
    """

    rows: NDArray[np.int32]
    columns: NDArray[np.int32]
    fill: NDArray[np.int8]

    def __call__(self, x: Array) -> Array:
        outside = (self.rows < 0)[:, None] | (self.columns < 0)
        return np.where(outside[..., None], self.fill, x[:, self.rows][:, :, self.columns])

    def output_size(self, x: Size) -> Size:
        _expect("fill", self.fill, np.int8, x[2])
        _expect_positions((self.rows, self.columns), -1, (x[0] - 1, x[1] - 1))
        return (self.rows.size, self.columns.size, x[2])


class Interpolate(Layer, wire_name="interpolate"):
    """Bilinear resizing at positions in 1/1024 pixel. `formula` gets 1024² times the blend."""

    rows: NDArray[np.int32]
    columns: NDArray[np.int32]
    formula: Formula

    def __call__(self, x: Array) -> Array:
        total = x.astype(np.int32)
        for positions in (self.rows, self.columns):
            first, share = np.divmod(positions, INTERPOLATION_UNIT)
            share = share[:, None, None]
            second = np.minimum(first + 1, total.shape[1] - 1)
            total = total[:, first] * (INTERPOLATION_UNIT - share) + total[:, second] * share
            total = total.swapaxes(1, 2)
        return self.formula(total)

    def output_size(self, x: Size) -> Size:
        last = [(size - 1) * INTERPOLATION_UNIT for size in x[:2]]
        _expect_positions((self.rows, self.columns), 0, last)
        self.formula.check(1, x[2])
        return (self.rows.size, self.columns.size, x[2])


class DepthToSpace(Layer, wire_name="depth_to_space"):
    """Spreads each pixel's channels, read as (height, width, channels), over a block of pixels.

    After a convolution, this makes a transposed convolution.
    """

    height: int
    width: int

    def __call__(self, x: Array) -> Array:
        batch, rows, columns, _ = x.shape
        blocks = x.reshape(batch, rows, columns, self.height, self.width, -1).swapaxes(2, 3)
        return blocks.reshape(batch, rows * self.height, columns * self.width, -1)

    def output_size(self, x: Size) -> Size:
        if min(self.height, self.width) < 1 or x[2] % (self.height * self.width):
            raise ValueError(f"{x[2]} channels don't fill blocks of {self.height}x{self.width}")
        return (x[0] * self.height, x[1] * self.width, x[2] // (self.height * self.width))


LAYERS = (Conv, Map, MaxPool, AveragePool, Concat, Channels, Sample, Interpolate, DepthToSpace)


def _expect(what: str, array: Array, dtype: DTypeLike, *shape: int) -> None:
    expected = TensorType(np.dtype(dtype), shape)
    if TensorType.of(array) != expected:
        raise ValueError(f"{what} must be {expected}, not {TensorType.of(array)}")


def _expect_positions(axes: Sequence[Array], lowest: int, highest: Sequence[int]) -> None:
    for what, positions, last in zip(("rows", "columns"), axes, highest, strict=True):
        _expect(what, positions, np.int32, positions.size)
        if ((positions < lowest) | (positions > last)).any():
            raise ValueError(f"{what} must lie in {lowest}..{last}")
