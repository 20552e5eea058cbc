"""Hands a model to onnx-graphsurgeon as a graph that is safe to edit."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import networkx as nx
import onnx_graphsurgeon as gs
from onnx import ModelProto, helper

from axfuse.ir.dialects.onnx import protos
from axfuse.ir.dialects.onnx.opaque import RANDOM


class SafeGraph(gs.Graph):  # type: ignore[misc]
    """Mends the methods that users' passes call."""

    nodes: list[gs.Node]

    def toposort(self, *_: Any, **__: Any) -> Self:
        """The original recurses, and overflows the stack on a long chain."""
        self.nodes = sorted_nodes(self.nodes)
        for inner in self.subgraphs(recursive=True):
            inner.nodes = sorted_nodes(inner.nodes)
        return self

    def fold_constants(
        self, *args: Any, should_exclude_node: Callable[[Any], bool] | None = None, **options: Any
    ) -> Any:
        """The original freezes random numbers, and carries on after an error."""

        def is_kept(node: gs.Node) -> bool:
            return node.op.startswith(RANDOM) or bool(
                should_exclude_node and should_exclude_node(node)
            )

        options.setdefault("error_ok", False)
        return super().fold_constants(*args, should_exclude_node=is_kept, **options)

    def copy(self, *args: Any, **options: Any) -> Any:
        """The original shares its weights with the copy."""
        twin = super().copy(*args, **options)
        for tensor in twin.tensors().values():
            if isinstance(tensor, gs.Constant):
                tensor.values = tensor.values.copy()
        twin.__class__ = SafeGraph
        return twin


def to_surgeon(model: ModelProto) -> gs.Graph:
    """The graph may change `model`, so give it a copy."""
    graph = gs.import_onnx(model)
    graph.__class__ = SafeGraph
    graph.import_domains = [helper.make_opsetid(*x) for x in protos.opsets_of(model).items()]
    graph.toposort()
    # A pass that counts a tensor's readers would not see that the caller needs it too.
    for tensor in graph.outputs:
        if tensor.outputs:
            gs.Node("Identity", f"{tensor.name} is an output", inputs=[tensor])
    return graph


def reads(node: gs.Node) -> Iterator[gs.Tensor]:
    """Its inputs, and all that its subgraphs read."""
    yield from (tensor for tensor in node.inputs if tensor.name or isinstance(tensor, gs.Constant))
    for inner in node.subgraphs():
        own = {id(x) for x in (*inner.inputs, *(y for n in inner.nodes for y in n.outputs))}
        used = (*(x for n in inner.nodes for x in reads(n)), *inner.outputs)
        yield from (x for x in used if id(x) not in own)


def sorted_nodes(nodes: list[gs.Node]) -> list[gs.Node]:
    """Nodes that are in execution order already keep their places."""
    made = {id(y): index for index, node in enumerate(nodes) for y in node.outputs}
    order: nx.DiGraph[int] = nx.DiGraph()
    order.add_nodes_from(range(len(nodes)))
    order.add_edges_from(
        (made[id(x)], i) for i, n in enumerate(nodes) for x in reads(n) if id(x) in made
    )
    if not nx.is_directed_acyclic_graph(order):
        culprit = nodes[nx.find_cycle(order)[0][0]]
        raise ValueError(f"the graph has a cycle through {label(culprit)}")
    return [nodes[index] for index in nx.lexicographical_topological_sort(order)]


def label(node: gs.Node) -> str:
    return f"the {node.op} node {node.name or ', '.join(y.name for y in node.outputs)!r}"
