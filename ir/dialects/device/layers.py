"""The layers of a device program, with the NumPy meaning that every kernel must match bit for bit.

All tensors are NHWC with one batch size, and each is int8 or int16. Generated code trusts types,
so `infer` refuses everything that would let a kernel leave its buffers or overflow a sum.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from axfuse.ir.dialects.device.formula import Formula
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.operator import Primitive
from axfuse.ir.types import CODE_DTYPES, INT8, Array, Codes, TensorType, code_range

Size: TypeAlias = tuple[int, ...]
"""Height, width and channels."""

INT32_MAX = 2**31 - 1
WIDE_SUM_MAX = 2**52
"""The bound on a sum with int16 operands. float64 holds it exactly, with a bit to spare."""
INTERPOLATION_UNIT = 1024


class Layer(Primitive):
    @abstractmethod
    def output_size(self, *inputs: Size) -> Size: ...

    def output_batch(self, *inputs: int) -> int:
        if len(set(inputs)) != 1:
            raise ValueError("a layer's inputs must have one batch size")
        return inputs[0]

    def output_dtype(self, *inputs: np.dtype[Any]) -> np.dtype[Any]:
        """That of the layer's formula. A layer that has none only moves codes."""
        if isinstance(formula := getattr(self, "formula", None), Formula):
            return formula.dtype
        if len(set(inputs)) != 1:
            raise ValueError("its inputs must have one dtype")
        return inputs[0]

    def check_dtypes(self, *inputs: np.dtype[Any]) -> None:
        """Refuse fields that don't suit inputs of these dtypes. Their sizes are checked already."""

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        dtypes = [x.dtype for x in inputs if x.dtype is not None and x.dtype in CODE_DTYPES]
        if len(dtypes) < len(inputs) or any(len(x.dims) != 4 or min(x.dims) < 1 for x in inputs):
            raise ValueError("layers take int8 or int16 NHWC tensors")
        batch = self.output_batch(*(x.dims[0] for x in inputs))
        size = self.output_size(*(x.dims[1:] for x in inputs))
        if min(size) < 1:
            raise ValueError("the result would be empty")
        self.check_dtypes(*dtypes)
        return (TensorType(self.output_dtype(*dtypes), (batch, *size), "NHWC"),)


class Conv(Layer, wire_name="conv"):
    """`formula(bias + sum(weight * (x - zero_point)), *others)`. Padding adds nothing to the sum.

    `weight` is (out, height, width, in), or (channels, height, width, 1) when depthwise.
    `others` have the result's shape: a residual connection, for example. The bias and the sum are
    int32 if `x` and `weight` are both int8, and otherwise int64.
    """

    weight: Codes
    bias: NDArray[np.int32 | np.int64]
    zero_point: Codes
    window: Window
    formula: Formula
    depthwise: bool = False

    def __call__(self, x: Array, *others: Array) -> Array:
        return self.formula(self.accumulate(x), *others)

    @property
    def is_wide(self) -> bool:
        """Whether it multiplies anything wider than int8."""
        return self.weight.dtype != INT8 or self.zero_point.dtype != INT8

    def accumulate(self, x: Array) -> Array:
        # float64 holds every sum exactly, and unlike integers it multiplies through BLAS.
        weight = self.weight.astype(np.float64)
        total: Array = self.bias.astype(np.float64)
        for i, j, tap in self.window.taps(x.astype(np.float64) - self.zero_point):
            if self.depthwise:
                total = total + tap * weight[:, i, j, 0]
            else:
                total = total + np.tensordot(tap, weight[:, i, j], (3, 1))
        return total.astype(self.bias.dtype)

    def output_size(self, x: Size, *others: Size) -> Size:
        channels = x[2] if self.depthwise else self.bias.size
        depth = 1 if self.depthwise else x[2]
        expect_codes("weight", self.weight, channels, *self.window.kernel, depth)
        expect_codes("zero_point", self.zero_point, x[2])
        expect("bias", self.bias, np.int64 if self.is_wide else np.int32, channels)
        self._check_range()
        size = (*self.window.output_size(x), channels)
        if any(other != size for other in others):
            raise ValueError(f"its further inputs must have the result's size, {size}")
        self.formula.check(1 + len(others), channels)
        return size

    def check_dtypes(self, x: np.dtype[Any], *others: np.dtype[Any]) -> None:
        expect("zero_point", self.zero_point, x, self.zero_point.size)

    def _check_range(self) -> None:
        lowest, highest = code_range(self.weight.dtype)
        if self.weight.min() == lowest:
            raise ValueError(f"weights must lie in -{highest}..{highest}")
        lowest, highest = code_range(self.zero_point.dtype)
        reach = (highest - lowest) * np.abs(self.weight).sum(axis=(1, 2, 3), dtype=np.int64)
        room = (WIDE_SUM_MAX if self.is_wide else INT32_MAX) - reach
        if ((self.bias > room) | (self.bias < -room)).any():
            raise ValueError(f"its sums could overflow {'52 bits' if self.is_wide else 'int32'}")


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
    """Padding counts as the lowest code."""

    window: Window

    def __call__(self, x: Array) -> Array:
        lowest, _ = code_range(x.dtype)
        return reduce(np.maximum, (tap for _, _, tap in self.window.taps(x, lowest)))

    def output_size(self, x: Size) -> Size:
        return (*self.window.output_size(x), x[2])


class AveragePool(Layer, wire_name="average_pool"):
    """`formula(float32(sum(x - zero_point)) / divisors[row, column])`. Padding adds nothing."""

    zero_point: Codes
    window: Window
    divisors: NDArray[np.float32]
    formula: Formula

    def __call__(self, x: Array) -> Array:
        taps = self.window.taps(x.astype(np.int64) - self.zero_point)
        total = reduce(np.add, (tap for _, _, tap in taps))
        return self.formula(total.astype(np.float32) / self.divisors[..., None])

    def output_size(self, x: Size) -> Size:
        size = self.window.output_size(x)
        expect_codes("zero_point", self.zero_point, x[2])
        expect("divisors", self.divisors, np.float32, *size)
        if not (np.isfinite(self.divisors) & (self.divisors >= 1)).all():
            raise ValueError("divisors must be finite, and 1 or more")
        if 255 * self.window.kernel[0] * self.window.kernel[1] > INT32_MAX:
            raise ValueError("its sums could overflow int32")
        self.formula.check(1, x[2])
        return (*size, x[2])

    def check_dtypes(self, x: np.dtype[Any]) -> None:
        expect("zero_point", self.zero_point, x, self.zero_point.size)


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
    fill: Codes

    def __call__(self, x: Array) -> Array:
        outside = (self.rows < 0)[:, None] | (self.columns < 0)
        return np.where(outside[..., None], self.fill, x[:, self.rows][:, :, self.columns])

    def output_size(self, x: Size) -> Size:
        expect_codes("fill", self.fill, x[2])
        _expect_positions((self.rows, self.columns), -1, (x[0] - 1, x[1] - 1))
        return (self.rows.size, self.columns.size, x[2])

    def check_dtypes(self, x: np.dtype[Any]) -> None:
        expect("fill", self.fill, x, self.fill.size)


class Interpolate(Layer, wire_name="interpolate"):
    """Bilinear resizing at positions in 1/1024 pixel. `formula` gets 1024² times the blend."""

    rows: NDArray[np.int32]
    columns: NDArray[np.int32]
    formula: Formula

    def __call__(self, x: Array) -> Array:
        total = x.astype(np.int64)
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


def expect(what: str, array: Array, dtype: DTypeLike, *shape: int) -> None:
    expected = TensorType(np.dtype(dtype), shape)
    if TensorType.of(array) != expected:
        raise ValueError(f"{what} must be {expected}, not {TensorType.of(array)}")


def expect_codes(what: str, array: Array, *shape: int) -> None:
    expect(what, array, array.dtype if array.dtype in CODE_DTYPES else INT8, *shape)


def _expect_positions(axes: Sequence[Array], lowest: int, highest: Sequence[int]) -> None:
    for what, positions, last in zip(("rows", "columns"), axes, highest, strict=True):
        expect(what, positions, np.int32, positions.size)
        if ((positions < lowest) | (positions > last)).any():
            raise ValueError(f"{what} must lie in {lowest}..{last}")
