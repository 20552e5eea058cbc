"""Replaces users' operators in a model by the built-in ones that their `lower` methods give."""

import inspect
from collections.abc import Sequence
from dataclasses import replace

from axfuse.ir.dialects.onnx.opaque import Opaque
from axfuse.ir.dialects.tensor.catalog import TENSOR_OPERATORS
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.operator import is_built_in
from axfuse.passes.misses import wrong_stage
from axfuse.passes.replacement import instantiate
from axfuse.passes.rewrite import Event

_FLOAT_OPERATORS = frozenset((*TENSOR_OPERATORS, Opaque))
_DEEPEST = 32


def lower_own_operators(graph: Graph, log: Sequence[Event] = ()) -> Graph:
    """`log` tells which rule has put an operator there."""
    if all(type(node.operator) in _FLOAT_OPERATORS for node in graph.nodes):
        return graph
    aliases: dict[Value, Value] = {}
    nodes: list[Node] = []

    def add(node: Node, depth: int) -> None:
        node = node.reading(aliases)
        if type(node.operator) in _FLOAT_OPERATORS:
            nodes.append(typed := _typed(node))
            aliases.update(zip(node.outputs, typed.outputs, strict=True))
            return
        part = _lowered(node, depth)
        for inner in part.nodes:
            add(inner, depth + 1)
        aliases.update(zip(node.outputs, (aliases.get(y, y) for y in part.outputs), strict=True))

    for node in graph.nodes:
        try:
            add(node, 0)
        except Exception as error:
            kind = type(node.operator)
            culprit = next((x.rule for x in log if kind in x.adds), "a pass")
            raise CompileError(
                f"{culprit} put {kind.__name__} into the model, but {error}"
            ) from error
    return Graph(graph.inputs, tuple(nodes), tuple(aliases.get(y, y) for y in graph.outputs))


def _lowered(node: Node, depth: int) -> Graph:
    kind = type(node.operator)
    if is_built_in(kind):
        raise ValueError(wrong_stage((kind,)) or f"{kind.__name__} is no operator of a float model")
    if not callable(lower := getattr(node.operator, "lower", None)):
        raise ValueError(
            f"a compiled model cannot hold Python code; give {kind.__name__} a `lower` method "
            "that returns operators of axfuse.ir.ops"
        )
    if depth > _DEEPEST:
        raise ValueError("its `lower` never arrives at built-in operators")
    try:
        replacement = lower(*node.inputs) if inspect.signature(lower).parameters else lower()
        return instantiate(replacement, node.inputs, node.outputs, node.operator.name)
    except Exception as error:
        raise ValueError(f"{kind.__name__}.lower failed: {error}") from error


def _typed(node: Node) -> Node:
    """A user's operator need not infer types, so those behind it may only now be known."""
    if all(value.type.is_static for value in node.outputs):
        return node
    types = zip(node.operator.infer(*(x.type for x in node.inputs)), node.outputs, strict=True)
    return replace(node, outputs=tuple(Value(type, y.name) for type, y in types))
