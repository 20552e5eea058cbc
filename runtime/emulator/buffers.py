"""Symbolic buffers and strided views of them. The planner gives them addresses later."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from axfuse.ir.types import INT8, Array
from axfuse.runtime.jit import Value

Count = TypeVar("Count", int, Value)

CACHE_LINE = 64


@dataclass(frozen=True, eq=False)
class Buffer:
    """Bytes that hold tensors: the caller's array, or a part of the arena."""

    size: int


@dataclass(frozen=True, eq=False)
class Scratch(Buffer):
    """Bytes that a kernel uses within one task."""


@dataclass(frozen=True, eq=False)
class Constant(Buffer):
    data: NDArray[np.int8]


@dataclass(frozen=True)
class View:
    """An NHWC tensor in a buffer. A pixel's channels are always adjacent."""

    buffer: Buffer
    offset: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = (0, 0, 0)
    """The byte strides of the N, H and W axes. `offset` counts bytes too."""
    dtype: np.dtype[Any] = INT8

    @classmethod
    def allocate(cls, shape: tuple[int, ...], dtype: DTypeLike = INT8) -> Self:
        dtype = np.dtype(dtype)
        size, *strides = (math.prod(shape[axis:]) * dtype.itemsize for axis in range(4))
        return cls(Buffer(size), 0, shape, tuple(strides), dtype)

    @classmethod
    def temporary(cls, shape: tuple[int, ...], dtype: DTypeLike = INT8) -> Self:
        """An intermediate tensor. A batch runs one image at a time, so its batch stride is zero."""
        image = cls.allocate((1, *shape[1:]), dtype)
        return replace(image, shape=shape, strides=(0, *image.strides[1:]))

    @property
    def size(self) -> tuple[int, ...]:
        """Height, width and channels."""
        return self.shape[1:]

    def __getitem__(self, index: tuple[slice, ...]) -> Self:
        axes = [range(size)[part] for size, part in zip(self.shape, index, strict=True)]
        pairs = list(zip(axes, (*self.strides, self.dtype.itemsize), strict=True))
        return replace(
            self,
            offset=self.offset + sum(axis.start * stride for axis, stride in pairs),
            shape=tuple(map(len, axes)),
            strides=tuple(axis.step * stride for axis, stride in pairs[:3]),
        )

    def channels(self, start: int, stop: int) -> Self:
        return self[:, :, :, start:stop]

    def as_bytes(self) -> Self:
        """The same memory as int8, for kernels that only move it."""
        shape = (*self.shape[:3], self.shape[3] * self.dtype.itemsize) if self.shape else ()
        return replace(self, shape=shape, dtype=INT8)

    def broadcast(self) -> Self:
        """This view with a stride of zero on each axis of size one."""
        axes = zip(self.shape, self.strides, strict=False)
        return replace(self, strides=tuple(0 if size == 1 else stride for size, stride in axes))


def constant(array: Array) -> View:
    """A read-only operand. Its strides are zero, so as a tensor it broadcasts one pixel."""
    data = aligned(array.nbytes)
    data.view(array.dtype).reshape(array.shape)[...] = array
    return View(Constant(data.size, data))


def scratch(dtype: DTypeLike, count: int) -> View:
    return View(Scratch(np.dtype(dtype).itemsize * count))


def aligned(size: int) -> NDArray[np.int8]:
    """Uninitialized bytes that start on a cache line."""
    memory = np.empty(size + CACHE_LINE, np.int8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]


def ceil_div(size: Count, unit: Count | int) -> Count:
    """Also of a kernel's own values, whose division rounds towards zero."""
    return (size + (unit - 1)) // unit


def round_up(size: Count, unit: int) -> Count:
    return ceil_div(size, unit) * unit


def zero_padded(array: Array, size: int, axis: int = -1) -> Array:
    """`array` with one axis lengthened to `size`."""
    if array.shape[axis] == size:
        return array
    padding = [(0, 0)] * array.ndim
    padding[axis] = (0, size - array.shape[axis])
    return np.pad(array, padding)
