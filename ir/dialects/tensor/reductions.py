"""Operators that combine the elements along one axis, and treat every such lane alike."""

import numpy as np

from axfuse.ir.operator import Primitive
from axfuse.ir.types import Array, TensorType


class Softmax(Primitive, wire_name="Softmax"):
    axis: int

    def __call__(self, x: Array) -> Array:
        weights = np.exp(x - x.max(self.axis, keepdims=True))
        return np.asarray(weights / weights.sum(self.axis, keepdims=True))

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return (x,)


class ReduceSum(Primitive, wire_name="ReduceSum"):
    """The axis stays, with size 1."""

    axis: int

    def __call__(self, x: Array) -> Array:
        return np.asarray(x.sum(self.axis, keepdims=True))

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        if x.shape is None:
            return (x,)
        return (x.with_shape((*x.shape[: self.axis], 1, *x.shape[self.axis + 1 :])),)


class MatMul(Primitive, wire_name="MatMul"):
    """Multiplies the last axis by a constant (in, out) matrix."""

    weight: Array

    def __call__(self, x: Array) -> Array:
        return np.asarray(x @ self.weight)

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        if x.shape is None:
            return (x,)
        if x.shape[-1] not in (None, len(self.weight)):
            raise ValueError(f"a weight of shape {self.weight.shape} doesn't fit {x}")
        return (TensorType(x.dtype, (*x.shape[:-1], self.weight.shape[1])),)
