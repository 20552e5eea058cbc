"""How the elements that a convolution reads vary together."""

from dataclasses import dataclass

import numpy as np

from axfuse.compiler.calibration.statistics import Statistics
from axfuse.ir.dialects.tensor.spatial import Conv
from axfuse.ir.types import Array

# This many products of whole numbers up to 255 add up exactly in float32. So the sums don't depend
# on how BLAS divides them among threads.
_PATCHES_AT_ONCE = 256
# The most weights that make up for each other's rounding.
_LARGEST_BLOCK = 576
# A layer's covariances have at most as many entries as it has weights, or this many.
_FREE_ENTRIES = 2**22


@dataclass(frozen=True)
class Blocks:
    """Divides the input channels into equal blocks. Only elements of one block are compared."""

    count: int
    channels: int

    @classmethod
    def of(cls, conv: Conv) -> "Blocks":
        _, depth, height, width = conv.weight.shape
        if conv.groups > 1:
            return cls(conv.groups, 1)
        largest = min(
            _LARGEST_BLOCK, max(_FREE_ENTRIES, conv.weight.size) // (depth * height * width)
        )
        count = -(-depth // max(1, largest // (height * width)))
        return cls(count, -(-depth // count))

    def split(self, x: Array) -> Array:
        """From (channels, taps, n) to (blocks, elements, n). Zeros fill the last block."""
        filled = np.zeros((self.count * self.channels, *x.shape[1:]), x.dtype)
        filled[: len(x)] = x
        return filled.reshape(self.count, -1, x.shape[2])


class PatchCovariance:
    """The covariance of a random choice of the patches that one convolution reads."""

    def __init__(self, conv: Conv, seen: Statistics) -> None:
        self.window, self.blocks = conv.window, Blocks.of(conv)
        width = np.maximum(seen.high, 0) - np.minimum(seen.low, 0)
        self.mean, self.unit = seen.mean, np.maximum(width, 1e-20) / 255
        self.products: Array = np.zeros((), np.float32)
        self.count = 0

    def add(self, x: Array, random: np.random.Generator) -> None:
        mean, unit = (v.astype(np.float32)[:, None, None] for v in (self.mean, self.unit))
        patches = self.blocks.split(np.rint((self._choose(x, random) - mean) / unit))
        products = patches @ patches.swapaxes(1, 2)
        products += self.products
        self.products = products
        self.count += patches.shape[2]

    def covariance(self, scale: Array, blocks: slice) -> Array:
        """(blocks, elements, elements), in codes of the channels' `scale`."""
        taps = self.window.kernel[0] * self.window.kernel[1]
        units = self.blocks.split((self.unit / scale)[:, None, None].repeat(taps, axis=1))[blocks]
        return np.asarray(self.products[blocks] * (units / self.count) * units.swapaxes(1, 2))

    def _choose(self, x: Array, random: np.random.Generator) -> Array:
        """(channels, taps, patches) from an NCHW tensor."""
        window, (batch, channels, height, width) = self.window, x.shape
        size = (batch, *window.output_size((height, width)))
        chosen = np.sort(random.permutation(np.prod(size))[:_PATCHES_AT_ONCE])
        image, *corners = np.unravel_index(chosen, size)
        taps = np.indices(window.kernel).reshape(2, -1, 1)
        rows, columns = (
            corners[i] * window.strides[i] + taps[i] * window.dilations[i] - window.pads[i]
            for i in (0, 1)
        )
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        pixels = np.where(inside, (image * height + rows) * width + columns, 0)
        return np.asarray(x.swapaxes(0, 1).reshape(channels, -1).take(pixels, axis=1) * inside)
