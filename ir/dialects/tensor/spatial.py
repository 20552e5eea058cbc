"""Operators over the height and width of a float NCHW tensor."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from axfuse.ir.dialects.tensor.base import Floats, Shape, TensorOperator
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.traits import Trait
from axfuse.ir.types import Array, TensorType


class Spatial(TensorOperator):
    @abstractmethod
    def output_size(self, channels: int, height: int, width: int) -> tuple[int, int, int]: ...

    @abstractmethod
    def channels_last(self, x: Array) -> Array:
        """The operator's meaning on NHWC, which is how NumPy likes it."""

    def __call__(self, x: Array) -> Array:
        return self.channels_last(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2).astype(x.dtype)

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        if x.shape is None:
            return (x,)
        if len(x.shape) != 4:
            raise ValueError(f"an NCHW tensor is needed, not {x}")
        size = self.output_size(*x.with_shape(x.shape[1:]).dims)
        return (TensorType(x.dtype, (x.shape[0], *size), "NCHW"),)

    def refusal(self, x: Shape) -> str | None:
        return None


class Conv(Spatial, wire_name="Conv"):
    """`weight` is (out, in / groups, height, width)."""

    weight: Floats
    bias: Floats
    window: Window
    groups: int = 1

    traits = Trait.HAS_WEIGHTS

    def macs(self, inputs: Sequence[TensorType], result: TensorType) -> int:
        return result.size * math.prod(self.weight.shape[1:])

    def refusal(self, x: Shape) -> str | None:
        is_plain = self.groups == 1 or self.groups == x[1] == self.bias.size
        return None if is_plain else "the device convolves densely or depthwise"

    def channels_last(self, x: Array) -> Array:
        weight = self.weight.reshape(self.groups, -1, *self.weight.shape[1:])
        total = self.bias
        for i, j, tap in self.window.taps(x):
            grouped = tap.reshape(*tap.shape[:3], self.groups, -1)
            product = np.einsum("nhwgi,goi->nhwgo", grouped, weight[..., i, j], optimize=True)
            total = total + product.reshape(*tap.shape[:3], -1)
        return total

    def output_size(self, channels: int, height: int, width: int) -> tuple[int, int, int]:
        fitting = (self.bias.size, channels // self.groups, *self.window.kernel)
        if self.weight.shape != fitting or channels % self.groups:
            raise ValueError(
                f"a weight of shape {self.weight.shape} doesn't fit {channels} channels"
            )
        return (self.bias.size, *self.window.output_size((height, width)))


class ConvTranspose(Spatial, wire_name="ConvTranspose"):
    """`weight` is (in, out / groups, height, width). The window's pads are cut off the result."""

    weight: Floats
    bias: Floats
    window: Window
    groups: int = 1
    output_padding: tuple[int, int] = (0, 0)

    traits = Trait.HAS_WEIGHTS

    def macs(self, inputs: Sequence[TensorType], result: TensorType) -> int:
        return inputs[0].size * math.prod(self.weight.shape[1:])

    def refusal(self, x: Shape) -> str | None:
        return None if self.groups == 1 else "the device's transposed convolutions are dense"

    def channels_last(self, x: Array) -> Array:
        batch, height, width, channels = x.shape
        _, rows, columns = self.output_size(channels, height, width)
        top, left, bottom, right = self.window.pads
        (down, across), dilations = self.window.strides, self.window.dilations
        total = np.zeros((batch, top + rows + bottom, left + columns + right, self.bias.size))
        grouped = x.reshape(batch, height, width, self.groups, -1)
        weight = self.weight.reshape(self.groups, -1, *self.weight.shape[1:])
        for i, j in np.ndindex(self.window.kernel):
            product = np.einsum("nhwgi,gio->nhwgo", grouped, weight[..., i, j], optimize=True)
            reached = total[:, i * dilations[0] :: down, j * dilations[1] :: across]
            reached[:, :height, :width] += product.reshape(batch, height, width, -1)
        return np.asarray(total[:, top : top + rows, left : left + columns] + self.bias)

    def output_size(self, channels: int, height: int, width: int) -> tuple[int, int, int]:
        window = self.window
        if self.weight.shape != (channels, self.bias.size // self.groups, *window.kernel):
            raise ValueError(
                f"a weight of shape {self.weight.shape} doesn't fit {channels} channels"
            )
        rows, columns = (
            (size - 1) * window.strides[axis]
            + window.span(axis)
            + self.output_padding[axis]
            - sum(window.pads[axis::2])
            for axis, size in enumerate((height, width))
        )
        return (self.bias.size, rows, columns)


class MaxPool(Spatial, wire_name="MaxPool"):
    """Padding never wins. ONNX's `ceil_mode` is more padding at the bottom and right."""

    window: Window

    traits = Trait.REDUCES | Trait.SELECTS

    def channels_last(self, x: Array) -> Array:
        return reduce(np.maximum, (tap for _, _, tap in self.window.taps(x, -np.inf)))

    def output_size(self, channels: int, height: int, width: int) -> tuple[int, int, int]:
        return (channels, *self.window.output_size((height, width)))


class AveragePool(Spatial, wire_name="AveragePool"):
    """Padding adds nothing to the sum. Of the window's pads, `counted_pads` add to the divisor."""

    window: Window
    counted_pads: tuple[int, int, int, int] = (0, 0, 0, 0)

    traits = Trait.REDUCES | Trait.AVERAGES

    def divisors(self, height: int, width: int) -> NDArray[np.float32]:
        """How many elements each window counts."""
        top, left, bottom, right = counted = self.counted_pads
        a, b, c, d = (pad - part for pad, part in zip(self.window.pads, counted, strict=True))
        ones = np.ones((1, top + height + bottom, left + width + right, 1), np.float32)
        return _window_sums(replace(self.window, pads=(a, b, c, d)), ones)[0, :, :, 0]

    def channels_last(self, x: Array) -> Array:
        return np.asarray(_window_sums(self.window, x) / self.divisors(*x.shape[1:3])[..., None])

    def output_size(self, channels: int, height: int, width: int) -> tuple[int, int, int]:
        return (channels, *self.window.output_size((height, width)))


class Pad(Spatial, wire_name="Pad"):
    """`pads` is (top, left, bottom, right)."""

    pads: tuple[int, int, int, int]
    value: float = 0.0

    def channels_last(self, x: Array) -> Array:
        widths = ((0, 0), self.pads[0::2], self.pads[1::2], (0, 0))
        return np.pad(x, widths, constant_values=self.value)

    def output_size(self, channels: int, height: int, width: int) -> tuple[int, int, int]:
        return (channels, height + sum(self.pads[0::2]), width + sum(self.pads[1::2]))


class Resize(Spatial, wire_name="Resize"):
    """`coordinates` and `rounding` are ONNX's coordinate and nearest modes.

    `scales` is given only where it is not the ratio of the sizes.
    """

    size: tuple[int, int]
    mode: str = "nearest"
    coordinates: str = "asymmetric"
    rounding: str = "floor"
    scales: tuple[float, float] | None = None

    @property
    def traits(self) -> Trait:
        return Trait.SELECTS if self.mode == "nearest" else Trait.AVERAGES

    def positions(self, height: int, width: int) -> tuple[Array, Array]:
        """Where in the input each output row, and each output column, is read."""
        if self.size == (height, width):
            return np.arange(height, dtype=np.float32), np.arange(width, dtype=np.float32)
        return self._positions(0, height), self._positions(1, width)

    def _positions(self, axis: int, old: int) -> Array:
        # In float32, as onnxruntime does it: the precision decides which way a tie falls.
        new = self.size[axis]
        scale = np.float32(self.scales[axis] if self.scales else new / old)
        source = np.arange(new, dtype=np.float32)
        if scale != 1:
            source = COORDINATES[self.coordinates](source, scale, old, new)
        if self.mode == "nearest":
            source = ROUNDINGS[self.rounding](source)
        return np.asarray(np.clip(source, 0, old - 1), np.float32)

    def channels_last(self, x: Array) -> Array:
        for axis, source in enumerate(self.positions(*x.shape[1:3]), start=1):
            low = source.astype(np.intp)
            if self.mode == "nearest":
                x = x.take(low, axis)
            else:
                share = (source - np.floor(source)).reshape(-1, *[1] * (3 - axis))
                x = x.take(low, axis) * (1 - share) + x.take(low + 1, axis, mode="clip") * share
        return x

    def output_size(self, channels: int, height: int, width: int) -> tuple[int, int, int]:
        return (channels, *self.size)


COORDINATES: Mapping[str, Callable[[Array, np.float32, int, int], Array]] = {
    "asymmetric": lambda x, scale, old, new: x / scale,
    "half_pixel": lambda x, scale, old, new: (x + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda x, scale, old, new: (x + 0.5) / scale - 0.5 if new > 1 else x,
    "tf_half_pixel_for_nn": lambda x, scale, old, new: (x + 0.5) / scale,
    "align_corners": lambda x, scale, old, new: x * (old - 1) / max(new - 1, 1),
}
_TIE = 1e-6  # onnxruntime takes a position this close to a half as a tie.
ROUNDINGS: Mapping[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x.astype(np.float64) - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x.astype(np.float64) + 0.5 + _TIE),
}


def _window_sums(window: Window, x: Array) -> Array:
    return reduce(np.add, (tap for _, _, tap in window.taps(x)))
