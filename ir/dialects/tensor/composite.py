"""Operators that the device runs in one layer, and that mean a few simpler ones."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from axfuse.ir.dialects.tensor.base import Shape, TensorOperator
from axfuse.ir.dialects.tensor.movement import Transpose
from axfuse.ir.dialects.tensor.pointwise import Sqrt
from axfuse.ir.dialects.tensor.reductions import BatchMatMul, ReduceSum, Softmax
from axfuse.ir.graph import Graph, Node, Value, trace
from axfuse.ir.traits import Trait
from axfuse.ir.types import Array, TensorType


class Composite(TensorOperator):
    @abstractmethod
    def lower(self, *inputs: Any) -> Any:
        """Its meaning in other operators, on arrays or on values."""

    def __call__(self, *inputs: Array) -> Any:
        return self.lower(*inputs)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        result = self.lower(*map(Value, inputs)).type
        return (TensorType(result.dtype, result.shape),)

    def refusal(self, *inputs: Shape) -> str | None:
        return None

    def fits_nchw(self, *inputs: Shape) -> bool:
        return False


def expanded(graph: Graph) -> Graph:
    """The graph with no composite operators. Every value of `graph` is still in it."""
    if not any(isinstance(node.operator, Composite) for node in graph.nodes):
        return graph
    nodes: list[Node] = []
    for node in graph.nodes:
        if not isinstance(operator := node.operator, Composite):
            nodes.append(node)
            continue
        *first, last = expanded(trace(node.inputs, [operator.lower(*node.inputs)])).nodes
        for part in (*first, replace(last, outputs=node.outputs)):
            nodes.append(replace(part, operator=replace(part.operator, name=operator.name)))
    return replace(graph, nodes=tuple(nodes))


class Normalize(Composite):
    """`(x - mean) / sqrt(variance + epsilon)` over `axes`: every kind of norm, less its gain.

    Unless it is `centered`, the mean is taken to be 0, as in RMSNorm.
    """

    axes: tuple[int, ...]
    epsilon: float = 1e-5
    centered: bool = True

    traits = Trait.NORMALIZES

    def lower(self, x: Any) -> Any:
        def mean(y: Any) -> Any:
            total = reduce(lambda part, axis: ReduceSum(axis)(part), self.axes[::-1], y)
            return total / math.prod(x.shape[axis] for axis in self.axes)

        x = x - mean(x) if self.centered else x
        return x / Sqrt()(mean(x * x) + self.epsilon)


class MaskedSoftmax(Composite):
    """The softmax of `x + bias + mask`. Either may hold -inf, which no range of integers could."""

    axis: int
    bias: Array | None = None

    traits = Trait.REDUCES

    def lower(self, x: Any, *mask: Any) -> Any:
        return Softmax(self.axis)(sum(mask, x if self.bias is None else x + self.bias))


class Attention(Composite):
    """`softmax(factor * query @ key.T + bias + mask) @ value`, over the last two axes."""

    factor: float = 1.0
    bias: Array | None = None

    def macs(self, inputs: Sequence[TensorType], result: TensorType) -> int:
        (keys, depth), width = inputs[1].dims[-2:], result.dims[-1]
        return result.size // width * keys * (depth + width)

    def lower(self, query: Any, key: Any, value: Any, *mask: Any) -> Any:
        scores = BatchMatMul()(query * self.factor, swap_last(key))
        return BatchMatMul()(MaskedSoftmax(len(scores.shape) - 1, self.bias)(scores, *mask), value)


def swap_last(x: Any) -> Any:
    *batch, rows, columns = range(len(x.shape))
    return Transpose((*batch, columns, rows))(x)
