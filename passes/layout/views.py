"""A tensor of any rank as the elements of an NCHW tensor on the device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from axfuse.ir.graph import Value
from axfuse.ir.types import Array

Axes: TypeAlias = tuple[int, ...]

ZERO = -1
"""The index of an element that is not in the base, and is 0."""


class Unplaceable(Exception):
    """The device cannot bring the elements into the order that a node needs."""


@dataclass(frozen=True, eq=False)
class View:
    """Movement operators are applied to the index, so only their net effect is ever run."""

    base: Value
    moved: Array | None = None
    """The index, unless the tensor is just the base."""

    @cached_property
    def index(self) -> Array:
        """For each element, its position in the base when that is stored channels-last."""
        return (
            positions(self.base.shape).transpose(0, 3, 1, 2) if self.moved is None else self.moved
        )

    @cached_property
    def is_whole(self) -> bool:
        """Whether it shows each element of the base once."""
        if self.moved is None:
            return True
        seen = np.zeros(self.base.type.size + 1, bool)
        seen[self.index] = True
        return self.index.size == seen.size - 1 and bool(seen[:-1].all())

    @cached_property
    def channel_axes(self) -> Axes:
        """The axes along which it stays within a pixel of the base, the slowest first."""
        if self.moved is None:
            return (1,)
        depth, steps = self.base.shape[1], {}
        for axis, line in enumerate(self._lines):
            if line.size > 1 and np.ptp(line // depth) == 0 and np.ptp(line) > 0:
                steps[axis] = abs(int(line[1]) - int(line[0]))
        return tuple(sorted(steps, key=lambda axis: -steps[axis]))

    def pixel_axes(self, channel_axes: Sequence[int]) -> Axes:
        """The other axes, with the one that runs through the batch in front."""
        image = self.base.type.size // self.base.shape[0]
        others = [axis for axis in range(self.index.ndim) if axis not in channel_axes]
        return tuple(sorted(others, key=lambda axis: not np.ptp(self._lines[axis] // image)))

    @cached_property
    def _lines(self) -> list[Array]:
        """The index along each axis, through one element that is in the base."""
        at: Any = np.unravel_index(np.argmax(self.index), self.index.shape)
        lines = (self.index[(*at[:i], slice(None), *at[i + 1 :])] for i in range(len(at)))
        return [line[line != ZERO] for line in lines]

    def to_base(self, x: Array) -> Array:
        """What belongs to the elements of a whole view, in the base's channels-last order."""
        batch, channels, height, width = self.base.shape
        placed = np.empty(self.base.type.size, x.dtype)
        placed[self.index] = x
        return placed.reshape(batch, height, width, channels)


@dataclass(frozen=True)
class Arrangement:
    """Which axes of a tensor become the pixels of an NCHW one, and which its channels."""

    pixel_axes: Axes
    channel_axes: Axes
    batch: int

    def pack(self, x: Array) -> Array:
        """Channels-last. The last pixel axis is the width."""
        return x.transpose(self.order).reshape(self.size(x.shape))

    def size(self, shape: Sequence[int]) -> tuple[int, int, int, int]:
        pixels, rest = divmod(math.prod(shape[axis] for axis in self.pixel_axes), self.batch)
        if rest:
            raise Unplaceable("the device cannot mix the items of a batch")
        width = math.gcd(shape[self.pixel_axes[-1]], pixels) if self.pixel_axes else 1
        return self.batch, pixels // width, width, math.prod(shape[i] for i in self.channel_axes)

    def view(self, base: Value, shape: Sequence[int]) -> View:
        """The tensor of this shape, which `base` holds in this arrangement."""
        if self.order == (0, 2, 3, 1) and base.shape == tuple(shape):
            return View(base)
        index = positions(base.shape).reshape([shape[axis] for axis in self.order])
        return View(base, index.transpose(np.argsort(self.order)))

    @property
    def order(self) -> Axes:
        return self.pixel_axes + self.channel_axes


def positions(shape: Sequence[int]) -> Array:
    """The numbers of an NCHW tensor's elements, as it is stored: channels-last."""
    batch, channels, height, width = shape
    return np.arange(math.prod(shape), dtype=np.int32).reshape(batch, height, width, channels)


def separated(index: Array, base: Value) -> tuple[Array, Array]:
    """A channels-last index as a part for each pixel and a part for each channel."""
    image, is_zero = base.type.size // base.shape[0], index == ZERO
    if len(index) != base.shape[0] or is_zero.all():
        raise Unplaceable("the device cannot mix the items of a batch")
    pixels = index[0].min(axis=2)
    channels = index[0].reshape(-1, index.shape[3])[pixels.argmax()] - pixels.max()
    images = image * np.arange(len(index), dtype=np.int32).reshape(-1, 1, 1, 1)
    expected = np.where(pixels[..., None] < 0, ZERO, images + pixels[..., None] + channels)
    if index[0].max() >= image or not np.array_equal(index, expected):
        raise Unplaceable("the device moves whole pixels and whole channels, and this mixes them")
    # Whatever all pixels share belongs to the channels.
    shared = (pixels[pixels >= 0] % base.shape[1]).min()
    return np.where(pixels < 0, ZERO, pixels - shared), channels + shared


def compressed(x: Array, axes: Sequence[int]) -> Array:
    """With size 1 on each of these axes along which it doesn't vary."""
    for axis in axes:
        first = x.take([0], axis)
        x = first if (x == first).all() else x
    return x


def of_one_item(batch: Array) -> Array:
    if (batch != batch[0]).any():
        raise Unplaceable("its constant differs between the items of a batch")
    return np.asarray(batch[0])
