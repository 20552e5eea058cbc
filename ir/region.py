"""Operators that hold a graph, and the ways to look and write through them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.interpreter import as_result, evaluate
from axfuse.ir.operator import Primitive
from axfuse.ir.types import TensorType


class Region(Primitive):
    """Means what its graph means. The graph may use the very values of the node that holds it."""

    graph: Graph

    def __call__(self, *inputs: Any) -> Any:
        return as_result(evaluate(self.graph, *inputs))

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.graph.result_types(inputs)


def flatten(graph: Graph) -> tuple[Graph, dict[Value, Value]]:
    """The graph with all regions inlined, and what stands for the values that have gone."""
    aliases: dict[Value, Value] = {}

    def connect(targets: tuple[Value, ...], sources: tuple[Value, ...]) -> None:
        pairs = zip(targets, sources, strict=True)
        aliases.update([(a, aliases.get(b, b)) for a, b in pairs if a is not b])

    def inline(nodes: tuple[Node, ...]) -> Iterator[Node]:
        for node in nodes:
            if isinstance(node.operator, Region):
                connect(node.operator.graph.inputs, node.inputs)
                yield from inline(node.operator.graph.nodes)
                connect(node.outputs, node.operator.graph.outputs)
            else:
                yield node.reading(aliases)

    # Regions that read one constant each hold its node.
    nodes = tuple({node.outputs: node for node in inline(graph.nodes)}.values())
    return Graph(graph.inputs, nodes, tuple(aliases.get(y, y) for y in graph.outputs)), aliases


def retyped(graph: Graph, types: Mapping[Value, TensorType]) -> Graph:
    """The graph with other types for some values, in its regions too."""
    values = {value: replace(value, type=type) for value, type in types.items()}

    def exchanged(old: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(values.get(value, value) for value in old)

    def rebuilt(part: Graph) -> Graph:
        nodes = (
            Node(x.operator, exchanged(x.inputs), exchanged(x.outputs))
            for x in map_regions(part, Region, rebuilt).nodes
        )
        return Graph(exchanged(part.inputs), tuple(nodes), exchanged(part.outputs))

    return rebuilt(graph)


def map_regions(graph: Graph, kind: type[Region], function: Callable[[Graph], Graph]) -> Graph:
    """Apply `function` to the graph of each region of this kind, in execution order."""

    def mapped(node: Node) -> Node:
        if not isinstance(region := node.operator, kind):
            return node
        return replace(node, operator=replace(region, graph=function(region.graph)))

    return replace(graph, nodes=tuple(map(mapped, graph.nodes)))
