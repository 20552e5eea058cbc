"""The NCHW forms that layout assignment gives to norms, reductions and attention.

Tokens are pixels. A group, or a head, is a run of channels.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from axfuse.ir.dialects.tensor.base import Shape
from axfuse.ir.dialects.tensor.composite import (
    Attention,
    Composite,
    MaskedSoftmax,
    Normalize,
    swap_last,
)
from axfuse.ir.dialects.tensor.movement import Gather, Reshape, Transpose
from axfuse.ir.dialects.tensor.reductions import BatchMatMul, ReduceMax, ReduceSum
from axfuse.ir.traits import Trait
from axfuse.ir.types import Array, TensorType

MASKED = -64.0
"""A mask that enters the device shuts out whatever it lowers by this much."""


class Channelwise(Composite):
    def fits_nchw(self, *inputs: Shape) -> bool:
        return True

    @property
    def mask_operand(self) -> int | None:
        """The position of its optional mask."""
        return None


class Rearrange(Channelwise):
    """Element (h, w, c) is element `pixels[h, w] + channels[c]` of a channels-last image.

    It is 0 where `pixels` is -1. `depth` is the input's number of channels.
    """

    pixels: Array
    channels: Array
    depth: int

    traits = Trait.MOVES_DATA | Trait.SELECTS

    @cached_property
    def sources(self) -> Array:
        """Each column lists the input channels that meet in one channel of the result."""
        offsets = np.unique(self.pixels[self.pixels >= 0] % self.depth)
        return np.asarray((offsets[:, None] + self.channels) % self.depth)

    def rows_and_columns(self, width: int) -> tuple[Array, Array] | None:
        """Where it reads an image of this width, if it only picks rows and columns."""
        rows, columns = np.divmod(self.pixels // self.depth, width)
        rows, columns = rows.max(axis=1), np.where(self.pixels < 0, -1, columns).max(axis=0)
        picked = self.depth * (width * rows[:, None] + columns)
        picked[(rows[:, None] < 0) | (columns < 0)] = -1
        is_plain = np.array_equal(self.channels, np.arange(self.depth))
        return (rows, columns) if is_plain and np.array_equal(picked, self.pixels) else None

    def move_channels(self, x: Array) -> Array:
        return np.asarray(x[self.sources[0]])

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return (TensorType(x.dtype, (x.dims[0], self.channels.size, *self.pixels.shape)),)

    def lower(self, x: Any) -> Any:
        batch, pixels = x.shape[0], self.pixels.clip(0).astype(np.int64)
        if (pixels % self.depth).any() or self.channels.max() >= self.depth:
            flat = Reshape((batch, -1))(Transpose((0, 2, 3, 1))(x))
            y = Gather(1, pixels + self.channels[:, None, None])(flat)
        else:
            planes = Gather(1, self.channels.astype(np.int64))(Reshape((batch, self.depth, -1))(x))
            y = Gather(2, pixels // self.depth)(planes)
        return y * (self.pixels >= 0) if self.pixels.min() < 0 else y


class ChannelNorm(Channelwise):
    """Normalizes each group in each pixel or, if `spatial`, over all pixels."""

    groups: int
    spatial: bool
    epsilon: float
    centered: bool

    traits = Trait.NORMALIZES

    def lower(self, x: Any) -> Any:
        axes = (2, 3, 4) if self.spatial else (2,)
        return Reshape(x.shape)(
            Normalize(axes, self.epsilon, self.centered)(_split(x, self.groups))
        )


class ChannelReduce(Channelwise):
    """The "sum" or "max" of each group."""

    groups: int
    function: str

    def lower(self, x: Any) -> Any:
        kind = ReduceSum if self.function == "sum" else ReduceMax
        return _joined(kind(2)(_split(x, self.groups)))


class ChannelSoftmax(Channelwise):
    """`bias` is (height or 1, width or 1, channels). A mask has the channels of one group."""

    groups: int
    bias: Array | None = None

    mask_operand = 1

    def lower(self, x: Any, *mask: Any) -> Any:
        bias = (
            None if self.bias is None else _split(self.bias.transpose(2, 0, 1)[None], self.groups)
        )
        return _joined(
            MaskedSoftmax(2, bias)(_split(x, self.groups), *(_split(m, 1) for m in mask))
        )


class PixelProduct(Channelwise):
    """In each row and group, the dot product of each pixel of `a` with each pixel of `b`."""

    groups: int

    def macs(self, inputs: Sequence[TensorType], result: TensorType) -> int:
        return inputs[0].size * inputs[1].dims[3]

    def lower(self, a: Any, b: Any) -> Any:
        return _as_pixels(
            BatchMatMul()(_as_heads(a, self.groups), swap_last(_as_heads(b, self.groups)))
        )


class PixelAttention(Channelwise):
    """Attention within each row. `bias` is (rows, heads, queries, keys), where sizes may be 1."""

    heads: int
    factor: float
    bias: Array | None = None

    mask_operand = 3

    def macs(self, inputs: Sequence[TensorType], result: TensorType) -> int:
        return (inputs[0].size + result.size) * inputs[1].dims[3]

    def lower(self, *inputs: Any) -> Any:
        heads = (_as_heads(x, self.heads if i < 3 else 1) for i, x in enumerate(inputs))
        return _as_pixels(Attention(self.factor, self.bias)(*heads))


def _split(x: Any, groups: int) -> Any:
    return Reshape((x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))(x)


def _joined(x: Any) -> Any:
    return Reshape((x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:]))(x)


def _as_heads(x: Any, heads: int) -> Any:
    """(batch, rows, heads, tokens, depth)."""
    return Transpose((0, 3, 1, 4, 2))(_split(x, heads))


def _as_pixels(x: Any) -> Any:
    return _joined(Transpose((0, 2, 4, 1, 3))(x))
