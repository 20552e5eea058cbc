"""One pass each way between a float NCHW tensor and a padded int8 NHWC buffer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from axfuse.ir.fused.transfers import DepadDequantize, QuantizePad
from axfuse.ir.types import Array, Padding
from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.isa import Isa
from axfuse.runtime.jit.native import native
from axfuse.runtime.jit.values import Pointer, Value

# Adding this to a float32 of small magnitude rounds it to a whole number, ties to even.
_ROUNDER = 1.5 * 2**23


def quantize_pad_kernel(transfer: QuantizePad, isa: Isa) -> Callable[[Array], Array]:
    info = transfer.info
    kernel = native(quantize, isa, info.unpadded_shape, info.padding)
    scale, zero_point = info.quantization.scale, info.quantization.zero_point
    shape = info.float_type.dims

    def run(x: Array) -> Array:
        buffer = info.blank()
        if x.shape != shape or kernel(np.ascontiguousarray(x), buffer, scale, zero_point):
            return transfer(x)  # It words the error.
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


def quantize(f: Function, shape: tuple[int, ...], padding: Padding) -> None:
    """Returns how many vectors held NaN."""
    nans = f.variable(f.constant(0, np.int64))
    with _rows(f, shape, padding) as (reals, codes, step, scale, zero_point):
        for start, stop, lanes in _vectors(shape[2], f.isa.lanes):
            with f.loop(start, stop, lanes) as x:
                scaled = (reals + x).load(lanes) / scale
                unordered = scaled.differs(scaled)
                nans.value += (unordered if lanes == 1 else unordered.bits().differs(0)).astype(
                    np.int64
                )
                whole = scaled.maximum(-512).minimum(512) + _ROUNDER - _ROUNDER
                result = (whole + zero_point).maximum(-128).minimum(127).astype(np.int32)
                for i in range(lanes):
                    codes[(x + i) * step] = (result.lane(i) if lanes > 1 else result).astype(
                        np.int8
                    )
    f.returns(nans.value)


def dequantize(f: Function, shape: tuple[int, ...], padding: Padding) -> None:
    with _rows(f, shape, padding) as (reals, codes, step, scale, zero_point), f.loop(shape[2]) as x:
        reals[x] = (codes[x * step].astype(np.float32) - zero_point) * scale


@contextmanager
def _rows(
    f: Function, shape: tuple[int, ...], padding: Padding
) -> Iterator[tuple[Pointer, Pointer, int, Value, Value]]:
    """Each row of each channel: its floats, its codes and their step, its scale and zero point."""
    reals, codes = f.pointer(np.float32), f.pointer(np.int8)
    scales, zero_points = f.pointer(np.float32), f.pointer(np.int8)
    batch, height, width, channels = shape
    _, rows, columns, step = (size + sum(pads) for size, pads in zip(shape, padding, strict=True))
    _, top, left, front = (before for before, _ in padding)
    with f.loop(batch) as n, f.loop(height) as y, f.loop(channels) as c:
        yield (
            reals + ((n * channels + c) * height + y) * width,
            codes + (((n * rows + y + top) * columns + left) * step + c + front),
            step,
            scales[c],
            zero_points[c].astype(np.float32),
        )


def _vectors(width: int, lanes: int) -> list[tuple[int, int, int]]:
    whole = width - width % lanes
    return [(0, whole, lanes), (whole, width, 1)]
