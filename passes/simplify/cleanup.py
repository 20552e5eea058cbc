"""Removes work whose result is never used, or is computed twice."""

import hashlib
import pickle
from collections import defaultdict
from collections.abc import Hashable

from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.operator import Operator


def remove_dead_code(graph: Graph) -> Graph:
    return graph.between(graph.inputs, graph.outputs)


def merge_duplicates(graph: Graph) -> Graph:
    """Of the nodes that do the same to the same inputs, keep the first."""
    aliases: dict[Value, Value] = {}
    firsts: dict[Hashable, Node] = {}
    rivals: dict[Hashable, dict[bytes, Node]] = defaultdict(dict)
    nodes = []
    for node in graph.nodes:
        node = kept = node.reading(aliases)
        key = type(node.operator), node.inputs
        # Parameters are hashed only once a second node of the kind reads the same inputs.
        if _is_repeatable(node.operator) and (first := firsts.setdefault(key, node)) is not node:
            known = rivals[key]
            if not known:
                known[_digest(first.operator)] = first
            kept = known.setdefault(_digest(node.operator), node)
        if kept is node:
            nodes.append(node)
        else:
            aliases.update(zip(node.outputs, kept.outputs, strict=True))
    return Graph(graph.inputs, tuple(nodes), tuple(aliases.get(y, y) for y in graph.outputs))


def _is_repeatable(operator: Operator) -> bool:
    return not (operator.stateful or getattr(operator, "is_random", False))


def _digest(operator: Operator) -> bytes:
    digest = hashlib.sha256()
    for parameter in operator.parameters().values():
        digest.update(pickle.dumps(parameter))
    return digest.digest()
