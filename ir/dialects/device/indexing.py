"""Layers that compute nothing: any fixed rearrangement of codes, and constant codes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axfuse.ir.dialects.device.layers import Layer, Size, expect, expect_codes
from axfuse.ir.types import Array, Codes


class Gather(Layer, wire_name="gather"):
    """`result[n, h, w, c] = x[n].ravel()[pixels[h, w] + channels[c]]`.

    A pixel of -1 gets `fill`. Channel shuffles, pixel shuffles, window partitions, rolls and
    transposes are all this layer.
    """

    pixels: NDArray[np.int32]
    channels: NDArray[np.int32]
    fill: Codes

    def __call__(self, x: Array) -> Array:
        pixels = self.pixels[..., None].astype(np.int64)
        taken = x.reshape(len(x), -1).take(pixels + self.channels, axis=1, mode="clip")
        return np.where(pixels < 0, self.fill, taken)

    def output_size(self, x: Size) -> Size:
        if self.pixels.ndim != 2:
            raise ValueError("pixels must have a height and a width")
        expect("pixels", self.pixels, np.int32, *self.pixels.shape)
        expect("channels", self.channels, np.int32, self.channels.size)
        expect_codes("fill", self.fill, self.channels.size)
        inside = self.pixels[self.pixels != -1]
        for offsets in (inside, self.channels):
            if (offsets < 0).any():
                raise ValueError("no offset may be negative, except for a pixel of -1")
        if int(inside.max(initial=0)) + int(self.channels.max(initial=0)) >= math.prod(x):
            raise ValueError(f"it reads beyond the {math.prod(x)} elements of an image")
        return (*self.pixels.shape, self.channels.size)

    def check_dtypes(self, x: np.dtype[Any]) -> None:
        expect("fill", self.fill, x, self.fill.size)


class Constant(Layer, wire_name="constant"):
    """The same (height, width, channels) codes for each image: position embeddings, for example."""

    codes: Codes
    batch: int

    def __call__(self) -> Array:
        return np.broadcast_to(self.codes, (self.batch, *self.codes.shape))

    def output_batch(self) -> int:
        if self.batch < 1:
            raise ValueError("its batch size must be 1 or more")
        return self.batch

    def output_dtype(self) -> np.dtype[Any]:
        return self.codes.dtype

    def output_size(self) -> Size:
        if self.codes.ndim != 3:
            raise ValueError("codes must have a height, a width and channels")
        expect_codes("codes", self.codes, *self.codes.shape)
        return self.codes.shape
