"""Says why a pattern has matched nowhere in a graph."""

from operator import itemgetter
from typing import Any, TypeAlias

from axfuse.ir import ops
from axfuse.ir.dialects.onnx.kinds import OnnxKind
from axfuse.ir.dialects.onnx.opaque import opaque_op_type
from axfuse.ir.dialects.onnx.reader import LIFTS
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.operator import is_built_in
from axfuse.passes.pattern import Chain, as_chain, classes_of, input_orders, kinds_in

_Miss: TypeAlias = tuple[int, str]
"""How near the pattern has come, and the first thing that doesn't."""


def nearest_miss(pattern: Chain, graph: Graph) -> str:
    for kind in kinds_in(pattern):
        if kind is not Value and not any(isinstance(x.operator, kind) for x in graph.nodes):
            return f"the graph has no {_name(kind)}{_other_spelling(kind)}"
    roots = (node for node in graph.nodes if isinstance(node.operator, pattern[-1]))
    return max((_miss(pattern, x, graph) for x in roots), key=itemgetter(0))[1] or (
        "its branches start from different values"
    )


def wrong_stage(pattern: Chain) -> str:
    """Why no model's float graph can hold this pattern, if none can."""
    for kind in kinds_in(pattern):
        if all(is_built_in(x) and getattr(x, "registered", False) for x in classes_of(kind)):
            name = classes_of(kind)[0].__name__
            twin = f"ops.{name}" if name in ops.__all__ else "a class, or Onnx(op_type),"
            return (
                f"op.{name} is a pipeline's step, which no model holds; use {twin} of axfuse.ir.ops"
            )
    return ""


def _miss(chain: Chain, node: Node, graph: Graph) -> _Miss:
    """For a chain whose last kind fits `node`."""
    before = chain[:-1]
    if not before:
        return 1, ""
    if not isinstance(before[-1], list):
        ways = [[(before, x)] for x in node.inputs]
    elif before[-1][-1] is ...:
        ways = [[((before[-1][0],), x) for x in node.inputs]]
    else:
        chains = [before[:-1] + as_chain(branch) for branch in before[-1]]
        ways = [
            list(zip(chains, x, strict=True)) for x in input_orders(node) if len(x) == len(chains)
        ]
    tried = [(1, f"{node.label} has {len(node.inputs)} input(s), which is not what it needs")]
    for way in ways:
        parts = [_miss_at(branch, value, node, graph) for branch, value in way]
        tried.append((2 + sum(x[0] for x in parts), next((x[1] for x in parts if x[1]), "")))
    return max(tried, key=itemgetter(0))


def _miss_at(chain: Chain, value: Value, reader: Node, graph: Graph) -> _Miss:
    if chain in ((), (Value,)):
        return 0, ""
    source = graph.producers.get(value)
    if source and isinstance(source.operator, chain[-1]):
        return _miss(chain, source, graph)
    found = f"{opaque_op_type(source)} {source.label}".strip() if source else "an input"
    return bool(source), f"{reader.label} reads {found}, where the pattern has {_name(chain[-1])}"


def _name(kind: Any) -> str:
    return " or ".join(cls.__name__ for cls in classes_of(kind))


def _other_spelling(kind: Any) -> str:
    if not isinstance(kind, OnnxKind) or kind.op_type not in LIFTS:
        return ""
    if kind.op_type in ops.__all__:
        return f"; use ops.{kind.op_type}"
    return "; such nodes are read as the classes of axfuse.ir.ops, which dump_ir shows"
