"""Operators that combine the elements along one axis: reductions and matrix products."""

from collections.abc import Sequence

import numpy as np

from axfuse.ir.dialects.tensor.base import Floats, Shape, TensorOperator
from axfuse.ir.traits import Trait
from axfuse.ir.types import Array, TensorType


class Reduction(TensorOperator):
    axis: int

    traits = Trait.REDUCES

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        """The axis stays, with size 1."""
        if x.shape is None:
            return (x,)
        axis = self.axis % len(x.shape)
        return (x.with_shape((*x.shape[:axis], 1, *x.shape[axis + 1 :])),)

    def refusal(self, x: Shape) -> str | None:
        return None

    def fits_nchw(self, x: Shape) -> bool:
        return False


class Softmax(Reduction, wire_name="Softmax"):
    def __call__(self, x: Array) -> Array:
        weights = np.exp(x - x.max(self.axis, keepdims=True))
        return np.asarray(weights / weights.sum(self.axis, keepdims=True))

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return (x,)


class ReduceSum(Reduction, wire_name="ReduceSum"):
    def __call__(self, x: Array) -> Array:
        return np.asarray(x.sum(self.axis, keepdims=True))


class ReduceMax(Reduction):
    def __call__(self, x: Array) -> Array:
        return np.asarray(x.max(self.axis, keepdims=True))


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


class BatchMatMul(TensorOperator):
    """The product of two tensors' last two axes. The axes before them broadcast."""

    def macs(self, inputs: Sequence[TensorType], result: TensorType) -> int:
        return result.size * inputs[0].dims[-1]

    def __call__(self, a: Array, b: Array) -> Array:
        return np.asarray(a @ b)

    def infer(self, a: TensorType, b: TensorType) -> tuple[TensorType, ...]:
        if min(len(a.dims), len(b.dims)) < 2 or a.dims[-1] != b.dims[-2]:
            raise ValueError(f"{a} and {b} cannot be multiplied")
        batch = np.broadcast_shapes(a.dims[:-2], b.dims[:-2])
        return (TensorType(a.dtype, (*batch, a.dims[-2], b.dims[-1])),)

    def refusal(self, a: Shape, b: Shape) -> str | None:
        return None

    def fits_nchw(self, a: Shape, b: Shape) -> bool:
        return False
