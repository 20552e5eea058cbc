"""What every layer's kernel has in common: how it is called and how it finds its operands."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from axfuse.ir.dialects.device.layers import Layer
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.loops import chunks
from axfuse.runtime.jit.values import Index, Pointer, Value


@dataclass(frozen=True)
class Tensor:
    """One image of a view, inside a kernel."""

    origin: Pointer
    row_stride: Value
    pixel_stride: Value

    def row(self, row: Index) -> "Tensor":
        return Tensor(self.origin + self.row_stride * row, self.row_stride, self.pixel_stride)

    def pixel(self, column: Index) -> Pointer:
        return self.origin + self.pixel_stride * column


class Task:
    """One call of a kernel, which computes one band of rows of one image.

    Tasks of a step don't depend on each other. Each of the step's operands is a record of five
    numbers: which base address it counts from, its offset, and its three strides.
    """

    def __init__(self, f: Function) -> None:
        self._function = f
        self._bases, self._records = f.pointer(np.int64), f.pointer(np.int64)
        self._image, self.band = f.scalar(np.int64), f.scalar(np.int64)
        self._first_block, self._stop_block = f.scalar(np.int64), f.scalar(np.int64)
        self._fields = itertools.count()

    def blocks(self, channels: int, width: int) -> Iterator[tuple[Value, int]]:
        """This task's blocks of output channels, by start and length. Threads may share a band."""
        for first, count in chunks(self._function, channels, width):
            block = first // width
            with self._function.when((block >= self._first_block) & (block < self._stop_block)):
                yield first, count

    def tensor(self) -> Tensor:
        """The next operand."""
        base, offset, image, row, pixel = (self._records[next(self._fields)] for _ in range(5))
        address = self._bases[base] + offset + image * self._image
        return Tensor(self._function.at(address, np.int8), row, pixel)

    def array(self, dtype: DTypeLike) -> Pointer:
        """The next operand, which is a constant or scratch."""
        return self.tensor().origin.view(dtype)


class Kernel(ABC):
    """A frozen dataclass of sizes. Layers whose kernels are equal share their code."""

    @abstractmethod
    def emit(self, f: Function, task: Task) -> None: ...


@dataclass(frozen=True)
class Step:
    """A kernel, the bands that make an image, and operands in the order the kernel takes them."""

    kernel: Kernel
    bands: int
    operands: Sequence[View]
    blocks: int = 1
    """How many blocks a band has, if the kernel asks `Task.blocks` for them."""
    layer: Layer | None = None
    """What the step computes, for profiles."""


def layer(f: Function, kernel: Kernel) -> None:
    """The generator of every kernel."""
    kernel.emit(f, Task(f))


def part(vector: Value, start: int, lanes: int) -> Value:
    """Some lanes of a vector. Those beyond its end hold no particular value."""
    if vector.lanes == 1:
        return vector.splat(lanes)
    if lanes == 1:
        return vector.lane(start)
    if (start, lanes) == (0, vector.lanes):
        return vector
    return vector.shuffle(i % vector.lanes for i in range(start, start + lanes))


def joined(vectors: Sequence[Value]) -> Value:
    """Vectors end to end. No vector may be longer than those before it."""
    if len(vectors) == 1:
        return vectors[0]
    half = (len(vectors) + 1) // 2
    first, second = joined(vectors[:half]), joined(vectors[half:])
    return first.shuffle(range(first.lanes + second.lanes), part(second, 0, first.lanes))
