"""A bilinear resize of colour pixels that gives OpenCV's bytes in less time."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.dialects.vision.resizing import resized
from axfuse.ir.types import Array
from axfuse.runtime.jit import Function, Isa, Pointer, Value
from axfuse.runtime.jit.native import address_of, native
from axfuse.runtime.kernels.taps import equals_opencv, taps

_LOAD = 16
"""The bytes loaded for a pixel and its neighbour, which may reach past the end of the row."""
_BLOCK = 4
"""Pixels written at once, each as four bytes."""


def resize_bytes(pixels: Array, target: Extent, isa: Isa) -> Array:
    """`resized` for uint8. The result may be a view whose pixels are four bytes apart."""
    return _resizer(pixels.shape, pixels.strides, target, isa)(pixels)


class _Resizer:
    """Uses the kernel from a size's second frame on, if it matches OpenCV on noise of that size.

    That check costs several resizes, so photos that each have their own size go to OpenCV.
    """

    def __init__(
        self, shape: tuple[int, ...], strides: tuple[int, ...], target: Extent, isa: Isa
    ) -> None:
        self.extent, self.target, self.isa = (shape[1], shape[0]), target, isa
        self.channels = shape[2] if len(shape) == 3 else 1
        packed = strides[1:] == (self.channels, 1) and strides[0] >= shape[1] * self.channels
        self.supported = packed and self.channels in (3, 4) and shape[1] >= _LOAD
        self.seen = False

    def __call__(self, pixels: Array) -> Array:
        seen, self.seen = self.seen, True
        return self.run(pixels) if seen and self.is_exact else resized(pixels, self.target)

    @cached_property
    def is_exact(self) -> bool:
        return self.supported and equals_opencv(self.run, self.extent, self.channels, self.target)

    def run(self, pixels: Array) -> Array:
        width, height = self.target
        result = np.empty((height, width + -width % _BLOCK, 4), np.uint8)
        padded = np.empty(self.extent[0] * self.channels + _LOAD, np.uint8)
        self._kernel(address_of(pixels), pixels.strides[0], padded, result)
        return result[:, :width, : self.channels]

    @cached_property
    def _kernel(self) -> Callable[..., None]:
        rows, columns = taps(self.extent, self.target)
        columns = np.pad(columns, ((0, -len(columns) % _BLOCK), (0, 0)))
        starts = (columns[:, 0] * self.channels).astype(np.int32)
        weights = np.tile(columns[:, 2:], 4).astype(np.int16)
        sizes = len(rows), len(columns), self.extent[1] - 1, self.extent[0] * self.channels
        kernel = native(blend, self.isa, self.channels)
        return kernel.bind(
            np.ascontiguousarray(rows), starts, np.ascontiguousarray(weights), *sizes
        )


_resizer = lru_cache(maxsize=64)(_Resizer)


def blend(f: Function, channels: int) -> None:
    rows, starts, weights = f.pointer(np.int32), f.pointer(np.int32), f.pointer(np.int16)
    height, width, last, row_bytes, source, pitch = (f.scalar(np.int64) for _ in range(6))
    padded, result = f.pointer(np.uint8), f.pointer(np.uint8)
    # A load could run past the end of the image, so the last row is read from a padded copy.
    last_row = f.at(source + last * pitch, np.uint8)
    with f.loop(row_bytes) as i:
        padded[i] = last_row[i]

    def row_at(number: Value) -> Pointer:
        return f.at(number.equals(last).where(padded.address, source + number * pitch), np.uint8)

    def sources(y: Value) -> tuple[Pointer, Pointer]:
        first, second = (rows[y * 4 + i].astype(np.int64) for i in (0, 1))
        # A row whose weight is zero is not fetched.
        return row_at(first), row_at(rows[y * 4 + 3].equals(0).where(first, second))

    with f.loop(height) as y:
        (upper, lower), next_rows = sources(y), sources((y + 1).minimum(height - 1))
        row_weights = rows[y * 4 + 2], rows[y * 4 + 3]
        with f.loop(0, width, _BLOCK) as x:
            for row in next_rows:  # A downscale skips rows, which defeats the hardware prefetcher.
                (row + starts[x]).prefetch()
            parts = []
            for row, weight in zip((upper, lower), row_weights, strict=True):
                pairs = (
                    _blend_columns(row, starts + x + i, weights + (x + i) * 8, channels)
                    for i in (0, 2)
                )
                # OpenCV drops these bits, in this order, to stay within 16-bit lanes.
                level = (next(pairs).shuffle(range(16), next(pairs)) >> 4).astype(np.int16)
                factor = weight.astype(np.int16).splat(16)
                product = level.astype(np.int32) * factor.astype(np.int32)
                parts.append((product >> 16).astype(np.int16))
            (result + (y * width + x) * 4).store(((parts[0] + parts[1] + 2) >> 2).astype(np.uint8))


def _blend_columns(row: Pointer, starts: Pointer, weights: Pointer, channels: int) -> Value:
    """Two result pixels of one row, each blended from a source pixel and its right neighbour."""
    first, second = ((row + starts[i]).load(_LOAD) for i in (0, 1))
    both = first.shuffle(range(2 * _LOAD), second)
    zeros = both.matched(0)[1]
    lanes = (p * _LOAD + c + n * channels for p in (0, 1) for c in range(4) for n in (0, 1))
    words = both.shuffle((x for lane in lanes for x in (lane, 2 * _LOAD)), zeros).view(np.int16)
    products = words.astype(np.int32) * weights.load(16).astype(np.int32)
    return products.shuffle(range(0, 16, 2)) + products.shuffle(range(1, 16, 2))
