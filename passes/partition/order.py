"""Questions about a graph's structure, each answered in one walk."""

from collections.abc import Collection, Container, Iterator, Sequence

from networkx.utils import UnionFind

from axfuse.ir.graph import Graph, Node, Value


def producers(graph: Graph, node: Node) -> Iterator[Node]:
    return (graph.producers[value] for value in node.inputs if value in graph.producers)


def readers(graph: Graph, node: Node) -> Iterator[Node]:
    return (reader for value in node.outputs for reader in graph.readers[value])


def downstream(
    graph: Graph, starts: Collection[Node], through: Container[Node] | None = None
) -> set[Node]:
    """`starts`, and the nodes that they reach without leaving `through`."""
    found = set(starts)
    for node in graph.nodes:
        if (through is None or node in through) and not found.isdisjoint(producers(graph, node)):
            found.add(node)
    return found


def upstream(
    graph: Graph, ends: Collection[Node], through: Container[Node] | None = None
) -> set[Node]:
    """`ends`, and the nodes that reach them without leaving `through`."""
    found = set(ends)
    for node in reversed(graph.nodes):
        if (through is None or node in through) and not found.isdisjoint(readers(graph, node)):
            found.add(node)
    return found


def rounds(graph: Graph, device: Container[Node]) -> dict[Node, int]:
    """The earliest round of each node, when the host takes even rounds and the device odd ones.

    No value flows to an earlier round, so rounds make acyclic segments, and the fewest possible.
    """
    number: dict[Node, int] = {}
    for node in graph.nodes:
        earliest = max((number[producer] for producer in producers(graph, node)), default=0)
        number[node] = earliest + (earliest % 2 != (node in device))
    return number


def components(nodes: Sequence[Node], apart: Container[Value] = ()) -> list[list[Node]]:
    """The nodes, in order, grouped by the values that they share, other than those in `apart`."""
    sets: UnionFind[Node | Value] = UnionFind()
    for node in nodes:
        sets.union(node, *(value for value in (*node.inputs, *node.outputs) if value not in apart))
    groups: dict[object, list[Node]] = {}
    for node in nodes:
        groups.setdefault(sets[node], []).append(node)
    return list(groups.values())
