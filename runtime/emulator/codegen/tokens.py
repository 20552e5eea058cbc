"""What kernels for tokens share: tasks of a few pixels, and real values along runs of channels."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from axfuse.ir.dialects.device.formula import Formula
from axfuse.ir.dialects.device.runs import FOLDS, LANES
from axfuse.ir.types import Quantization
from axfuse.runtime.emulator.buffers import View, ceil_div, constant, round_up
from axfuse.runtime.emulator.codegen.epilogue import Epilogue
from axfuse.runtime.emulator.kernel import Task, Tensor
from axfuse.runtime.jit import Function, Index, Pointer, Value, chunks, subvector

Run: TypeAlias = Callable[[Value, int], Value]
"""`run(start, count)` gives exactly `count` elements."""
Runs: TypeAlias = Callable[[Value], Run]
"""Several runs, by number."""
Memories: TypeAlias = Callable[[Value], Pointer]
"""Where each of several runs is kept."""

TASK_ELEMENTS = 4096
"""A task's float32 values then stay in the first cache."""
MOST_PIXELS = 512
"""A batch keeps a few numbers for each pixel on the stack."""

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
        return cls(rows, width, min(width, max(2, TASK_ELEMENTS // channels // 2 * 2), MOST_PIXELS))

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
class Batch:
    """`count` runs of `length` elements, of at most `most`, and arrays of a float32 for each.

    A short run's reduction, square root and division make one long chain of dependent steps. So
    all runs take each step before any takes the next, and the CPU overlaps them.
    """

    count: Value
    most: int
    length: int

    def array(self, f: Function) -> Pointer:
        return f.local(np.float32, round_up(self.most, f.isa.lanes))

    def fold(self, f: Function, operation: str, runs: Runs) -> Pointer:
        results = self.array(f)
        # `map` reads whole vectors, and a subnormal number left on the stack would slow it.
        results[(self.count - 1) // f.isa.lanes * f.isa.lanes] = f.constant(
            1, np.float32, f.isa.lanes
        )
        with f.loop(self.count) as i:
            results[i] = fold(f, operation, self.length, runs(i))
        return results

    def scale(self, f: Function, memory: Memories, factors: Pointer) -> None:
        """Multiply each run by its factor, in place."""
        with f.loop(self.count) as i:
            kept, factor = stored(memory(i)), factors[i]
            store(f, memory(i), self.length, lambda *part: kept(*part) * factor)

    def map(self, f: Function, function: Callable[[Value], Value], numbers: Pointer) -> Pointer:
        results = self.array(f)
        with f.loop(0, self.count, f.isa.lanes) as i:
            results[i] = function((numbers + i).load(f.isa.lanes))
        return results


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


def real_epilogue(formula: Formula, result: View) -> tuple[Epilogue, list[View]]:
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
        for part in lanes_of(run(start, count)):
            total.value = combine(total.value, padded(part, lanes, identity))
    return halved(total.value, combine)


def lanes_of(vector: Value) -> list[Value]:
    """Its parts of `LANES` elements. The last may be shorter."""
    starts = range(0, vector.lanes, LANES)
    return [subvector(vector, start, min(LANES, vector.lanes - start)) for start in starts]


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
