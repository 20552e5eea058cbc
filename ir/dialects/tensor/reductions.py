"""Operators that combine the elements along one axis, and treat every such vector alike."""

from collections.abc import Sequence

import numpy as np

from axfuse.ir.dialects.tensor.base import Floats, TensorOperator
from axfuse.ir.traits import Trait
from axfuse.ir.types import Array, TensorType


class Softmax(TensorOperator, wire_name="Softmax"):
    axis: int

    traits = Trait.REDUCES

    def __call__(self, x: Array) -> Array:
        weights = np.exp(x - x.max(self.axis, keepdims=True))
        return np.asarray(weights / weights.sum(self.axis, keepdims=True))

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return (x,)


class ReduceSum(TensorOperator, wire_name="ReduceSum"):
    """The axis stays, with size 1."""

    axis: int

    traits = Trait.REDUCES

    def __call__(self, x: Array) -> Array:
        return np.asarray(x.sum(self.axis, keepdims=True))

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        if x.shape is None:
            return (x,)
        return (x.with_shape((*x.shape[: self.axis], 1, *x.shape[self.axis + 1 :])),)


class MatMul(TensorOperator, wire_name="MatMul"):
    """Multiplies the last axis by a constant (in, out) matrix."""

    weight: Floats

    traits = Trait.HAS_WEIGHTS

    def macs(self, inputs: Sequence[TensorType], result: TensorType) -> int:
        return result.size * len(self.weight)

    def __call__(self, x: Array) -> Array:
        return np.asarray(x @ self.weight)

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        if x.shape is None:
            return (x,)
        if x.shape[-1] not in (None, len(self.weight)):
            raise ValueError(f"a weight of shape {self.weight.shape} doesn't fit {x}")
        return (TensorType(x.dtype, (*x.shape[:-1], self.weight.shape[1])),)
