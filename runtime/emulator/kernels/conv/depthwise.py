"""Depthwise convolutions. A lane holds one channel, and its dot product spans window rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from operator import or_

import numpy as np

from axfuse.ir.dialects.device.layers import Conv
from axfuse.runtime.emulator.buffers import View, ceil_div, constant, round_up, scratch, zero_padded
from axfuse.runtime.emulator.codegen.bands import Band, PixelFormat
from axfuse.runtime.emulator.codegen.epilogue import Epilogue, sums_reader
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task
from axfuse.runtime.emulator.kernels.conv.direct import folded_bias
from axfuse.runtime.emulator.microkernels.dot import dot_of
from axfuse.runtime.jit import Function, Isa, Pointer, Value, chunks
from axfuse.runtime.jit.values import Variable

PIXELS = 8
"""At most this many adjacent outputs are computed together, to reuse loads."""

UNROLLED_COLUMNS = 7


def lower_depthwise(isa: Isa, conv: Conv, inputs: Sequence[View], result: View) -> Launch:
    dot, (source, *others) = dot_of(isa), inputs
    _, width, channels = result.size
    pixels = ceil_div(width, ceil_div(width, PIXELS))
    # Shifted to be non-negative, several activations pack into a word without masking.
    pixel = PixelFormat(
        np.int32, round_up(channels, isa.lanes), 0 if dot.activation is np.int8 else 128
    )
    band = Band.over(source, conv.window, pixel, column_unit=pixels)
    epilogue, epilogue_operands = Epilogue.of(conv.formula, others, result)
    height = round_up(conv.window.kernel[0], dot.group)
    taps = zero_padded(zero_padded(conv.weight[..., 0], height, axis=1), pixel.depth, axis=0)
    words = taps.reshape(pixel.depth, height // dot.group, dot.group, -1).transpose(1, 3, 0, 2)
    operands = (
        *band.operands(source, conv.zero_point),
        constant(words.astype(dot.weight)),
        folded_bias(conv, pixel.shift, pixel.depth),
        scratch(np.int32, band.columns * pixel.depth),
        *epilogue_operands,
    )
    return Launch(Depthwise(band, pixels, epilogue), band.count, operands, rows=band.rows)


@dataclass(frozen=True)
class Depthwise(Kernel):
    band: Band
    pixels: int
    epilogue: Epilogue

    def emit(self, f: Function, task: Task) -> None:
        band, depth, lanes = self.band, self.band.pixel.depth, f.isa.lanes
        pixels = band.fill(f, task)
        weights, bias, sums = (task.array(np.int32) for _ in range(3))
        writer = self.epilogue.bind(f, task)
        with band.each_row(f, task) as (row, y):
            with f.loop(0, band.columns, self.pixels) as column, f.loop(0, depth, lanes) as channel:
                totals = [f.variable((bias + channel).load(lanes)) for _ in range(self.pixels)]
                self._convolve(
                    f, pixels + band.corner(row, column) + channel, weights + channel, totals
                )
                for i, total in enumerate(totals):
                    sums[(column + i) * depth + channel] = total.value
            writer.write(y, sums_reader(sums, f.index(0), depth))

    def _convolve(
        self, f: Function, corner: Pointer, weights: Pointer, totals: Sequence[Variable]
    ) -> None:
        band, dot = self.band, dot_of(f.isa)
        (height, width), (down, across) = band.window.kernel, band.window.dilations
        for top, rows in chunks(f, height, dot.group):
            for left, columns in chunks(f, width, UNROLLED_COLUMNS):
                start = corner + band.offset(top * down, left * across)
                taps = weights + (top // dot.group * width + left) * band.pixel.depth
                vectors = [(taps + j * band.pixel.depth).load(f.isa.lanes) for j in range(columns)]
                packed = cache(partial(self._packed_column, start, rows))
                for i, total in enumerate(totals):
                    for j, vector in enumerate(vectors):
                        word = packed(i * band.window.strides[1] + j * across)
                        total.value = dot(total.value, word, vector)

    def _packed_column(self, start: Pointer, rows: int, column: int) -> Value:
        """Pack some rows of one window column into a word for each channel."""
        band, isa = self.band, start.function.isa
        bits, down = 32 // dot_of(isa).group, band.window.dilations[0]
        numbers = [(start + band.offset(i * down, column)).load(isa.lanes) for i in range(rows)]
        if not band.pixel.shift:
            numbers = [x & (2**bits - 1) for x in numbers]
        return reduce(or_, (x << i * bits for i, x in enumerate(numbers)))
