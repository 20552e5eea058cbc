"""Depthwise convolutions with int16 inputs or weights. A lane multiplies and sums one channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.layers import Conv
from axfuse.runtime.emulator.buffers import View, ceil_div, constant, round_up, scratch, zero_padded
from axfuse.runtime.emulator.codegen.bands import Band, PixelFormat
from axfuse.runtime.emulator.codegen.epilogue import Epilogue, StoredSums
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task
from axfuse.runtime.emulator.kernels.conv.wide_sums import folded_bias, sum_dtype
from axfuse.runtime.jit import Function, Isa, Pointer, Value, chunks, counted
from axfuse.runtime.jit.values import Variable

PIXELS = 8
"""At most this many adjacent outputs are computed together, to reuse loads."""

UNROLLED_COLUMNS = 7


def lower_wide_depthwise(isa: Isa, conv: Conv, inputs: Sequence[View], result: View) -> Launch:
    (source, *others), dtype = inputs, sum_dtype(conv)
    _, width, channels = result.size
    pixels, depth = ceil_div(width, ceil_div(width, PIXELS)), round_up(channels, isa.lanes)
    # LLVM multiplies int32 with the 16-bit dot product when it sees both loaded as int16.
    operand = np.int16 if dtype == np.int32 else np.float64
    band = Band.over(source, conv.window, PixelFormat(np.int16, depth), column_unit=pixels)
    epilogue, epilogue_operands = Epilogue.of(conv.formula, others, result, sum_dtype=dtype)
    operands = (
        *band.operands(source, conv.zero_point),
        constant(zero_padded(conv.weight.reshape(channels, -1).T, depth).astype(operand)),
        folded_bias(conv, dtype, depth),
        scratch(np.float32, band.columns * depth),
        *epilogue_operands,
    )
    kernel = WideDepthwise(band, pixels, epilogue, np.dtype(operand), dtype)
    return Launch(kernel, band.count, operands, rows=band.rows)


@dataclass(frozen=True)
class WideDepthwise(Kernel):
    band: Band
    pixels: int
    epilogue: Epilogue
    weight_dtype: np.dtype[Any]
    dtype: np.dtype[Any]
    """Of the products and their sums."""

    def emit(self, f: Function, task: Task) -> None:
        band, depth = self.band, self.band.pixel.depth
        pixels, weights = band.fill(f, task), task.array(self.weight_dtype)
        bias, sums = task.array(self.dtype), task.array(np.float32)
        writer, lanes = self.epilogue.bind(f, task), 4 * f.isa.lanes // self.dtype.itemsize
        with band.each_row(f, task) as (row, y):
            with f.loop(0, band.columns, self.pixels) as column, f.loop(0, depth, lanes) as channel:
                totals = [f.variable((bias + channel).load(lanes)) for _ in range(self.pixels)]
                corner = pixels + band.corner(row, column) + channel
                self._convolve(f, corner, weights + channel, totals)
                for i, total in enumerate(totals):
                    sums[(column + i) * depth + channel] = total.value.astype(np.float32)
            writer.write_sums(y, StoredSums.at(sums, depth), f.index(0), self.epilogue.channels)

    def _convolve(
        self, f: Function, corner: Pointer, weights: Pointer, totals: Sequence[Variable]
    ) -> None:
        band = self.band
        (height, width), (down, across) = band.window.kernel, band.window.dilations

        def load(start: Pointer, pixel: int) -> Value:
            return (start + band.offset(0, pixel)).load(totals[0].lanes).astype(self.dtype)

        for row in counted(f, height):
            for left, columns in chunks(f, width, UNROLLED_COLUMNS):
                taps = weights + (row * width + left) * band.pixel.depth
                vectors = [load(taps, j) for j in range(columns)]
                inputs = cache(partial(load, corner + band.offset(row * down, left * across)))
                for i, total in enumerate(totals):
                    for j, vector in enumerate(vectors):
                        total.value += inputs(i * band.window.strides[1] + j * across) * vector
