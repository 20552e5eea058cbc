"""Dense convolutions with int16 inputs or weights, on the dot product of 16-bit operands.

That instruction adds in int32. Where a sum could pass that, it is cut into partial sums that
cannot, and those are added in float64. An int16 input times an int16 weight nearly fills int32 by
itself, so such weights are cut into two digits of a byte, and each digit takes a pass.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.layers import Conv
from axfuse.ir.types import INT8, Array
from axfuse.runtime.emulator.buffers import (
    CACHE_LINE,
    View,
    ceil_div,
    constant,
    round_up,
    scratch,
    zero_padded,
)
from axfuse.runtime.emulator.codegen.bands import Band, PixelFormat
from axfuse.runtime.emulator.codegen.epilogue import Epilogue, StoredSums
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task
from axfuse.runtime.emulator.kernels.conv.direct import are_far
from axfuse.runtime.emulator.kernels.conv.wide_sums import folded_bias, sum_dtype
from axfuse.runtime.emulator.microkernels.dot import with_16_bit_dot
from axfuse.runtime.emulator.microkernels.tiles import Term, Tile
from axfuse.runtime.jit import Function, Index, Isa, Pointer, Value

QUAD = 4
"""The innermost loop multiplies this many adjacent channels, which are two words."""

PARTIAL_QUADS = (2**31 - 1) // (QUAD * 2**15 * 2**7)
"""A partial sum of this many quads fits int32, as each product has one factor of only a byte."""

DIGIT_BITS = 8

ALIASED_DEPTH = 512
"""Pixels with a multiple of this many channels would compete for the same sets of the cache."""


def lower_wide_dense(isa: Isa, conv: Conv, inputs: Sequence[View], result: View) -> Launch:
    source, *others = inputs
    _, width, channels = result.size
    tile, dtype = Tile.covering(with_16_bit_dot(isa), width, channels), sum_dtype(conv)
    depth = round_up(source.size[2], QUAD)
    pixel = PixelFormat(np.int16, depth + (0 if depth % ALIASED_DEPTH else CACHE_LINE // 2))
    band = Band.over(source, conv.window, pixel, column_unit=tile.pixels)
    weight = zero_padded(conv.weight, depth).reshape(channels, -1)
    has_byte_factor = INT8 in (source.dtype, weight.dtype)
    digits = [weight] if has_byte_factor or dtype == np.int32 else _digits(weight)
    offsets = _quad_offsets(band, depth)
    epilogue, epilogue_operands = Epilogue.of(conv.formula, others, result, sum_dtype=dtype)
    operands = (
        *band.operands(source, conv.zero_point),
        constant(offsets),
        constant(tile.pack(np.concatenate(digits, axis=1))),
        folded_bias(conv, dtype, round_up(channels, tile.channels)),
        scratch(dtype, band.columns * tile.channels),
        *epilogue_operands,
    )
    kernel = WideDense(band, tile, epilogue, offsets.size, len(digits), dtype)
    return Launch(kernel, band.count, operands, ceil_div(channels, tile.channels), rows=band.rows)


def _digits(weight: Array) -> list[Array]:
    """The low digit and the high one, each within -128..128."""
    low = weight.astype(np.int8)
    return [low, (weight >> DIGIT_BITS) + (low < 0)]


def _quad_offsets(band: Band, depth: int) -> Array:
    """Where each quad of a window lies, from its corner."""
    down, across = band.window.dilations
    rows, columns, quads = np.indices((*band.window.kernel, depth // QUAD), np.int64, sparse=True)
    pixels = rows * (down * band.width) + columns * across
    return np.ravel(pixels * band.pixel.depth + quads * QUAD)


@dataclass(frozen=True)
class WideDense(Kernel):
    band: Band
    tile: Tile
    epilogue: Epilogue
    quads: int
    digits: int
    dtype: np.dtype[Any]
    """Of the sums."""

    @property
    def quad_words(self) -> int:
        """The words of weights that a quad has in one block of output channels."""
        return 2 * self.tile.channels

    def emit(self, f: Function, task: Task) -> None:
        band, tile = self.band, self.tile
        pixels, offsets, weights = band.fill(f, task), task.array(np.int64), task.array(np.int32)
        bias, sums = task.array(self.dtype), task.array(self.dtype)
        writer = self.epilogue.bind(f, task)
        for first, count in task.blocks(self.epilogue.channels, tile.channels):
            block = weights + first * (2 * self.quads * self.digits)
            with band.each_row(f, task) as (row, y):
                line = _Line(self, f, pixels + band.corner(row, 0), offsets, sums)
                (line.sum_whole if self.dtype == np.int32 else line.sum_in_parts)(
                    block, bias + first
                )
                writer.write_sums(y, StoredSums.at(sums, tile.channels), first, count)


@dataclass(frozen=True)
class _Line:
    """Computes the `sums` of one row of the result, for one block of output channels."""

    kernel: WideDense
    f: Function
    corner: Pointer
    offsets: Pointer
    sums: Pointer

    def sum_whole(self, weights: Pointer, bias: Pointer) -> None:
        tile = self.kernel.tile
        with self.f.loop(0, self.kernel.band.columns, tile.pixels) as column:
            sums = self.sums + column * tile.channels
            self._multiply(column, weights, 0, self.kernel.quads, bias, sums)

    def sum_in_parts(self, weights: Pointer, bias: Pointer) -> None:
        """All the row's tiles take one part before the next, whose weights so stay in cache."""
        f, kernel, tile = self.f, self.kernel, self.kernel.tile
        with f.loop(kernel.band.columns) as column:
            self.sums[column * tile.channels] = bias.load(tile.channels)
        partial = f.local(np.int32, tile.pixels * tile.channels)
        length = ceil_div(kernel.quads, ceil_div(kernel.quads, PARTIAL_QUADS))
        with f.loop(kernel.digits) as digit, f.loop(0, kernel.quads, length) as start:
            own = weights + digit * (kernel.quads * kernel.quad_words)
            unit = (f.index(1) << digit * DIGIT_BITS).astype(np.float64)
            with f.loop(0, kernel.band.columns, tile.pixels) as column:
                self._multiply(column, own, start, length, None, partial)
                with f.loop(0, tile.pixels * tile.channels, tile.channels) as i:
                    total = self.sums + (column * tile.channels + i)
                    part = (partial + i).load(tile.channels).astype(np.float64)
                    total.store(total.load(tile.channels) + part * unit)

    def _multiply(
        self,
        column: Value,
        weights: Pointer,
        start: Index,
        length: int,
        bias: Pointer | None,
        sums: Pointer,
    ) -> None:
        """One tile's sums over at most `length` quads, from `start` on."""
        f, kernel, band, tile = self.f, self.kernel, self.kernel.band, self.kernel.tile
        stop = (f.index(start) + length).minimum(kernel.quads)
        terms = self._terms(self.corner + band.corner(0, column), weights, start, stop)
        if are_far(2 * kernel.quads * kernel.digits * kernel.epilogue.channels, band):
            upcoming, tiles = weights + stop * kernel.quad_words, band.columns // tile.pixels
            terms = tile.prefetching(f, terms, upcoming, 2 * length, column // tile.pixels, tiles)
        tile.multiply(f, terms, band.window.strides[1] * band.pixel.depth, bias, sums)

    def _terms(
        self, corner: Pointer, weights: Pointer, start: Index, stop: Index
    ) -> Iterator[Term]:
        with self.f.loop(start, stop) as quad:
            activations, words = (
                corner + self.offsets[quad],
                weights + quad * self.kernel.quad_words,
            )
            yield activations, words
            yield activations + 2, words + self.kernel.tile.channels
