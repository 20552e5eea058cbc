"""Direct convolution: an implicit GEMM over each window, with no im2col buffer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from axfuse.ir.dialects.device.layers import Conv
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.runtime.emulator.buffers import View, ceil_div, constant, round_up, scratch, zero_padded
from axfuse.runtime.emulator.codegen.bands import WORD, Band, PixelFormat
from axfuse.runtime.emulator.codegen.epilogue import Epilogue, sums_reader
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task
from axfuse.runtime.emulator.microkernels.dot import dot_of
from axfuse.runtime.emulator.microkernels.tiles import UNROLL, Term, Tile
from axfuse.runtime.jit import Function, Isa, Pointer, counted

CACHED_WORDS = 128 * 1024
"""Weights of more words than this don't stay in cache from one band to the next."""


def are_far(words: int, band: Band) -> bool:
    """Whether weights should be prefetched. With one band, no other has brought them near."""
    return words > CACHED_WORDS or band.count == 1


def folded_bias(conv: Conv, shift: int, size: int) -> View:
    """The bias that lets a kernel multiply `code + shift`, not `code - zero_point`.

    It may wrap around, as may a partial sum. The whole sum fits int32, so it comes out right.
    """
    weight = conv.weight.sum(axis=(1, 2), dtype=np.int64)
    zero = conv.zero_point.astype(np.int64) + shift
    excess = weight[:, 0] * zero if conv.depthwise else weight @ zero
    return constant(zero_padded((conv.bias - excess).astype(np.int32), size))


def lower_direct(isa: Isa, conv: Conv, inputs: Sequence[View], result: View) -> Launch:
    dot, (source, *others) = dot_of(isa), inputs
    _, width, channels = result.size
    tile = Tile.covering(isa, width, channels)
    pixel = PixelFormat(dot.activation, _depth(source.size[2], conv.window, dot.group), dot.shift)
    band = Band.over(source, conv.window, pixel, column_unit=tile.pixels)
    epilogue, epilogue_operands = Epilogue.of(conv.formula, others, result)
    kernel = Direct(band, tile, epilogue)
    runs = zero_padded(conv.weight, pixel.depth).reshape(channels, -1, kernel.run)
    operands = (
        *band.operands(source, conv.zero_point),
        constant(
            tile.pack(zero_padded(runs, round_up(kernel.run, dot.group)).reshape(channels, -1))
        ),
        folded_bias(conv, dot.shift, round_up(channels, tile.channels)),
        scratch(np.int32, band.columns * tile.channels),
        *epilogue_operands,
    )
    return Launch(kernel, band.count, operands, ceil_div(channels, tile.channels), rows=band.rows)


def _depth(channels: int, window: Window, group: int) -> int:
    """The packed channels of a pixel: whole words, unless unpadded rows take fewer (as for RGB)."""
    padded, pixels = round_up(channels, group), _run_pixels(window)
    shorter = round_up(pixels * channels, group) < pixels * padded
    return channels if channels < WORD and shorter else padded


def _run_pixels(window: Window) -> int:
    """The contiguous pixels in a window: a whole row of it, unless it is dilated."""
    return window.kernel[1] if window.dilations[1] == 1 else 1


@dataclass(frozen=True)
class Direct(Kernel):
    """Computes a block of output channels at a time, so its weights stay in cache for the band."""

    band: Band
    tile: Tile
    epilogue: Epilogue

    @property
    def run(self) -> int:
        """The length of a window's contiguous runs of activations."""
        return _run_pixels(self.band.window) * self.band.pixel.depth

    def emit(self, f: Function, task: Task) -> None:
        band, tile = self.band, self.tile
        pixels = band.fill(f, task)
        weights, bias, sums = (task.array(np.int32) for _ in range(3))
        writer = self.epilogue.bind(f, task)
        height, width = band.window.kernel
        words = height * width // _run_pixels(band.window) * ceil_div(self.run, dot_of(f.isa).group)
        stride = band.window.strides[1] * band.pixel.depth
        across = band.columns // tile.pixels
        for first, count in task.blocks(self.epilogue.channels, tile.channels):
            block = weights + first * words
            with band.each_row(f, task) as (row, y):
                with f.loop(0, band.columns, tile.pixels) as column:
                    terms = self._terms(f, pixels + band.corner(row, column), block)
                    if are_far(words * self.epilogue.channels, band):
                        part = row * across + column // tile.pixels
                        upcoming = block + words * tile.channels
                        terms = tile.prefetching(
                            f, terms, upcoming, words, part, band.rows * across
                        )
                    tile.multiply(f, terms, stride, bias + first, sums + column * tile.channels)
                writer.write(y, sums_reader(sums, first, tile.channels), first=first, count=count)

    def _terms(self, f: Function, corner: Pointer, weights: Pointer) -> Iterator[Term]:
        band, group = self.band, dot_of(f.isa).group
        (height, width), (down, across) = band.window.kernel, band.window.dilations
        runs, words = width // _run_pixels(band.window), ceil_div(self.run, group)
        for i in counted(f, height):
            for j in counted(f, runs):
                run = corner + band.offset(i * down, j * across)
                run_weights = weights + (i * runs + j) * (words * self.tile.channels)
                for word in counted(f, words, unroll=UNROLL):
                    yield run + word * group, run_weights + word * self.tile.channels
