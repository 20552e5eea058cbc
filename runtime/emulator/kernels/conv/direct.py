"""Direct convolution: an implicit GEMM over each window, with no im2col buffer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from axfuse.ir.dialects.device.layers import Conv
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.types import Array
from axfuse.runtime.emulator.buffers import View, ceil_div, constant, round_up, scratch, zero_padded
from axfuse.runtime.emulator.codegen.bands import WORD, Band, PixelFormat
from axfuse.runtime.emulator.codegen.epilogue import Epilogue, StoredSums, SumsWriter
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task
from axfuse.runtime.emulator.kernels.conv.spills import Spills, risky_weights
from axfuse.runtime.emulator.microkernels.dot import dot_of
from axfuse.runtime.emulator.microkernels.rows import Upcoming, Windows, multiply_row
from axfuse.runtime.emulator.microkernels.squares import SquareTile
from axfuse.runtime.emulator.microkernels.tiles import Tile
from axfuse.runtime.jit import Function, Isa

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


def epilogue_of(conv: Conv, others: Sequence[View], result: View) -> tuple[Epilogue, list[View]]:
    largest = 255 * 127 * conv.weight[0].size + int(np.abs(conv.bias).max())
    return Epilogue.of(conv.formula, others, result, largest_sum=min(largest, 2**31))


class Finish(Protocol):
    """What becomes of the sums. As a rule it is an `Epilogue`."""

    @property
    def channels(self) -> int: ...

    def bind(self, f: Function, task: Task) -> SumsWriter: ...


def lower_direct(isa: Isa, conv: Conv, inputs: Sequence[View], result: View) -> Launch:
    return finishing(isa, conv, inputs[0], *epilogue_of(conv, inputs[1:], result))


def finishing(
    isa: Isa, conv: Conv, source: View, finish: Finish, finish_operands: Sequence[View]
) -> Launch:
    """Hands the convolution's sums to `finish`, whatever its formula."""
    if (risky := risky_weights(isa, conv)) is not None:
        isa = replace(isa, name=dot_of(isa).narrower)
    dot, channels = dot_of(isa), finish.channels
    width = conv.window.output_size(source.size)[1]
    tile = (SquareTile if dot.square else Tile).covering(isa, width, channels)
    pixel = PixelFormat(dot.activation, _depth(source.size[2], conv.window, tile.group), dot.shift)
    band = Band.over(source, conv.window, pixel, column_unit=tile.pixels)
    offsets = _run_offsets(band)
    runs = zero_padded(conv.weight, pixel.depth).reshape(channels, offsets.size, -1)
    runs = zero_padded(runs, round_up(runs.shape[2], tile.group))
    operands = (
        *band.operands(source, conv.zero_point),
        *(() if risky is None else Spills.operands(risky, band, isa)),
        constant(offsets),
        constant(tile.pack(runs.reshape(channels, -1))),
        folded_bias(conv, dot.shift, round_up(channels, tile.channels)),
        scratch(np.int32, band.columns * tile.channels),
        *finish_operands,
    )
    kernel = Direct(band, tile, finish, offsets.size, runs.shape[2] // tile.group)
    return Launch(kernel, band.count, operands, ceil_div(channels, tile.channels), rows=band.rows)


def _depth(channels: int, window: Window, group: int) -> int:
    """The packed channels of a pixel: whole terms, unless unpadded rows take fewer (as for RGB)."""
    padded, pixels = round_up(channels, group), _run_pixels(window)
    shorter = round_up(pixels * channels, group) < pixels * padded
    return channels if channels < WORD and shorter else padded


def _run_pixels(window: Window) -> int:
    """The contiguous pixels in a window: a whole row of it, unless it is dilated."""
    return window.kernel[1] if window.dilations[1] == 1 else 1


def _run_offsets(band: Band) -> Array:
    """Where each contiguous run of a window starts, from its corner."""
    (height, width), (down, across) = band.window.kernel, band.window.dilations
    runs = np.ndindex(height, width // _run_pixels(band.window))
    return np.array([band.offset(i * down, j * across) for i, j in runs], np.int64)


@dataclass(frozen=True)
class Direct(Kernel):
    """Computes a block of output channels at a time, so its weights stay in cache for the band."""

    band: Band
    tile: Tile
    finish: Finish
    runs: int
    terms: int
    """In each run."""

    def emit(self, f: Function, task: Task) -> None:
        band, tile = self.band, self.tile
        pixels = band.fill(f, task)
        spills = Spills.of(f, task, tile, band, pixels) if dot_of(tile.isa).pairs else None
        offsets = task.array(np.int64)
        weights, bias, sums = (task.array(np.int32) for _ in range(3))
        writer = self.finish.bind(f, task)
        words = self.runs * self.terms * tile.words
        stride, tiles = band.window.strides[1] * band.pixel.depth, band.columns // tile.pixels
        start, stop = task.columns(band.window.output_size(band.source)[1], tile.pixels)
        own_sums = sums + start * (tile.pixels * tile.channels)
        for first, count in task.blocks(self.finish.channels, tile.channels):
            block = weights + first * (words // tile.channels)
            with band.each_row(f, task) as (row, y):
                corner, upcoming = pixels + band.corner(row, start * tile.pixels), None
                if are_far(words // tile.channels * self.finish.channels, band):
                    part, step = ceil_div(words, band.rows), ceil_div(tile.words, band.rows * tiles)
                    upcoming = Upcoming(block + (row * part + words), 4 * step)
                windows = Windows(corner, stride, stop - start, self.terms, self.runs, offsets)
                multiply_row(f, tile, windows, block, bias + first, own_sums, upcoming)
                if spills:
                    spills.add(f, row, block, sums)
                writer.write_sums(y, StoredSums.at(sums, tile.channels), first, count)
