"""Fused attention. A task holds a few queries' scores, and turns them into weights in place."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.products import NORM, Attention
from axfuse.ir.dialects.device.runs import LANES
from axfuse.runtime.emulator.buffers import Buffer, View, scratch
from axfuse.runtime.emulator.codegen.epilogue import Epilogue, narrowed, rint
from axfuse.runtime.emulator.codegen.logits import Offsets, exponentials
from axfuse.runtime.emulator.codegen.tokens import (
    Reals,
    Run,
    fold,
    halved,
    padded,
    real_epilogue,
    squared,
)
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, lower_layer
from axfuse.runtime.emulator.kernels.products.scores import Product, Scores, norm_of
from axfuse.runtime.emulator.microkernels.dot import with_16_bit_dot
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

    def emit(self, f: Function, task: Task) -> None:
        blend, block, offsets = self.blend, self.scores.compute(f, task), self.offsets.bind(task)
        factors = f.local(np.float32, self.scores.spans.length)
        with f.loop(block.length) as i:
            logits = offsets.added(block.scores(i), block.row, block.group, block.first + i)
            factors[i] = 1 / self._weigh(f, logits, block.sums + i * block.pitch)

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

    def _weigh(self, f: Function, logits: Run, memory: Pointer) -> Value:
        """Replace one query's scores by int16 weights, and return their sum."""
        keys, powers, weights = self.blend.depth, memory.view(np.float32), memory.view(np.int16)
        gain = NORM / norm_of(fold(f, "sum", keys, squared(exponentials(f, keys, logits, powers))))
        total = f.variable(f.constant(0, np.int32, LANES))
        for start, count in chunks(f, keys, LANES):
            whole = rint((powers + start).load(count) * gain)
            total.value += padded(whole, LANES, 0)
            weights[start] = narrowed(whole, np.int16)
        if keys % 2:
            weights[keys] = 0
        return halved(total.value, operator.add).astype(np.float32)
