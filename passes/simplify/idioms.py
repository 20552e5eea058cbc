"""Bypasses the needless nodes that exporters write, each of which would split a device region."""

from dataclasses import replace

import numpy as np

from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.ops import Add, Constant, Div, Mul, Onnx, Softplus, Sub

_EXPAND, _GREATER, _WHERE = map(Onnx, ("Expand", "Greater", "Where"))
# From here on, softplus(x) is x in float32.
_SOFTPLUS_IS_LINEAR = 15


def skip_expansions(graph: Graph) -> Graph:
    """Arithmetic broadcasts by itself, so `x * gate.expand_as(x)` can read the gate."""
    sources = {
        node.output: node.inputs[0]
        for node in graph.nodes
        if isinstance(node.operator, _EXPAND) and node.inputs[0].type.is_static
    }

    def direct(node: Node) -> Node:
        if not isinstance(node.operator, Add | Sub | Mul | Div) or not node.output.type.is_static:
            return node
        shape = node.output.type.shape
        has_full_operand = any(x not in sources and x.type.shape == shape for x in node.inputs)
        return node.reading(sources) if has_full_operand else node

    return replace(graph, nodes=tuple(map(direct, graph.nodes)))


def skip_softplus_guards(graph: Graph) -> Graph:
    """PyTorch writes `where(x * b > 20, x, softplus(x * b) / b)`, whose two sides agree there."""
    guarded = {node.output: node.inputs[2] for node in graph.nodes if _is_guard(graph, node)}
    nodes = tuple(node.reading(guarded) for node in graph.nodes)
    return Graph(graph.inputs, nodes, tuple(guarded.get(y, y) for y in graph.outputs))


def _is_guard(graph: Graph, where: Node) -> bool:
    if not isinstance(where.operator, _WHERE) or len(where.inputs) != 3:
        return False
    condition, x, result = where.inputs
    soft, divisor = _unscaled(graph, result, Div)
    test, softplus = graph.producers.get(condition), graph.producers.get(soft)
    if not (test and isinstance(test.operator, _GREATER)):
        return False
    limit = graph.producers.get(test.inputs[-1])
    match softplus, limit:
        case Node(Softplus(), (scaled,)), Node(Constant(value=threshold)):
            return (
                test.inputs[0] is scaled
                and (x, divisor) in ((scaled, 1), _unscaled(graph, scaled, Mul))
                and bool(threshold.size == 1 and threshold >= _SOFTPLUS_IS_LINEAR)
                and where.output.type.shape == result.type.shape
            )
    return False


def _unscaled(graph: Graph, value: Value, kind: type[Mul | Div]) -> tuple[Value, float]:
    """What was multiplied or divided by a number to give `value`, and that number."""
    match graph.producers.get(value):
        case Node(Mul() | Div() as op, (source,)) if isinstance(op, kind) and not op.constant_first:
            if isinstance(op.constant, np.ndarray) and op.constant.size == 1:
                return source, op.constant.item()
    return value, 1
