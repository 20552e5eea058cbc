"""One pass each way between a float NCHW tensor and a padded NHWC buffer of codes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from axfuse.ir.dialects.fused.transfers import DepadDequantize, QuantizePad
from axfuse.ir.types import Array, Padding, code_range
from axfuse.runtime.jit import ROUNDER, Function, Isa, Pointer, Value, chunks
from axfuse.runtime.jit.native import native

_WORD = 4
"""This many bytes of a pixel are transposed together, in one int32 lane."""


def quantize_pad_kernel(transfer: QuantizePad, isa: Isa) -> Callable[[Array], Array]:
    info = transfer.info
    kernel = native(quantize, isa, info.unpadded_shape, info.padding, info.dtype)
    scale, zero_point = info.quantization.scale, info.quantization.zero_point
    shape = info.float_type.dims

    def run(x: Array) -> Array:
        buffer = info.blank()
        if x.shape != shape or kernel(np.ascontiguousarray(x), buffer, scale, zero_point):
            return transfer(x)  # The operator raises the error.
        return buffer

    return run


def depad_dequantize_kernel(transfer: DepadDequantize, isa: Isa) -> Callable[[Array], Array]:
    info = transfer.info
    kernel = native(dequantize, isa, info.unpadded_shape, info.padding, info.dtype)
    shape = info.float_type.dims

    def run(buffer: Array) -> Array:
        x = np.empty(shape, np.float32)
        kernel(x, buffer, info.quantization.scale, info.quantization.zero_point)
        return x

    return run


class _Channel(NamedTuple):
    reals: Pointer
    scale: Value
    zero_point: Value


def quantize(f: Function, shape: tuple[int, ...], padding: Padding, dtype: np.dtype[Any]) -> None:
    """Returns how many vectors held NaN."""
    nans = f.variable(f.constant(0, np.int64))
    bits, (lowest, highest) = 8 * dtype.itemsize, code_range(dtype)
    for channels, pixels in _blocks(f, shape, padding, dtype):
        lanes = len(pixels)
        words = f.constant(0, np.int32, lanes)
        for i, (reals, scale, zero_point) in enumerate(channels):
            scaled = reals.load(lanes) / scale
            unordered = scaled.differs(scaled)
            nans.value += unordered.any().astype(np.int64)
            whole = scaled.maximum(-(2 << bits)).minimum(2 << bits) + ROUNDER - ROUNDER
            codes = (whole + zero_point).maximum(lowest).minimum(highest).astype(np.int32)
            words |= (codes & (highest - lowest)) << bits * i
        for i, pixel in enumerate(pixels):
            word = words if lanes == 1 else words.lane(i)
            if len(channels) * dtype.itemsize == _WORD:
                pixel.view(np.int32).store(word)
            else:
                for c in range(len(channels)):
                    pixel[c] = (word >> bits * c).astype(dtype)
    f.returns(nans.value)


def dequantize(f: Function, shape: tuple[int, ...], padding: Padding, dtype: np.dtype[Any]) -> None:
    bits = 8 * dtype.itemsize
    for channels, pixels in _blocks(f, shape, padding, dtype):
        words = _words(f, pixels, len(channels) * dtype.itemsize)
        for i, (reals, scale, zero_point) in enumerate(channels):
            codes = words << 32 - bits * (i + 1) >> 32 - bits
            reals.store((codes.astype(np.float32) - zero_point) * scale)


def _words(f: Function, pixels: Sequence[Pointer], size: int) -> Value:
    """A lane for each pixel, with `size` of its bytes."""
    words = f.constant(0, np.int32, len(pixels))
    for i, pixel in enumerate(pixels):
        if size == _WORD:
            word = pixel.view(np.int32).load()
        else:
            parts = (pixel.view(np.uint8)[c].astype(np.int32) << 8 * c for c in range(size))
            word = sum(parts, f.constant(0, np.int32))
        words = word if len(pixels) == 1 else words.with_lane(i, word)
    return words


def _blocks(
    f: Function, shape: tuple[int, ...], padding: Padding, dtype: np.dtype[Any]
) -> Iterator[tuple[list[_Channel], list[Pointer]]]:
    """Cover the tensor with blocks of a few channels by a few pixels of a row."""
    reals, codes = f.pointer(np.float32), f.pointer(dtype)
    scales, zero_points = f.pointer(np.float32), f.pointer(dtype)
    batch, height, width, depth = shape
    _, rows, columns, step = (size + sum(pads) for size, pads in zip(shape, padding, strict=True))
    _, top, left, front = (before for before, _ in padding)
    with f.loop(batch) as n, f.loop(height) as y:
        line = codes + (((n * rows + y + top) * columns + left) * step + front)
        for first, count in chunks(f, depth, _WORD // dtype.itemsize):
            channels = [
                _Channel(
                    reals + ((n * depth + c) * height + y) * width,
                    scales[c],
                    zero_points[c].astype(np.float32),
                )
                for c in (first + i for i in range(count))
            ]
            for x, lanes in chunks(f, width, f.isa.lanes):
                yield (
                    [channel._replace(reals=channel.reals + x) for channel in channels],
                    [line + (x + i) * step + first for i in range(lanes)],
                )
