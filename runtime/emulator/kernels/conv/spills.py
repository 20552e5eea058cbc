"""Exact 1x1 convolutions on a dot product of bytes that saturates.

Without VNNI, that dot product is a quarter faster than the one of int16, but it clamps the sum of
each two products. Only large weights times large activations reach the clamp, and after a ReLU or
a SiLU those are rare. So each band is scanned for the words that might. Half of such a word is
spilled to a list and multiplied apart, which leaves no two products to add.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from axfuse.ir.dialects.device.layers import Conv
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.types import Array
from axfuse.runtime.emulator.buffers import View, ceil_div, constant, round_up, scratch, zero_padded
from axfuse.runtime.emulator.codegen.bands import WORD, Band
from axfuse.runtime.emulator.kernel import Task
from axfuse.runtime.emulator.microkernels.dot import dot_of
from axfuse.runtime.emulator.microkernels.tiles import Tile
from axfuse.runtime.jit import Function, Index, Isa, Pointer, Value, counted, subroutine

CLAMP = 2**15 - 1

MIN_CHANNELS = 32
"""With fewer inputs or outputs, the scan costs what the bytes save."""

USUAL_REACH, MOST_SPILLED = 64, 0.05
"""Bytes are used if codes this far above their zero points spill at most this share of pairs."""

_UNROLLED = 2
_ODD_BYTES = -0x00FF0100


def risky_weights(isa: Isa, conv: Conv) -> Array | None:
    """For each input channel, its largest weight in any pair that can reach the clamp.

    None if the saturating dot product would not be faster.
    """
    channels, _, _, depth = conv.weight.shape
    is_pointwise = conv.window == Window((1, 1))
    if not dot_of(isa).narrower or not is_pointwise or min(channels, depth) < MIN_CHANNELS:
        return None
    weight = zero_padded(conv.weight[:, 0, 0], round_up(depth, 2))
    halves = weight[:, 0::2].astype(np.int16), weight[:, 1::2].astype(np.int16)
    is_risky = np.abs(halves[0] + halves[1]) > CLAMP // 255
    risky = np.stack([(np.abs(x) * is_risky).max(axis=0) for x in halves], axis=1).ravel()
    usual = zero_padded(conv.zero_point + np.int32(128 + USUAL_REACH), risky.size)
    sums = (risky * usual).reshape(-1, 2).sum(axis=1)
    return risky if np.mean(sums >= CLAMP) <= MOST_SPILLED else None


class Spills(NamedTuple):
    """One band's list. An entry is three int32: a column, a term, and the half of its word."""

    tile: Tile
    entries: Pointer
    ends: Pointer
    """Where the entries of each row start, and then where the last ones end."""

    @staticmethod
    def operands(risky: Array, band: Band, isa: Isa) -> list[View]:
        depth = band.pixel.depth
        risky = zero_padded(risky, round_up(depth, WORD * isa.lanes))
        entries = scratch(np.int32, 3 * band.rows * band.columns * depth // WORD)
        return [constant(risky.astype(np.int8)), entries, scratch(np.int64, band.rows + 1)]

    @classmethod
    def of(cls, f: Function, task: Task, tile: Tile, band: Band, pixels: Pointer) -> "Spills":
        """Consume what `operands` listed, and take the spills out of the packed `pixels`."""
        risky, entries, ends = task.array(np.int32), task.array(np.int32), task.array(np.int64)
        rows = band.rows_of(task)[1], f.index(band.width)
        words, columns = pixels.view(np.int32), task.columns(band.source[1])
        terms = band.pixel.depth // WORD
        vectors = ceil_div(terms, tile.isa.lanes)
        # Deep layers share their code. In shallow ones, a loop would double the scan's time.
        depth = (f.index(terms), f.index(vectors)) if vectors > _UNROLLED else (terms, vectors)
        _scan(f, tile.isa, depth, words, rows, columns, risky, entries, ends)
        return cls(tile, entries, ends)

    def add(self, f: Function, row: Value, weights: Pointer, sums: Pointer) -> None:
        """Add a row's spills to its `sums` for one block of output channels."""
        start, stop = self.ends[row], self.ends[row + 1]
        with f.when(start < stop):
            _add(f, replace(self.tile, pixels=1), self.entries, start, stop, weights, sums)


@subroutine
def _scan(
    f: Function,
    isa: Isa,
    depth: tuple[Index, Index],
    words: Pointer,
    rows: tuple[Value, Value],
    columns: tuple[Value, Value],
    risky: Pointer,
    entries: Pointer,
    ends: Pointer,
) -> None:
    (height, width), pairs, end = rows, dot_of(isa).pairs, f.variable(f.index(0))
    terms, vectors = depth
    assert pairs

    def bounds(pixel: Pointer) -> Iterator[tuple[Value, Value]]:
        """On each pair's sum. Where the last vector overhangs the pixel, it meets zeros."""
        for vector in counted(f, vectors, _UNROLLED):
            first = vector * isa.lanes
            yield first, pairs(*((x + first).load(isa.lanes) for x in (pixel, risky)))

    ends[0] = 0
    with f.loop(height) as row:
        with f.loop(*columns) as column:
            pixel = words + (row * width + column) * terms
            largest = f.variable(f.constant(0, np.int16, 2 * isa.lanes))
            for _, bound in bounds(pixel):
                largest.value = largest.value.maximum(bound)
            with f.when(largest.value.equals(CLAMP).any()):
                for first, bound in bounds(pixel):
                    hits = bound.equals(CLAMP).astype(np.int16).view(np.int32)
                    for lane in _true_lanes(f, hits.differs(0)):
                        term, entry = first + lane, entries + end.value
                        entry[0], entry[1] = column.astype(np.int32), term.astype(np.int32)
                        entry[2], pixel[term] = pixel[term] & _ODD_BYTES, pixel[term] & ~_ODD_BYTES
                        end.value += 3
        ends[row + 1] = end.value


def _true_lanes(f: Function, conditions: Value) -> Iterator[Value]:
    left = f.variable(conditions.bits())
    with f.repeat_while(lambda: left.value.differs(0)):
        yield f.intrinsic("llvm.cttz.i64", np.int64, 1, left.value, f.constant(True, np.bool_))
        left.value &= left.value - 1


@subroutine
def _add(
    f: Function,
    tile: Tile,
    entries: Pointer,
    start: Value,
    stop: Value,
    weights: Pointer,
    sums: Pointer,
) -> None:
    with f.loop(start, stop, 3) as i:
        column, term = f.index(entries[i]), f.index(entries[i + 1])
        own = sums + column * tile.channels
        tile.multiply(f, [(entries + (i + 2), weights + term * tile.words)], 0, own, own)
