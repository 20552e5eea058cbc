"""What a float graph's structure alone says of each value's range."""

from itertools import product
from math import inf

import numpy as np

from axfuse.ir.dialects.tensor.pointwise import Constant, Mul, Pointwise, Pow
from axfuse.ir.dialects.tensor.reductions import ReduceMax, ReduceSum
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.traits import Trait

_FAR = 1e18


def lower_bounds(graph: Graph) -> dict[Value, float]:
    bounds = dict.fromkeys(graph.readers, (-_FAR, _FAR))
    for node in graph.nodes:
        if node.outputs[0].type.dtype == np.float32:
            low, high = np.clip(_follow(node, [bounds[x] for x in node.inputs]), -_FAR, _FAR)
            bounds[node.outputs[0]] = (low, high) if low <= high else (-_FAR, _FAR)
    return {value: low for value, (low, _) in bounds.items()}


def _follow(node: Node, inputs: list[tuple[float, float]]) -> tuple[float, float]:
    operator = node.operator
    if isinstance(operator, Constant):
        return operator.value.min(initial=inf), operator.value.max(initial=-inf)
    if isinstance(operator, Mul) and len(node.inputs) == 2 and len(set(node.inputs)) == 1:
        return 0, inf
    if node.has(Trait.SELECTS | Trait.AVERAGES) or isinstance(operator, ReduceMax):
        return min(low for low, _ in inputs), max(high for _, high in inputs)
    if isinstance(operator, ReduceSum):
        return inputs[0][0] * node.inputs[0].shape[operator.axis], inf
    is_scaling = (
        node.has(Trait.POINTWISE)
        and getattr(operator, "constant", None) is not None
        and not node.has(Trait.STRETCHES)
    )
    if (
        node.has(Trait.MONOTONIC)
        or is_scaling
        or (isinstance(operator, Pow) and not operator.constant_first)
    ):
        # The extremes lie at the inputs' ends, or at 0.
        corners = product(*((low, min(max(low, 0), high), high) for low, high in inputs))
        with np.errstate(all="ignore"):
            results = np.array([operator(*np.array(x, np.float32)[:, None]) for x in corners])
        return np.fmin.reduce(results, axis=None), np.fmax.reduce(results, axis=None)
    return operator.bounds if isinstance(operator, Pointwise) else (-inf, inf)
