"""Graphs in single-assignment form. Nothing here changes after it is built.

A pass builds a new graph that shares values and nodes with the old one. A replacement node can
produce the very values of the node that it replaces, so their readers need no rewiring.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from axfuse.ir.operator import Operator, Primitive, kind_of
from axfuse.ir.printer import to_text
from axfuse.ir.symbolic import Symbolic
from axfuse.ir.traits import Trait
from axfuse.ir.types import UNKNOWN, TensorType


@dataclass(frozen=True, eq=False)
class Value(Symbolic):
    """Values compare by identity. The name is for people, and need not be unique."""

    type: TensorType = UNKNOWN
    name: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        """As an array has it, so that the same code can compute or trace. It must be fixed."""
        return self.type.dims

    @staticmethod
    def apply(operator: Operator, *inputs: Any) -> Any:
        if strays := [type(x).__name__ for x in inputs if not isinstance(x, Value)]:
            raise TypeError(
                f"{kind_of(type(operator))} is called on values and on a {strays[0]}; "
                "give a constant as the operator's field, or write arithmetic as in x * 2"
            )
        source: list[Node] = []
        outputs = tuple(Traced(y, "", source) for y in operator.infer(*(x.type for x in inputs)))
        source.append(Node(operator.snapshot(), inputs, outputs))
        return outputs[0] if len(outputs) == 1 else outputs


@dataclass(frozen=True, eq=False)
class Traced(Value):
    """The result of calling an operator on values. `trace` collects such calls."""

    source: "Sequence[Node]" = field(default=(), repr=False)


@dataclass(frozen=True, eq=False)
class Node:
    operator: Operator
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def label(self) -> str:
        """How messages refer to this node."""
        kind, name = kind_of(type(self.operator)), self.operator.name
        return f"{kind} {name!r}" if name else kind

    @property
    def macs(self) -> int:
        """Its multiply-accumulates, or 0 if a shape is not fixed."""
        is_static = all(value.type.is_static for value in (*self.inputs, *self.outputs))
        if not (is_static and isinstance(self.operator, Primitive)):
            return 0
        return self.operator.macs([value.type for value in self.inputs], self.outputs[0].type)

    def has(self, traits: Trait) -> bool:
        """Whether its operator declares any of these traits."""
        return isinstance(self.operator, Primitive) and bool(self.operator.traits & traits)

    def reading(self, substitutes: Mapping[Value, Value]) -> "Node":
        """This node with some of its inputs exchanged."""
        inputs = tuple(substitutes.get(value, value) for value in self.inputs)
        return self if inputs == self.inputs else replace(self, inputs=inputs)


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Nodes are in execution order."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]

    @cached_property
    def producers(self) -> Mapping[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def readers(self) -> Mapping[Value, Sequence[Node]]:
        """The nodes that read each value, once each. Being a graph output is not a read."""
        readers: dict[Value, list[Node]] = {value: [] for value in (*self.inputs, *self.producers)}
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                readers[value].append(node)
        return readers

    @cached_property
    def last_uses(self) -> tuple[tuple[Value, ...], ...]:
        """For each node, the values that nothing needs once it has run."""
        needed = set(self.outputs)
        dying = []
        for node in reversed(self.nodes):
            touched = dict.fromkeys((*node.inputs, *node.outputs))
            dying.append(tuple(value for value in touched if value not in needed))
            needed.update(touched)
        return tuple(reversed(dying))

    def result_types(self, given: Sequence[TensorType]) -> tuple[TensorType, ...]:
        """The outputs' types, for an operator that holds this graph and gets inputs of `given`."""
        needed = [value.type for value in self.inputs]
        if len(given) != len(needed) or not all(map(TensorType.agrees_with, given, needed)):
            raise ValueError(
                f"it takes {', '.join(map(str, needed))}, not {', '.join(map(str, given))}"
            )
        return tuple(value.type for value in self.outputs)

    def between(self, inputs: Iterable[Value], outputs: Iterable[Value]) -> "Graph":
        """The part that computes `outputs` from `inputs`."""
        inputs, outputs = tuple(inputs), tuple(outputs)
        given = set(inputs)
        needed = set(outputs) - given
        nodes = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                nodes.append(node)
                needed.update(value for value in node.inputs if value not in given)
        return Graph(inputs, tuple(reversed(nodes)), outputs)

    def __repr__(self) -> str:
        return f"<{len(self.nodes)} nodes>"

    def __str__(self) -> str:
        return to_text(self)


class Builder:
    """Collects nodes in order, inferring the type of each result."""

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []

    def input(self, type: TensorType = UNKNOWN, name: str = "") -> Value:
        self.inputs.append(Value(type, name))
        return self.inputs[-1]

    def node(self, operator: Operator, *inputs: Value) -> Node:
        types = operator.infer(*(value.type for value in inputs))
        self.nodes.append(Node(operator, inputs, tuple(map(Value, types))))
        return self.nodes[-1]

    def add(self, operator: Operator, *inputs: Value) -> Value:
        """Append an operator that has one result."""
        return self.node(operator, *inputs).output

    def inline(self, graph: Graph, *inputs: Value) -> tuple[Value, ...]:
        """Append a copy of `graph` that reads `inputs`, and return its outputs."""
        copies = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            outputs = tuple(Value(value.type, value.name) for value in node.outputs)
            self.nodes.append(replace(node.reading(copies), outputs=outputs))
            copies.update(zip(node.outputs, outputs, strict=True))
        return tuple(copies[value] for value in graph.outputs)

    def finish(self, *outputs: Value) -> Graph:
        return Graph(tuple(self.inputs), tuple(self.nodes), outputs)


def trace(inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """The graph of the calls that have made `outputs` from `inputs`."""
    return Graph(tuple(inputs), tuple(_calls(outputs, set(inputs))), tuple(outputs))


def _calls(outputs: Sequence[Value], known: set[Value]) -> list[Node]:
    """The nodes behind `outputs`, back to the `known` values, to which their results are added."""
    nodes, pending = list[Node](), list(reversed(outputs))
    while pending:
        if (value := pending[-1]) in known:
            pending.pop()
        elif not isinstance(value, Traced):
            raise ValueError(f"it reads {value.name or value.type}, which is not one of its inputs")
        elif missing := [x for x in value.source[0].inputs if x not in known]:
            pending += reversed(missing)
        else:
            nodes += value.source
            known.update(value.source[0].outputs)
    return nodes


def substituted(graph: Graph, rewrite: Callable[[Node], Any]) -> Graph:
    """`rewrite` sees each node of `graph`, and may give its result as calls on earlier values.

    What only the replaced nodes needed is left as dead code.
    """
    aliases: dict[Value, Value] = {}
    known, nodes = set(graph.inputs), list[Node]()
    for node in graph.nodes:
        if (result := rewrite(node)) is None:
            nodes.append(node.reading(aliases))
        else:
            nodes += (x.reading(aliases) for x in _calls([result], known))
            aliases[node.output] = aliases.get(result, result)
        known.update(node.outputs)
    if not aliases:
        return graph
    return Graph(graph.inputs, tuple(nodes), tuple(aliases.get(y, y) for y in graph.outputs))
