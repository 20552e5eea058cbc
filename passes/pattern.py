"""Patterns of operators, and how they match a graph."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Any, TypeAlias, get_args

from axfuse.ir.graph import Node, Value
from axfuse.ir.operator import Operator

Chain: TypeAlias = tuple[Any, ...]
"""Kinds, producer first. A kind is an operator class, or a union of them. The first may be a list,
with a kind or a chain for each input of the second. `[kind, ...]` means that every input has such
a producer."""


@dataclass(frozen=True)
class Match:
    """The part of a graph that a rule is about to replace."""

    nodes: tuple[Node, ...]
    """In the pattern's order, so the last one gives the results."""

    @property
    def inputs(self) -> tuple[Value, ...]:
        """What the replacement receives: the values read from outside, in the pattern's order.

        A value that several of the nodes read comes once.
        """
        seen = {value for node in self.nodes for value in node.outputs}
        inputs: list[Value] = []
        for node in self.nodes:
            inputs += [value for value in node.inputs if value not in seen]
            seen.update(node.inputs)
        return tuple(inputs)

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.nodes[-1].outputs

    def __str__(self) -> str:
        return " + ".join(dict.fromkeys(node.label for node in self.nodes))


Binding: TypeAlias = list[Node | tuple[Node, ...]]
"""What each kind of a pattern has matched. `[kind, ...]` matches a tuple of nodes."""


def bindings(chain: Chain, root: Node, producers: Mapping[Value, Node]) -> Iterator[Binding]:
    """Every way in which `chain` ends at `root`."""
    *before, kind = chain
    if not isinstance(root.operator, kind):
        return
    if not before:
        yield [root]
    elif isinstance(before[-1], list):
        sources = [producers.get(value) for value in root.inputs]
        for binding in _branches(before[-1], sources, producers):
            yield [*binding, root]
    else:
        for source in dict.fromkeys(filter(None, map(producers.get, root.inputs))):
            for binding in bindings(tuple(before), source, producers):
                yield [*binding, root]


def _branches(
    branches: Sequence[Any], sources: Sequence[Node | None], producers: Mapping[Value, Node]
) -> Iterator[Binding]:
    if branches and branches[-1] is ...:
        nodes = tuple(node for node in sources if node and isinstance(node.operator, branches[0]))
        if nodes and len(nodes) == len(sources):
            yield [nodes]
    elif not branches and not sources:
        yield []
    elif branches and sources and sources[0]:
        for first in bindings(_as_chain(branches[0]), sources[0], producers):
            for rest in _branches(branches[1:], sources[1:], producers):
                yield first + rest


def check_pattern(chain: Chain) -> None:
    if len(chain) > 1 and isinstance(branches := chain[0], list):
        repeated = len(branches) == 2 and branches[1] is ...
        for branch in [(branches[0],)] if repeated else branches:
            check_pattern(_as_chain(branch))
        chain = chain[1:]
    for kind in chain or [None]:
        classes = get_args(kind) if isinstance(kind, UnionType) else (kind,)
        if not all(isinstance(cls, type) and issubclass(cls, Operator) for cls in classes):
            raise TypeError(
                f"a pattern is made of operator classes, not {kind!r}; "
                "write @fusion(Producer, Consumer) or @fusion([Left, Right], Consumer)"
            )


def _as_chain(branch: Any) -> Chain:
    return branch if isinstance(branch, tuple) else (branch,)
