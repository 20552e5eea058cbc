"""Convolutions as they are defined: dense and depthwise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from axfuse.ir.device.layers import Conv
from axfuse.runtime.emulator.bands import Band, Pixel
from axfuse.runtime.emulator.dot import dot_of
from axfuse.runtime.emulator.epilogue import Epilogue, sums_reader
from axfuse.runtime.emulator.kernel import Kernel, Step, Task, chunks, counted, joined
from axfuse.runtime.emulator.tiles import UNROLL, Tile
from axfuse.runtime.emulator.views import View, constant, round_up, scratch, zero_padded
from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.isa import Isa
from axfuse.runtime.jit.values import Pointer, Value


def folded_bias(conv: Conv, shift: int, size: int) -> View:
    """The bias that lets a kernel multiply `code + shift`, not `code - zero_point`.

    It may wrap around, as may a partial sum. The whole sum fits int32, so it comes out right.
    """
    weight = conv.weight.sum(axis=(1, 2), dtype=np.int64)
    zero = conv.zero_point.astype(np.int64) + shift
    excess = weight[:, 0] * zero if conv.depthwise else weight @ zero
    return constant(zero_padded((conv.bias - excess).astype(np.int32), size))


def dense(isa: Isa, conv: Conv, inputs: Sequence[View], result: View) -> Step:
    dot, (source, *others) = dot_of(isa), inputs
    _, width, channels = result.size
    tile = Tile.covering(isa, width, channels)
    pixel = Pixel(dot.activation, round_up(source.size[2], dot.group), dot.shift)
    band = Band.over(source, conv.window, pixel, column_unit=tile.pixels)
    epilogue, last = Epilogue.of(conv.formula, others, result)
    operands = (
        *band.operands(source, conv.zero_point),
        constant(tile.pack(zero_padded(conv.weight, pixel.depth).reshape(channels, -1))),
        folded_bias(conv, dot.shift, round_up(channels, tile.channels)),
        scratch(np.int32, band.columns * tile.channels),
        *last,
    )
    return Step(Dense(band, tile, epilogue), band.count, operands)


@dataclass(frozen=True)
class Dense(Kernel):
    """A block of output channels at a time, so that its weights stay in cache for the band."""

    band: Band
    tile: Tile
    epilogue: Epilogue

    def emit(self, f: Function, task: Task) -> None:
        band, tile = self.band, self.tile
        pixels = band.fill(f, task)
        weights, bias, sums = (task.array(np.int32) for _ in range(3))
        writer = self.epilogue.bind(f, task)
        height, width = band.window.kernel
        words = height * width * band.pixel.depth // dot_of(f.isa).group
        stride = band.window.strides[1] * band.pixel.depth
        for first, count in chunks(f, self.epilogue.channels, tile.channels):
            block = weights + first * words
            with band.each_row(f, task) as (row, y):
                with f.loop(0, band.columns, tile.pixels) as column:
                    terms = self._terms(f, pixels + band.corner(row, column), block)
                    tile.multiply(f, terms, stride, bias + first, sums + column * tile.channels)
                writer.write(y, sums_reader(sums, first, tile.channels), first=first, count=count)

    def _terms(
        self, f: Function, corner: Pointer, weights: Pointer
    ) -> Iterator[tuple[Pointer, Pointer]]:
        band, group = self.band, dot_of(f.isa).group
        (height, width), (down, across) = band.window.kernel, band.window.dilations
        # Without dilation, a row of the window is one run of memory.
        runs = 1 if across == 1 else width
        words = width // runs * band.pixel.depth // group
        for i in counted(f, height):
            for j in counted(f, runs):
                run = corner + band.offset(i * down, j * across)
                run_weights = weights + (i * runs + j) * (words * self.tile.channels)
                for word in counted(f, words, unroll=UNROLL):
                    yield run + word * group, run_weights + word * self.tile.channels


def depthwise(isa: Isa, conv: Conv, inputs: Sequence[View], result: View) -> Step:
    dot, (source, *others) = dot_of(isa), inputs
    channels = result.size[2]
    pixel = Pixel(np.int32, round_up(channels, isa.lanes), dot.shift)
    band = Band.over(source, conv.window, pixel)
    epilogue, last = Epilogue.of(conv.formula, others, result)
    taps = zero_padded(conv.weight.reshape(channels, -1).T, pixel.depth)
    operands = (
        *band.operands(source, conv.zero_point),
        constant(zero_padded(taps[..., None].astype(dot.weight), dot.group)),
        folded_bias(conv, dot.shift, pixel.depth),
        *last,
    )
    return Step(Depthwise(band, epilogue), band.count, operands)


@dataclass(frozen=True)
class Depthwise(Kernel):
    """Each channel has a lane, whose dot product has one weight that is not zero."""

    band: Band
    epilogue: Epilogue

    def emit(self, f: Function, task: Task) -> None:
        band, dot, lanes = self.band, dot_of(f.isa), f.isa.lanes
        pixels = band.fill(f, task)
        weights, bias = task.array(np.int32), task.array(np.int32)
        writer = self.epilogue.bind(f, task)

        def convolve(row: Value, column: Value, channel: Value, count: int) -> Value:
            corner = pixels + band.corner(row, column) + channel
            totals = {
                i: f.variable((bias + channel + i).load(lanes)) for i in range(0, count, lanes)
            }
            for tap, offset in band.taps(f):
                x, w = corner + offset, weights + channel + tap * band.pixel.depth
                for i, total in totals.items():
                    total.value = dot(total.value, (x + i).load(lanes), (w + i).load(lanes))
            return joined([total.value for total in totals.values()])

        with band.each_row(f, task) as (row, y):
            writer.write(y, partial(convolve, row))
