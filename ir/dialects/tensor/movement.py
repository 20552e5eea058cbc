"""Operators that move elements without changing them."""

import math
from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from axfuse.ir.dialects.tensor.base import Shape, TensorOperator
from axfuse.ir.traits import Trait
from axfuse.ir.types import Array, TensorType


class Movement(TensorOperator):
    """Works on any dtype, so running it on element numbers shows where each element goes."""

    traits = Trait.MOVES_DATA | Trait.SELECTS

    @abstractmethod
    def output_shape(self, *inputs: Shape) -> Shape: ...

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        static = all(x.is_static for x in inputs)
        shape = self.output_shape(*(x.dims for x in inputs)) if static else None
        return (TensorType(inputs[0].dtype, shape),)

    def refusal(self, *inputs: Shape) -> str | None:
        return None

    def fits_nchw(self, *inputs: Shape) -> bool:
        return False


class Reshape(Movement, wire_name="Reshape"):
    """One size may be -1, to take what is left."""

    shape: tuple[int, ...]

    def __call__(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def output_shape(self, x: Shape) -> Shape:
        return _blank((math.prod(x),)).reshape(self.shape).shape


class Transpose(Movement, wire_name="Transpose"):
    order: tuple[int, ...]

    def __call__(self, x: Array) -> Array:
        return x.transpose(self.order)

    def output_shape(self, x: Shape) -> Shape:
        return self(_blank(x)).shape


class Slice(Movement, wire_name="Slice"):
    """Takes the positions `range(start, stop, step)` along one axis, counted from its start."""

    axis: int
    start: int
    stop: int
    step: int = 1

    def __call__(self, x: Array) -> Array:
        positions = slice(self.start, None if self.stop < 0 else self.stop, self.step)
        return x[(slice(None),) * self.axis + (positions,)]

    def output_shape(self, x: Shape) -> Shape:
        if not 0 <= self.axis < len(x):
            raise ValueError(f"there is no axis {self.axis} in {x}")
        return self(_blank(x)).shape

    def fits_nchw(self, x: Shape) -> bool:
        return self.axis > 0 and self.step == 1

    def move_channels(self, x: Array) -> Array:
        return self(x[None])[0] if self.axis == 1 else x


class Gather(Movement, wire_name="Gather"):
    axis: int
    indices: NDArray[np.int64]

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.take(x, self.indices, self.axis))

    def output_shape(self, x: Shape) -> Shape:
        return (*x[: self.axis], *self.indices.shape, *x[self.axis + 1 :])


class Concat(Movement, wire_name="Concat"):
    axis: int

    def __call__(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def output_shape(self, *inputs: Shape) -> Shape:
        others = {(x[: self.axis], x[self.axis + 1 :]) for x in inputs}
        if len(others) != 1 or not 0 <= self.axis < len(inputs[0]):
            raise ValueError(f"shapes {inputs} cannot be joined on axis {self.axis}")
        ((before, after),) = others
        return (*before, sum(x[self.axis] for x in inputs), *after)

    def fits_nchw(self, *inputs: Shape) -> bool:
        return self.axis == 1

    def move_channels(self, *inputs: Array) -> Array:
        return np.concatenate(inputs)


def _blank(shape: Shape) -> Array:
    """An array of this shape that takes no memory."""
    return np.broadcast_to(np.False_, shape)
