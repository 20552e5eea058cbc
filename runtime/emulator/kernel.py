"""The interface between the planner and the kernels: calling convention and registration."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from axfuse.ir import graph
from axfuse.ir.dialects.device.layers import Layer
from axfuse.ir.operator import Operator
from axfuse.runtime.emulator.buffers import Buffer, View, ceil_div
from axfuse.runtime.jit import Function, Index, Isa, Pointer, Value, chunks


class Tensor(NamedTuple):
    """One image of a view, inside a kernel. Strides count bytes, and pointers count elements."""

    origin: Pointer
    row_stride: Value
    pixel_stride: Value

    def row(self, row: Index) -> "Tensor":
        return Tensor(self._at(self.row_stride * row), self.row_stride, self.pixel_stride)

    def pixel(self, column: Index) -> Pointer:
        return self._at(self.pixel_stride * column)

    def _at(self, offset: Value) -> Pointer:
        return (self.origin.view(np.int8) + offset).view(self.origin.dtype)


class Task:
    """One call of a kernel, which computes one band of rows of one image.

    The tasks of a launch are independent. A kernel takes its operands in order. Each is three
    numbers: its address in this image, and the strides of its rows and its pixels.
    """

    def __init__(self, f: Function) -> None:
        self._function = f
        self._operands, self._number = f.pointer(np.int64), f.scalar(np.int64)
        self._first_block, self._stop_block = f.scalar(np.int64), f.scalar(np.int64)
        self._span = f.pointer(np.int64)
        self._starts = itertools.count(0, 3)

    @property
    def band(self) -> Value:
        """The task's number or, if each band is one row, that row."""
        return self._span[0] + self._number

    def rows(self, most: int, height: int) -> tuple[Value, Value]:
        """The first row of the task's band, and how many it has. Bands start where a span does."""
        top = self._span[0] + self._number * most
        return top, (self._span[1].minimum(height) - top).minimum(most)

    def columns(self, width: int, unit: int = 1) -> tuple[Value, Value]:
        """The first unit of a row that the task must compute, and the one to stop at."""
        return self._span[2] // unit, ceil_div(width - self._span[3], unit)

    def blocks(self, channels: int, width: int) -> Iterator[tuple[Value, int]]:
        """This task's blocks of output channels, by start and length. Threads may share a band."""
        for first, count in chunks(self._function, channels, width):
            block = first // width
            with self._function.when((block >= self._first_block) & (block < self._stop_block)):
                yield first, count

    def tensor(self, dtype: DTypeLike = np.int8) -> Tensor:
        """The next operand."""
        start = next(self._starts)
        address, row, pixel = (self._operands[start + i] for i in range(3))
        return Tensor(self._function.at(address, dtype), row, pixel)

    def array(self, dtype: DTypeLike) -> Pointer:
        """The next operand, where the kernel needs no strides."""
        return self._function.at(self._operands[next(self._starts)], dtype)


class Kernel(ABC):
    """A frozen dataclass of compile-time parameters. Equal kernels share their code."""

    @abstractmethod
    def emit(self, f: Function, task: Task) -> None: ...


@dataclass(frozen=True)
class Launch:
    """A kernel with its operands, in the order that it takes them, and its grid of tasks."""

    kernel: Kernel
    bands: int
    """The bands of rows in one image of the result."""
    operands: Sequence[View]
    blocks: int = 1
    """The blocks of output channels in a band, if the kernel loops over `Task.blocks`."""
    products: int = 0
    """The multiplications for each element of the result, by the layer's definition."""
    speedup: float = 1
    """An estimate of how many times as fast it is as making all those multiplications."""
    rows: int = 0
    """The rows of the result in each band, if a band can be computed without the others."""
    span: View | None = None
    """Four int64, read as the launch starts: the first row to compute, the row to stop at, and how
    many columns on the left and on the right it may leave out, or fill with anything."""
    result: graph.Value | None = None
    """The value of the program that it computes. The planner sets it."""


EVERY_ROW = np.array([0, 2**62, 0, 0], np.int64)
"""The span of a launch that has none."""


def spans(count: int) -> tuple[Buffer, list[View]]:
    """A buffer that holds so many of `Launch.span`, and a view of each."""
    table = Buffer(EVERY_ROW.nbytes * count)
    return table, [View(table, EVERY_ROW.nbytes * i) for i in range(count)]


def generate(f: Function, kernel: Kernel) -> None:
    """The JIT generator of every kernel."""
    kernel.emit(f, Task(f))


@singledispatch
def lower_layer(layer: Layer, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    """The launches that compute a layer. Each module in `kernels/` registers one layer class."""
    raise NotImplementedError(f"{type(layer).__name__} has no native kernel")


def has_kernel(layer: Operator) -> bool:
    """Only the exact class counts, since a subclass may compute something else."""
    return type(layer) in lower_layer.registry


@singledispatch
def sliced_channels(layer: Operator) -> range | None:
    """Register this for a layer whose result is a view of these channels of its input."""
    return None


@singledispatch
def concatenates(layer: Operator) -> bool:
    """Register this for a layer whose inputs can be computed in place, side by side."""
    return False


@singledispatch
def constant_result(layer: Operator) -> View | None:
    """Register this for a layer whose result is known at load time, and can be read in place."""
    return None


def moves_channels(layer: Operator) -> bool:
    return concatenates(layer) or sliced_channels(layer) is not None
