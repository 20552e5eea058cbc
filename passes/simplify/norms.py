"""Finds LayerNorm, RMSNorm and their kin where an exporter has spelled them out."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from axfuse.ir import Graph, Node, Value, ops, substituted

_MEAN, _L2, _RECIPROCAL = map(ops.Onnx, ("ReduceMean", "ReduceL2", "Reciprocal"))


class _Mean(NamedTuple):
    """`factor` times the mean of `x`, plus `epsilon`."""

    x: Value
    axes: tuple[int, ...]
    factor: float = 1.0
    epsilon: float = 0.0


def fuse_norms(graph: Graph) -> Graph:
    return substituted(graph, _Finder(graph).norm)


def reduced_axes(node: Node) -> tuple[int, ...]:
    """Those that a reduction which keeps its axes has shrunk."""
    x, y = node.inputs[0].type, node.output.type
    if not (x.is_static and y.is_static and x.dtype == np.float32 and len(x.dims) == len(y.dims)):
        return ()
    return tuple(axis for axis, size in enumerate(x.dims) if size != y.dims[axis])


@dataclass(frozen=True)
class _Finder:
    graph: Graph

    def norm(self, node: Node) -> Any:
        """`x / root`, where the root is of the mean square of that very `x`."""
        match node:
            case Node(ops.Div(constant=None), (x, divisor)):
                ways = [(x, self.root(divisor))]
            case Node(ops.Mul(constant=None), (a, b)):
                ways = [(a, self.inverse_root(b)), (b, self.inverse_root(a))]
            case _:
                return None
        for x, found in ways:
            if found and found.axes and self.same(found.x, x) and found.factor > 0:
                name, center = node.operator.name, self.uncentered(x, found.axes)
                epsilon = found.epsilon / found.factor
                norm = ops.Normalize(found.axes, epsilon, bool(center), name=name)
                y = Value.apply(norm, center or x)
                gain = ops.Mul(np.array(found.factor**-0.5, np.float32), name=name)
                return y if math.isclose(found.factor, 1) else Value.apply(gain, y)
        return None

    def same(self, a: Value, b: Value) -> bool:
        """Some exporters subtract the mean once for the variance, and once more for the result."""
        first, second = map(self.graph.producers.get, (a, b))
        match first, second:
            case Node(ops.Sub(constant=None), (x, m)), Node(ops.Sub(constant=None), (y, n)):
                return x is y and (m is n or self.mean(m) == self.mean(n) is not None)
        return a is b

    def uncentered(self, x: Value, axes: tuple[int, ...]) -> Value | None:
        match self.graph.producers.get(x):
            case Node(ops.Sub(constant=None), (source, mean)) if self.mean(mean) == _Mean(
                source, axes
            ):
                return source
        return None

    def inverse_root(self, value: Value) -> _Mean | None:
        match self.graph.producers.get(value):
            case Node(ops.Div(constant_first=True) as div, (root,)) if _number(div) == 1:
                return self.root(root)
            case Node(ops.Pow(constant_first=False) as power, (square,)) if _number(power) == -0.5:
                return self.mean_square(square)
            case Node(operator, (root,)) if isinstance(operator, _RECIPROCAL):
                return self.root(root)
        return None

    def root(self, value: Value) -> _Mean | None:
        match node := self.graph.producers.get(value):
            case Node(ops.Sqrt(), (square,)):
                return self.mean_square(square)
            case Node(ops.Pow(constant_first=False) as power, (square,)) if _number(power) == 0.5:
                return self.mean_square(square)
            case Node(ops.Add() | ops.Max() as guard, (root,)) if 0 < _number(guard) < 1e-9:
                # It only keeps 0 from being divided by 0, and does so under the root as well.
                found = self.root(root)
                return found and found._replace(epsilon=found.epsilon + _number(guard) ** 2)
            case Node(operator, (x, *_)) if node and isinstance(operator, _L2):
                axes = reduced_axes(node)
                return _Mean(x, axes, math.prod(x.shape[i] for i in axes))
        return None

    def mean_square(self, value: Value) -> _Mean | None:
        found = self.mean(value)
        match found and self.graph.producers.get(found.x):
            case Node(ops.Pow(constant_first=False) as power, (x,)) if (
                found and _number(power) == 2
            ):
                return found._replace(x=x)
            case Node(ops.Mul(constant=None), (x, y)) if found and x is y:
                return found._replace(x=x)
        return None

    def mean(self, value: Value, depth: int = 8) -> _Mean | None:
        if not (node := self.graph.producers.get(value)) or not node.inputs or not depth:
            return None
        x, operator = node.inputs[0], node.operator
        if isinstance(operator, ops.Add | ops.Mul | ops.Div):
            number = _number(operator)
            if not (number > 0 and (found := self.mean(x, depth - 1))):
                return None
            if isinstance(operator, ops.Add):
                return found._replace(epsilon=found.epsilon + number)
            if isinstance(operator, ops.Div):
                number = math.nan if operator.constant_first else 1 / number
            return found._replace(factor=found.factor * number, epsilon=found.epsilon * number)
        is_global = isinstance(operator, ops.AveragePool) and (
            operator.window == ops.Window((x.shape[2], x.shape[3]))
        )
        is_sum = is_global or isinstance(operator, ops.ReduceSum | _MEAN)
        if not (is_sum and (axes := reduced_axes(node))):
            return None
        return _Mean(x, axes, x.shape[axes[0]] if isinstance(operator, ops.ReduceSum) else 1)


def _number(operator: ops.Binary) -> float:
    """Its constant if that is a single number, and otherwise NaN."""
    constant = operator.constant
    return constant.item() if constant is not None and constant.size == 1 else math.nan
