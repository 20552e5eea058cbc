"""One pass each way between a float NCHW tensor and a padded int8 NHWC buffer."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from axfuse.ir.dialects.fused.transfers import DepadDequantize, QuantizePad
from axfuse.ir.types import Array, Padding
from axfuse.runtime.jit import ROUNDER, Function, Isa, Pointer, Value, chunks
from axfuse.runtime.jit.native import native

# This many channels of a pixel are transposed together, as the bytes of one int32 lane.
_WORD = 4


def quantize_pad_kernel(transfer: QuantizePad, isa: Isa) -> Callable[[Array], Array]:
    info = transfer.info
    kernel = native(quantize, isa, info.unpadded_shape, info.padding)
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
    kernel = native(dequantize, isa, info.unpadded_shape, info.padding)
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


def quantize(f: Function, shape: tuple[int, ...], padding: Padding) -> None:
    """Returns how many vectors held NaN."""
    nans = f.variable(f.constant(0, np.int64))
    for channels, pixels in _blocks(f, shape, padding):
        lanes = len(pixels)
        words = f.constant(0, np.int32, lanes)
        for i, (reals, scale, zero_point) in enumerate(channels):
            scaled = reals.load(lanes) / scale
            unordered = scaled.differs(scaled)
            nans.value += unordered.any().astype(np.int64)
            whole = scaled.maximum(-512).minimum(512) + ROUNDER - ROUNDER
            codes = (whole + zero_point).maximum(-128).minimum(127).astype(np.int32)
            words |= (codes & 0xFF) << 8 * i
        for i, pixel in enumerate(pixels):
            word = words if lanes == 1 else words.lane(i)
            if len(channels) == _WORD:
                pixel.view(np.int32).store(word)
            else:
                for c in range(len(channels)):
                    pixel[c] = (word >> 8 * c).astype(np.int8)
    f.returns(nans.value)


def dequantize(f: Function, shape: tuple[int, ...], padding: Padding) -> None:
    for channels, pixels in _blocks(f, shape, padding):
        words = _words(f, pixels, len(channels))
        for i, (reals, scale, zero_point) in enumerate(channels):
            codes = words << 24 - 8 * i >> 24
            reals.store((codes.astype(np.float32) - zero_point) * scale)


def _words(f: Function, pixels: Sequence[Pointer], channels: int) -> Value:
    """A lane for each pixel, with a byte for each channel."""
    words = f.constant(0, np.int32, len(pixels))
    for i, pixel in enumerate(pixels):
        if channels == _WORD:
            word = pixel.view(np.int32).load()
        else:
            parts = (pixel.view(np.uint8)[c].astype(np.int32) << 8 * c for c in range(channels))
            word = sum(parts, f.constant(0, np.int32))
        words = word if len(pixels) == 1 else words.with_lane(i, word)
    return words


def _blocks(
    f: Function, shape: tuple[int, ...], padding: Padding
) -> Iterator[tuple[list[_Channel], list[Pointer]]]:
    """Cover the tensor with blocks of a few channels by a few pixels of a row."""
    reals, codes = f.pointer(np.float32), f.pointer(np.int8)
    scales, zero_points = f.pointer(np.float32), f.pointer(np.int8)
    batch, height, width, depth = shape
    _, rows, columns, step = (size + sum(pads) for size, pads in zip(shape, padding, strict=True))
    _, top, left, front = (before for before, _ in padding)
    with f.loop(batch) as n, f.loop(height) as y:
        line = codes + (((n * rows + y + top) * columns + left) * step + front)
        for first, count in chunks(f, depth, _WORD):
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
