"""The dot products of queries with keys, which `MatMul` and `Attention` share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from axfuse.ir.dialects.device.products import LEAST_NORM, NORM, Balance
from axfuse.runtime.emulator.buffers import Buffer, View, ceil_div, constant, round_up, scratch
from axfuse.runtime.emulator.codegen.epilogue import rint, sqrt
from axfuse.runtime.emulator.codegen.tokens import Batch, Reals, Run, Runs, Spans, squared, store
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task
from axfuse.runtime.emulator.microkernels.narrowing import narrowed
from axfuse.runtime.emulator.microkernels.tiles import UNROLL, Term, Tile
from axfuse.runtime.jit import Function, Pointer, Value, chunks, counted

SCORE_BYTES = 64 * 1024
"""A task takes as many queries as have scores of about this size."""

MOST_QUERIES = 64


def norm_of(squares: Value) -> Value:
    return sqrt(squares).maximum(LEAST_NORM)


def narrow(f: Function, vectors: Batch, x: Runs, target: Pointer) -> Pointer:
    """Store vectors one after another as whole words of int16. Returns the value of 1 in each."""
    length = vectors.length
    squares = vectors.fold(f, "sum", lambda i: squared(x(i)))
    norms = vectors.map(f, norm_of, squares)
    gains = vectors.map(f, lambda norm: NORM / norm, norms)
    with f.loop(vectors.count) as i:
        vector, gain, words = x(i), gains[i], target + i * round_up(length, 2)
        store(f, words, length, lambda *part: narrowed(rint(vector(*part) * gain), np.int16))
        if length % 2:
            words[length] = 0
    return vectors.map(f, lambda norm: norm / NORM, norms)


@dataclass(frozen=True)
class Product:
    """Rows of `depth` int16 times `columns` columns, which are packed as `Tile.pack` would."""

    tile: Tile
    depth: int
    columns: int

    @property
    def words(self) -> int:
        return ceil_div(self.depth, 2)

    @property
    def padded_columns(self) -> int:
        return round_up(self.columns, self.tile.channels)

    @property
    def packed_words(self) -> int:
        return self.words * self.padded_columns

    def multiply(
        self, f: Function, rows: Pointer, count: Value, stride: int, packed: Pointer, sums: Pointer
    ) -> None:
        """Write `sums` as (row, padded column), for `count` rows rounded up to whole tiles."""
        pitch = self.padded_columns
        for column, width in chunks(f, self.columns, self.tile.channels):
            tile = replace(self.tile, vectors=ceil_div(width, f.isa.lanes))
            with f.loop(0, count, tile.pixels) as row:
                terms = self._terms(f, rows + row * stride, packed + column * self.words)
                tile.multiply(f, terms, stride, None, sums + (row * pitch + column), pitch)

    def _terms(self, f: Function, row: Pointer, block: Pointer) -> Iterator[Term]:
        for first, count in chunks(f, self.words, UNROLL):
            for word in (first + i for i in range(count)):
                yield row + 2 * word, block + word * self.tile.channels


@dataclass(frozen=True)
class PackKeys(Kernel):
    """Packs one block of one group's keys. Keys beyond the last hold anything."""

    spans: Spans
    groups: int
    product: Product
    dtype: np.dtype[Any]

    def emit(self, f: Function, task: Task) -> None:
        product, (matrix, first, length) = self.product, self.spans.of(task)
        row, channel = matrix // self.groups, matrix % self.groups * product.depth
        keys, words = Reals.bind(task, self.dtype), task.array(np.int32)
        block = task.array(np.int32) + (matrix * product.packed_words + first * product.words)
        all_units = task.array(np.float32) + (matrix * product.columns + first)
        batch = Batch(length, self.spans.length, product.depth)
        units = narrow(f, batch, lambda i: keys.run(row, first + i, channel), words.view(np.int16))
        with f.loop(length) as i:
            all_units[i] = units[i]
            for word in counted(f, product.words, unroll=8):
                block[word * product.tile.channels + i] = words[i * product.words + word]


class Block(NamedTuple):
    """One task's queries, and their scores."""

    row: Value
    group: Value
    first: Value
    length: Value
    sums: Pointer
    """The int32 dot products, as (query, padded key)."""
    pitch: int
    query_units: Pointer
    key_units: Pointer

    def scores(self, query: Value) -> Run:
        sums, unit = self.sums + query * self.pitch, self.query_units[query]
        return lambda i, count: (
            (sums + i).load(count).astype(np.float32) * (self.key_units + i).load(count) * unit
        )


@dataclass(frozen=True)
class Scores:
    """A task is a span of one group's queries. Tasks that share keys are neighbours."""

    spans: Spans
    groups: int
    product: Product
    dtype: np.dtype[Any]

    @classmethod
    def of(
        cls, tile: Tile, queries: View, keys: View, balance: Balance
    ) -> tuple[Self, Launch, list[View]]:
        """With the launch that packs the keys, and the operands that `compute` takes."""
        (rows, width, channels), groups = queries.size, balance.factors.size
        product = Product(tile, channels // groups, keys.size[1])
        packed = View(Buffer(4 * rows * groups * product.packed_words))
        units = View(Buffer(4 * rows * groups * product.columns))
        blocks = Spans(rows * groups, product.columns, tile.channels)
        words = scratch(np.int32, tile.channels * product.words)
        packing = Launch(
            PackKeys(blocks, groups, product, keys.dtype),
            blocks.count,
            (*Reals.operands(keys, balance.b), words, packed, units),
        )
        most = min(SCORE_BYTES // (4 * product.padded_columns), MOST_QUERIES, width)
        length = round_up(max(most, 1), tile.pixels)
        operands = [
            *Reals.operands(queries, balance.a),
            constant(balance.factors),
            packed,
            units,
            scratch(np.int32, length * product.words),
            scratch(np.int32, length * product.padded_columns),
        ]
        scores = cls(Spans(rows * groups, width, length), groups, product, queries.dtype)
        return scores, packing, operands

    def compute(self, f: Function, task: Task) -> Block:
        product, (matrix, first, length) = self.product, self.spans.of(task)
        row, group = matrix // self.groups, matrix % self.groups
        queries, factor = Reals.bind(task, self.dtype), task.array(np.float32)[group]
        keys = task.array(np.int32) + matrix * product.packed_words
        key_units = task.array(np.float32) + matrix * product.columns
        vectors, sums = task.array(np.int16), task.array(np.int32)
        batch, channel = Batch(length, self.spans.length, product.depth), group * product.depth
        units = narrow(f, batch, lambda i: queries.run(row, first + i, channel), vectors)
        units = batch.map(f, lambda unit: unit * factor, units)
        product.multiply(f, vectors, length, 2 * product.words, keys, sums)
        return Block(row, group, first, length, sums, product.padded_columns, units, key_units)
