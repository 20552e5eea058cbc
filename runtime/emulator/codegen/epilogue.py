"""Generates a layer's epilogue: its `Formula` as vector code, from accumulators to stored codes."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from axfuse.ir.dialects.device.formula import Formula, Operand
from axfuse.runtime.emulator.buffers import View, constant, round_up
from axfuse.runtime.emulator.codegen.ranges import fits_int32, range_of
from axfuse.runtime.emulator.kernel import Task, Tensor
from axfuse.runtime.emulator.microkernels.exp2 import exp2
from axfuse.runtime.emulator.microkernels.narrowing import clamped, narrowed
from axfuse.runtime.jit import (
    Function,
    Index,
    Pointer,
    Value,
    chunks,
    concatenate,
    subroutine,
    subvector,
)

Reader: TypeAlias = Callable[[Value, Value, int], Value]
"""`read(column, channel, count)` loads at least `count` channels of one of a formula's inputs."""

VECTORS = 8
"""A formula is one long dependency chain, so this many vectors are interleaved to hide latency."""


def sqrt(x: Value) -> Value:
    name = "llvm.sqrt.f32" if x.lanes == 1 else f"llvm.sqrt.v{x.lanes}f32"
    return x.function.intrinsic(name, np.float32, x.lanes, x)


def rint(x: Value) -> Value:
    """The nearest int32, which `x` must fit."""
    lanes = max(4, 1 << (x.lanes - 1).bit_length())  # Other widths would call the C library.
    name = f"llvm.lrint.v{lanes}i32.v{lanes}f32"
    return subvector(
        x.function.intrinsic(name, np.int32, lanes, subvector(x, 0, lanes)), 0, x.lanes
    )


_OPERATIONS: Mapping[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "min": Value.minimum,
    "max": Value.maximum,
    "sqrt": sqrt,
}


@dataclass(frozen=True)
class Epilogue:
    """A formula whose constants are passed at run time. Operand `~k` stands for constant `k`.

    The formula's last inputs are tensors in memory, with the channel counts in `depths` and the
    dtypes in `dtypes`.
    """

    steps: tuple[tuple[str, tuple[int, ...]], ...]
    constants: int
    depths: tuple[int, ...]
    dtypes: tuple[np.dtype[Any], ...]
    width: int
    channels: int
    dtype: np.dtype[Any]
    fits_int32: bool

    @classmethod
    def of(
        cls,
        formula: Formula,
        tensors: Sequence[View],
        result: View,
        sums: int = 1,
        sum_dtype: DTypeLike = np.int32,
        largest_sum: int | None = None,
    ) -> tuple[Self, list[View]]:
        """The epilogue, and the operands that `bind` takes.

        `sums` counts the accumulator inputs, and every value that they take fits `sum_dtype`.
        A tighter bound on their magnitude can save a clamp.
        """
        _, width, channels = result.size
        table = []

        def numbered(operand: Operand) -> int:
            if isinstance(operand, int):
                return operand
            table.append(np.broadcast_to(operand, channels))
            return -len(table)

        steps = tuple((s.operation, tuple(map(numbered, s.operands))) for s in formula.steps)
        depths = tuple(x.size[2] for x in tensors)
        dtypes = tuple(x.dtype for x in tensors)
        sum_range = (-largest_sum, largest_sum) if largest_sum else range_of(sum_dtype)
        fits = fits_int32(formula, [*[sum_range] * sums, *map(range_of, dtypes)])
        epilogue = cls(steps, len(table), depths, dtypes, width, channels, result.dtype, fits)
        constants = constant(np.array(table, np.float32))
        return epilogue, [constants, *(x.broadcast() for x in tensors), result]

    def bind(self, f: Function, task: Task) -> "Writer":
        constants, tensors = task.array(np.float32), list(map(task.tensor, self.dtypes))
        return Writer(
            f, self, constants, tensors, task.tensor(self.dtype), task.columns(self.width)
        )

    def evaluate(self, inputs: Sequence[Value], constants: Sequence[Value]) -> Value:
        # A result that is known to fit has no NaN on its way.
        operations = dict(_OPERATIONS)
        operations["exp2"] = partial(exp2, is_number=self.fits_int32)
        registers = [x.astype(np.float32) for x in inputs]
        for operation, operands in self.steps:
            values = (registers[x] if x >= 0 else constants[~x] for x in operands)
            registers.append(operations[operation](*values))
        return registers[-1]

    def to_codes(self, result: Value) -> Value:
        whole = rint(result if self.fits_int32 else clamped(result, self.dtype))
        return narrowed(whole, self.dtype)


@dataclass(frozen=True)
class Writer:
    """An epilogue bound to its operands, inside a kernel."""

    f: Function
    epilogue: Epilogue
    constants: Pointer
    tensors: Sequence[Tensor]
    result: Tensor
    span: tuple[Value, Value]
    """The columns that `write_sums` must cover."""
    width: Value | None = None
    """The pixels that `write` covers, if not a whole row."""

    def columns(self, first: Value, count: Value) -> Self:
        """A writer of part of each row. Its readers' columns count from `first`."""
        *tensors, result = (x._replace(origin=x.pixel(first)) for x in (*self.tensors, self.result))
        return replace(self, tensors=tensors, result=result, width=count)

    def write(self, row: Value, *sums: Reader, first: Index = 0, count: int = 0) -> None:
        """Compute and store a row of the result: all channels, or `count` from `first` on."""
        f, epilogue = self.f, self.epilogue
        width = epilogue.width if self.width is None else self.width
        for start, length in _runs(f, count or epilogue.channels):
            channel = start + first
            readers = [partial(_at_channel, read, channel) for read in sums]
            run = self._run(row, channel)
            _write_run(f, epilogue, length, readers, run, (0, width), self.width is None)

    def write_sums(self, row: Value, sums: "Sums", first: Value, count: int) -> None:
        """Like `write`, with code that layers share."""
        f, epilogue = self.f, self.epilogue
        width, depths = min(epilogue.width, VECTORS), tuple(min(x, 2) for x in epilogue.depths)
        any_size = replace(epilogue, width=_power_below(width), channels=0, depths=depths)
        for start, length in _runs(f, count):
            run = self._run(row, first + start)
            _write_sums(f, any_size, length, sums.skipping(start), run, self.span)

    def _run(self, row: Value, channel: Value) -> "_Run":
        def line(x: Tensor, depth: int = 0) -> Line:
            origin = x.row(row).origin + (0 if depth == 1 else channel)
            return Line(origin, x.pixel_stride // origin.dtype.itemsize)

        constants = Line(self.constants + channel, self.f.index(self.epilogue.channels))
        tensors = tuple(map(line, self.tensors, self.epilogue.depths))
        return _Run(constants, tensors, line(self.result))


class Line(NamedTuple):
    origin: Pointer
    pitch: Value

    def at(self, position: Index) -> Pointer:
        return self.origin + self.pitch * position


class Sums(Protocol):
    """A named tuple that a subroutine can take, and that gives the sums of a row."""

    def skipping(self, channels: Value) -> Self: ...

    def read(self, f: Function, column: Value, count: int) -> Value: ...


class SumsWriter(Protocol):
    def write_sums(self, row: Value, sums: Sums, first: Value, count: int) -> None: ...


class StoredSums(NamedTuple):
    line: Line

    @classmethod
    def at(cls, sums: Pointer, channels: int) -> Self:
        """Laid out as (pixel, channel), in whole vectors."""
        return cls(Line(sums, sums.function.index(channels)))

    def skipping(self, channels: Value) -> "StoredSums":
        return StoredSums(Line(self.line.origin + channels, self.line.pitch))

    def read(self, f: Function, column: Value, count: int) -> Value:
        return self.line.at(column).load(round_up(count, f.isa.lanes))


class _Run(NamedTuple):
    """The operands of some adjacent channels of one row."""

    constants: Line
    tensors: tuple[Line, ...]
    result: Line


def _runs(f: Function, channels: int) -> Iterator[tuple[Value, int]]:
    """Cut channels into runs of four, two or one vectors."""
    pair = 2 * f.isa.lanes
    for start, count in chunks(f, channels, 2 * pair):
        if pair < count <= pair + f.isa.lanes:
            yield from ((start, pair), (start + pair, count - pair))
        else:
            yield start, count


def _power_below(size: int) -> int:
    return 1 << size.bit_length() - 1


def _at_channel(read: Reader, channel: Value, column: Value, count: int) -> Value:
    return read(column, channel, count)


@subroutine
def _write_sums(
    f: Function, epilogue: Epilogue, count: int, sums: Sums, run: _Run, span: tuple[Value, Value]
) -> None:
    _write_run(f, epilogue, count, [partial(sums.read, f)], run, span, True)


def _write_run(
    f: Function,
    epilogue: Epilogue,
    count: int,
    readers: Sequence[Callable[[Value, int], Value]],
    run: _Run,
    span: tuple[Index, Index],
    fills_group: bool,
) -> None:
    """Works on groups of pixels. Those of the last group may be written more than once."""
    lanes = max(f.isa.lanes, 1 << (count - 1).bit_length())
    pixels = min(VECTORS * f.isa.lanes // lanes, _power_below(epilogue.width))

    def joined(vectors: Iterable[Value]) -> Value:
        return concatenate([subvector(x, 0, lanes) for x in vectors])

    table = (run.constants.at(k).load(count) for k in range(epilogue.constants))
    constants = [joined([x] * pixels) for x in table]
    stop = f.index(span[1])
    last_group = (stop - pixels).maximum(0)
    with f.loop(span[0], stop, pixels) as first:
        if fills_group:
            start = first.minimum(last_group)
            columns = [start + i for i in range(pixels)]
        else:
            columns = [first, *((first + i).minimum(stop - 1) for i in range(1, pixels))]
        inputs = [joined(read(column, count) for column in columns) for read in readers]
        for line, depth in zip(run.tensors, epilogue.depths, strict=True):
            inputs.append(joined(line.at(x).load(1 if depth == 1 else count) for x in columns))
        codes = epilogue.to_codes(epilogue.evaluate(inputs, constants))
        for i, column in enumerate(columns):
            run.result.at(column).store(subvector(codes, i * lanes, count))
