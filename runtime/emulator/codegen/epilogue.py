"""Generates a layer's epilogue: its `Formula` as vector code, from accumulators to stored codes."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from axfuse.ir.dialects.device.formula import EXP2_COEFFICIENTS, EXP2_LIMIT, Formula, Operand
from axfuse.ir.types import code_range
from axfuse.runtime.emulator.buffers import View, constant, round_up
from axfuse.runtime.emulator.codegen.ranges import fits_int32
from axfuse.runtime.emulator.kernel import Task, Tensor
from axfuse.runtime.jit import (
    ROUNDER,
    Function,
    Index,
    Pointer,
    Value,
    chunks,
    concatenate,
    counted,
    subvector,
)

Reader: TypeAlias = Callable[[Value, Value, int], Value]
"""`read(column, channel, count)` loads at least `count` channels of one of a formula's inputs."""

VECTORS = 8
"""A formula is one long dependency chain, so this many vectors are interleaved to hide latency."""

GROUPS = 16
"""A formula with `exp2` is split into two loops, each over this many groups of `VECTORS`."""


def _exp2(x: Value) -> Value:
    return unclamped_exp2(x.maximum(-EXP2_LIMIT).minimum(EXP2_LIMIT))


def unclamped_exp2(x: Value) -> Value:
    rounded = x + ROUNDER
    rest = x - (rounded - ROUNDER)
    c1, c2, c3 = EXP2_COEFFICIENTS
    fraction = ((rest * c3 + c2) * rest + c1) * rest + 1
    power: Value = fraction.view(np.int32) + (rounded.view(np.int32) << 23)
    return power.view(np.float32)


def sqrt(x: Value) -> Value:
    name = "llvm.sqrt.f32" if x.lanes == 1 else f"llvm.sqrt.v{x.lanes}f32"
    return x.function.intrinsic(name, np.float32, x.lanes, x)


def _clamped(x: Value, dtype: DTypeLike) -> Value:
    lowest, highest = code_range(dtype)
    return x.maximum(lowest).minimum(highest)


def rint(x: Value) -> Value:
    """The nearest int32, which `x` must fit."""
    lanes = max(4, 1 << (x.lanes - 1).bit_length())  # Other widths would call the C library.
    name = f"llvm.lrint.v{lanes}i32.v{lanes}f32"
    return subvector(
        x.function.intrinsic(name, np.int32, lanes, subvector(x, 0, lanes)), 0, x.lanes
    )


def narrowed(whole: Value, dtype: DTypeLike) -> Value:
    # This clamp costs nothing: LLVM narrows with saturating instructions.
    return _clamped(whole, dtype).astype(dtype)


_OPERATIONS: Mapping[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "min": Value.minimum,
    "max": Value.maximum,
    "exp2": _exp2,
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
    ) -> tuple[Self, list[View]]:
        """The epilogue, and the operands that `bind` takes.

        `sums` counts the accumulator inputs, and every value that they take fits `sum_dtype`.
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
        fits = fits_int32(formula, [*[sum_dtype] * sums, *dtypes])
        epilogue = cls(steps, len(table), depths, dtypes, width, channels, result.dtype, fits)
        constants = constant(np.array(table, np.float32))
        return epilogue, [constants, *(x.broadcast() for x in tensors), result]

    def bind(self, f: Function, task: Task) -> "Writer":
        constants, tensors = task.array(np.float32), list(map(task.tensor, self.dtypes))
        return Writer(f, self, constants, tensors, task.tensor(self.dtype))

    @property
    def exp2_step(self) -> int | None:
        """The index of the first `exp2` step, if there is one."""
        return next((i for i, (name, _) in enumerate(self.steps) if name == "exp2"), None)

    def evaluate(
        self, inputs: Sequence[Value], constants: Sequence[Value], power: Value | None = None
    ) -> list[Value]:
        """Every step's value; LLVM drops unused ones. `power` is the result of `exp2_step`."""
        registers = [x.astype(np.float32) for x in inputs]
        for step, (operation, operands) in enumerate(self.steps):
            if power is not None and step == self.exp2_step:
                registers.append(power)
            else:
                values = (registers[x] if x >= 0 else constants[~x] for x in operands)
                registers.append(_OPERATIONS[operation](*values))
        return registers

    def to_codes(self, result: Value) -> Value:
        whole = rint(result if self.fits_int32 else _clamped(result, self.dtype))
        return narrowed(whole, self.dtype)


@dataclass(frozen=True)
class Writer:
    """An epilogue bound to its operands, inside a kernel."""

    f: Function
    epilogue: Epilogue
    constants: Pointer
    tensors: Sequence[Tensor]
    result: Tensor
    width: Value | None = None
    """The pixels that `write` covers, if not a whole row."""

    def columns(self, first: Value, count: Value) -> Self:
        """A writer of part of each row. Its readers' columns count from `first`."""
        *tensors, result = (replace(x, origin=x.pixel(first)) for x in (*self.tensors, self.result))
        return replace(self, tensors=tensors, result=result, width=count)

    def write(self, row: Value, *sums: Reader, first: Index = 0, count: int = 0) -> None:
        """Compute and store a row of the result: all channels, or `count` from `first` on."""
        tensors = zip(self.tensors, self.epilogue.depths, strict=True)
        readers = [*sums, *(_reader(x.row(row), depth) for x, depth in tensors)]
        line = self.result.row(row)
        for start, length in self._runs(count or self.epilogue.channels):
            self._write_run(readers, line, start + first, length)

    def _runs(self, channels: int) -> Iterator[tuple[Value, int]]:
        """Cut channels into runs of four, two or one vectors."""
        pair = 2 * self.f.isa.lanes
        for start, count in chunks(self.f, channels, 2 * pair):
            if pair < count <= pair + self.f.isa.lanes:
                yield from ((start, pair), (start + pair, count - pair))
            else:
                yield start, count

    def _write_run(self, readers: list[Reader], line: Tensor, channel: Value, count: int) -> None:
        f, epilogue = self.f, self.epilogue
        width = epilogue.width if self.width is None else self.width
        lanes = max(f.isa.lanes, 1 << (count - 1).bit_length())
        pixels = min(VECTORS * f.isa.lanes // lanes, 1 << (epilogue.width.bit_length() - 1))
        table = (
            self.constants + channel + k * epilogue.channels for k in range(epilogue.constants)
        )
        constants = [concatenate([subvector(x.load(count), 0, lanes)] * pixels) for x in table]

        def columns(group: Value) -> list[Value]:
            each = [group * pixels + i for i in range(pixels)]
            if isinstance(width, int) and width % pixels == 0:
                return each
            # The last pixel may be written more than once.
            return [each[0], *(column.minimum(width - 1) for column in each[1:])]

        def evaluate(group: Value, power: Value | None = None) -> list[Value]:
            inputs = [
                concatenate(
                    [subvector(read(column, channel, count), 0, lanes) for column in columns(group)]
                )
                for read in readers
            ]
            return epilogue.evaluate(inputs, constants, power)

        def finish(group: Value, power: Value | None = None) -> None:
            codes = epilogue.to_codes(evaluate(group, power)[-1])
            for i, column in enumerate(columns(group)):
                line.pixel(column)[channel] = subvector(codes, i * lanes, count)

        groups, size = (width + pixels - 1) // pixels, pixels * lanes
        if epilogue.exp2_step is None:
            for group in counted(f, groups):
                finish(group)
            return
        # Loop fission: two short dependency chains spill less and pipeline better than one.
        powers = f.local(np.float32, GROUPS * size)
        with f.loop(0, groups, GROUPS) as first:
            length = (groups - first).minimum(GROUPS)
            with f.loop(length) as i:
                powers[i * size] = evaluate(first + i)[len(readers) + epilogue.exp2_step]
            with f.loop(length) as i:
                finish(first + i, (powers + i * size).load(size))


def _reader(line: Tensor, depth: int) -> Reader:
    def read(column: Value, channel: Value, count: int) -> Value:
        pixel = line.pixel(column)
        return pixel.load() if depth == 1 else (pixel + channel).load(count)

    return read


def sums_reader(sums: Pointer, first: Value, channels: int) -> Reader:
    """Reads accumulators laid out as (pixel, channel), for the `channels` from `first` on."""

    def read(column: Value, channel: Value, count: int) -> Value:
        lanes = sums.function.isa.lanes
        return (sums + (channel - first) + column * channels).load(round_up(count, lanes))

    return read
