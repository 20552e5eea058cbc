"""Fused attention. A task holds a few queries' scores, and turns them into weights in place."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.products import NORM, Attention
from axfuse.ir.dialects.device.runs import LANES
from axfuse.runtime.emulator.buffers import Buffer, View, scratch
from axfuse.runtime.emulator.codegen.epilogue import Epilogue, rint
from axfuse.runtime.emulator.codegen.logits import Offsets, exponentials
from axfuse.runtime.emulator.codegen.tokens import (
    TASK_ELEMENTS,
    Batch,
    Memories,
    Reals,
    Run,
    Runs,
    halved,
    lanes_of,
    padded,
    real_epilogue,
    squared,
    stored,
)
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, lower_layer
from axfuse.runtime.emulator.kernels.products.scores import Product, Scores, norm_of
from axfuse.runtime.emulator.microkernels.dot import with_16_bit_dot
from axfuse.runtime.emulator.microkernels.narrowing import narrowed
from axfuse.runtime.emulator.microkernels.tiles import Tile
from axfuse.runtime.jit import Function, Isa, Pointer, Value, chunks


@lower_layer.register
def _lower(layer: Attention, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    q, k, v, *masks = inputs
    rows, keys, channels = v.size
    tile = Tile.covering(with_16_bit_dot(isa), q.size[1], channels // layer.heads)
    scores, packing, operands = Scores.of(tile, q, k, layer.balance)
    blend = Product(tile, keys, channels // layer.heads)
    values = View(Buffer(4 * rows * layer.heads * blend.packed_words))
    units = View(Buffer(4 * rows * channels))
    offsets, offset_operands = Offsets.of(layer.bias, layer.mask, masks)
    epilogue, epilogue_operands = real_epilogue(layer.formula, result)
    sums = scratch(np.int32, scores.spans.length * blend.padded_columns)
    return [
        packing,
        Launch(
            PackValues(layer.heads, blend, v.dtype),
            rows * layer.heads,
            (*Reals.operands(v, layer.v), values, units),
        ),
        Launch(
            AttentionKernel(scores, offsets, blend, epilogue),
            scores.spans.count,
            (*operands, *offset_operands, values, units, sums, *epilogue_operands),
            products=keys * (q.size[2] + channels) // channels,
        ),
    ]


@dataclass(frozen=True)
class PackValues(Kernel):
    """Packs one head's values. A word holds one channel of two keys."""

    heads: int
    blend: Product
    dtype: np.dtype[Any]

    def emit(self, f: Function, task: Task) -> None:
        blend, row = self.blend, task.band // self.heads
        values, first = Reals.bind(task, self.dtype), task.band % self.heads * blend.columns
        packed = task.array(np.int32) + task.band * blend.packed_words
        units = task.array(np.float32) + task.band * blend.columns
        for start, count in chunks(f, blend.columns, blend.tile.channels):
            squares = f.variable(f.constant(0, np.float32, count))
            with f.loop(blend.depth) as key:
                squares.value += squared(values.steps(row, key, first))(start, count)
            norm = norm_of(squares.value)
            units[start] = norm / NORM * (values.scale + (first + start)).load(count)
            gain, block = NORM / norm, packed + start * blend.words
            with f.loop(blend.words) as word:
                pair = 2 * word, (2 * word + 1).minimum(blend.depth - 1)
                low, high = (rint(values.steps(row, x, first)(start, count) * gain) for x in pair)
                block[word * blend.tile.channels] = low & 0xFFFF | high << 16


@dataclass(frozen=True)
class AttentionKernel(Kernel):
    scores: Scores
    offsets: Offsets
    blend: Product
    epilogue: Epilogue

    @property
    def queries_in_cache(self) -> int:
        return max(1, min(TASK_ELEMENTS // self.blend.depth, self.scores.spans.length))

    def emit(self, f: Function, task: Task) -> None:
        blend, block, offsets = self.blend, self.scores.compute(f, task), self.offsets.bind(task)
        factors, most = f.local(np.float32, self.scores.spans.length), self.queries_in_cache
        with f.loop(0, block.length, most) as start:
            batch = Batch((block.length - start).minimum(most), most, blend.depth)

            def logits(i: Value) -> Run:
                query = start + i
                return offsets.added(
                    block.scores(query), block.row, block.group, block.first + query
                )

            self._weigh(
                f,
                batch,
                logits,
                lambda i: (block.sums + (start + i) * block.pitch).view(np.float32),
                factors + start,
            )

        matrix = block.row * self.scores.groups + block.group
        values = task.array(np.int32) + matrix * blend.packed_words
        units, sums = task.array(np.float32) + matrix * blend.columns, task.array(np.int32)
        blend.multiply(f, block.sums.view(np.int16), block.length, 2 * block.pitch, values, sums)
        first = block.group * blend.columns

        def read(query: Value, channel: Value, count: int) -> Value:
            dots = (sums + (query * blend.padded_columns + channel - first)).load(count)
            return (
                dots.astype(np.float32) * (units + (channel - first)).load(count) * factors[query]
            )

        writer = self.epilogue.bind(f, task).columns(block.first, block.length)
        writer.write(block.row, read, first=first, count=blend.columns)

    def _weigh(
        self, f: Function, batch: Batch, logits: Runs, memory: Memories, factors: Pointer
    ) -> None:
        """Replace the queries' scores by int16 weights, and store the inverse of each one's sum."""
        keys, powers = batch.length, exponentials(f, batch, logits, memory)
        squares = batch.fold(f, "sum", lambda i: squared(powers(i)))
        gains = batch.map(f, lambda x: NORM / norm_of(x), squares)
        with f.loop(batch.count) as i:
            power, gain, weights = stored(memory(i)), gains[i], memory(i).view(np.int16)
            total = f.variable(f.constant(0, np.int32, LANES))
            for start, count in chunks(f, keys, 2 * LANES):
                whole = rint(power(start, count) * gain)
                weights[start] = narrowed(whole, np.int16)
                for part in lanes_of(whole):
                    total.value += padded(part, LANES, 0)
            if keys % 2:
                weights[keys] = 0
            factors[i] = 1 / halved(total.value, operator.add).astype(np.float32)
