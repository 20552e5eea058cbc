"""What kernels for tokens share: tasks of a few pixels, and real values along runs of channels."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from axfuse.ir.dialects.device.formula import Formula
from axfuse.ir.dialects.device.runs import FOLDS, LANES
from axfuse.ir.types import Quantization
from axfuse.runtime.emulator.buffers import View, ceil_div, constant
from axfuse.runtime.emulator.codegen.epilogue import Epilogue
from axfuse.runtime.emulator.kernel import Task, Tensor
from axfuse.runtime.jit import Function, Index, Pointer, Value, chunks, subvector

Run: TypeAlias = Callable[[Value, int], Value]
"""`run(start, count)` gives exactly `count` elements."""

TASK_ELEMENTS = 4096
"""A task's float32 values then stay in the first cache."""

_COMBINE: dict[str, Callable[[Value, Value], Value]] = {"sum": operator.add, "max": Value.maximum}


class Span(NamedTuple):
    row: Value
    first: Value
    length: Value


@dataclass(frozen=True)
class Spans:
    """Cuts each row into tasks of `length` pixels, since tokens often make a single long row."""

    rows: int
    width: int
    length: int

    @classmethod
    def over(cls, view: View) -> Self:
        rows, width, channels = view.size
        return cls(rows, width, min(width, max(2, TASK_ELEMENTS // channels // 2 * 2)))

    @property
    def across(self) -> int:
        return ceil_div(self.width, self.length)

    @property
    def count(self) -> int:
        return self.rows * self.across

    def of(self, task: Task) -> Span:
        first = task.band % self.across * self.length
        return Span(task.band // self.across, first, (self.width - first).minimum(self.length))


@dataclass(frozen=True)
class Reals:
    """A tensor's codes with their scales and zero points, inside a kernel."""

    codes: Tensor
    scale: Pointer
    zero_point: Pointer

    @staticmethod
    def operands(view: View, quantization: Quantization) -> list[View]:
        zero_point = quantization.zero_point.astype(np.float32)
        return [view.broadcast(), constant(quantization.scale), constant(zero_point)]

    @classmethod
    def bind(cls, task: Task, dtype: np.dtype[Any]) -> Self:
        return cls(task.tensor(dtype), task.array(np.float32), task.array(np.float32))

    def steps(self, row: Index, column: Index, channel: Index) -> Run:
        """`code - zero_point` in one pixel, from `channel` on."""
        codes, zero = self.codes.row(row).pixel(column) + channel, self.zero_point + channel
        return lambda i, count: (codes + i).load(count).astype(np.float32) - (zero + i).load(count)

    def run(self, row: Index, column: Index, channel: Index) -> Run:
        """The real values in one pixel, from `channel` on."""
        steps, scale = self.steps(row, column, channel), self.scale + channel
        return lambda i, count: steps(i, count) * (scale + i).load(count)


def real_epilogue(formula: Formula, result: View) -> tuple[Epilogue, Sequence[View]]:
    return Epilogue.of(formula, (), result, sum_dtype=np.float32)


def stored(memory: Pointer) -> Run:
    return lambda start, count: (memory + start).load(count)


def storing(memory: Pointer, run: Run) -> Run:
    """`run`, whose values are also kept for a later pass."""

    def keep(start: Value, count: int) -> Value:
        memory[start] = (values := run(start, count))
        return values

    return keep


def store(f: Function, memory: Pointer, length: int, run: Run) -> None:
    for start, count in chunks(f, length, 2 * LANES):
        memory[start] = run(start, count)


def squared(run: Run) -> Run:
    return lambda start, count: (x := run(start, count)) * x


def fold(f: Function, operation: str, length: int, run: Run) -> Value:
    """The reference's `fold`. Lanes that would hold only the identity are left out."""
    combine, (_, identity) = _COMBINE[operation], FOLDS[operation]
    lanes = min(LANES, 1 << (length - 1).bit_length())
    total = f.variable(f.constant(identity, np.float32, lanes))
    for start, count in chunks(f, length, 2 * LANES):
        values = run(start, count)
        for first in range(0, count, LANES):
            part = subvector(values, first, min(LANES, count - first))
            total.value = combine(total.value, padded(part, lanes, identity))
    return halved(total.value, combine)


def halved(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """The upper half of the lanes joins the lower, until one is left."""
    while half := vector.lanes // 2:
        vector = combine(subvector(vector, 0, half), subvector(vector, half, half))
    return vector


def padded(vector: Value, lanes: int, fill: float) -> Value:
    if vector.lanes == lanes:
        return vector
    source = vector.splat(max(2, vector.lanes))
    picks = (i if i < vector.lanes else source.lanes for i in range(lanes))
    return source.shuffle(picks, source.matched(fill)[1])
