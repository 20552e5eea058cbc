"""Patterns of operators, and how they match a graph."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import UnionType
from typing import Any, TypeAlias, get_args

from axfuse.ir.dialects.onnx.kinds import OnnxKind
from axfuse.ir.dialects.tensor.pointwise import Constant
from axfuse.ir.graph import Node, Value
from axfuse.ir.operator import Operator
from axfuse.ir.traits import Trait
from axfuse.ir.types import Array

Chain: TypeAlias = tuple[Any, ...]
"""Kinds, producer first. A kind is an operator class, or a union of them; `Value`, as the first,
is any value. A list has a kind or a chain for each input of the kind after it, and these branches
all start from what stands before it. `[kind, ...]` means that every input has such a producer."""

Producers: TypeAlias = Mapping[Value, Node]


@dataclass(frozen=True)
class Match:
    """The part of a graph that a rule is about to replace."""

    nodes: tuple[Node, ...]
    """In the pattern's order, so the last one gives the results."""
    _producers: Producers = field(default_factory=dict, compare=False, repr=False)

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

    def constant(self, value: Value) -> Array | None:
        """A copy of its content, if that is known ahead."""
        source = self._producers.get(value)
        is_known = source and isinstance(source.operator, Constant)
        return source.operator().copy() if source and is_known else None

    def __str__(self) -> str:
        return " + ".join(dict.fromkeys(node.label for node in self.nodes))


Binding: TypeAlias = list[Node | Value | tuple[Node, ...]]
"""What each kind of a pattern has matched. `[kind, ...]` matches a tuple of nodes."""


def bindings(chain: Chain, root: Node, producers: Producers) -> Iterator[Binding]:
    """Every way in which `chain` ends at `root`."""
    if not isinstance(root.operator, chain[-1]):
        return
    before = chain[:-1]
    if not before:
        yield [root]
    elif isinstance(before[-1], list):
        for inputs in input_orders(root):
            for binding in _branches(before[:-1], before[-1], inputs, producers):
                yield [*binding, root]
    else:
        for value in dict.fromkeys(root.inputs):
            for binding in _giving(before, value, producers):
                yield [*binding, root]


def input_orders(node: Node) -> list[tuple[Value, ...]]:
    swaps = node.has(Trait.COMMUTES) and len(set(node.inputs)) == 2
    return [node.inputs, node.inputs[::-1]] if swaps else [node.inputs]


def _giving(chain: Chain, value: Value, producers: Producers) -> Iterator[Binding]:
    if chain in ((), (Value,)):
        yield [value] * len(chain)
    elif value in producers:
        yield from bindings(chain, producers[value], producers)


def _branches(
    stem: Chain, branches: Sequence[Any], inputs: Sequence[Value], producers: Producers
) -> Iterator[Binding]:
    """The stem's binding once, and then each branch's."""
    if branches[-1] is ...:
        nodes = tuple(producers[value] for value in inputs if value in producers)
        if 0 < len(nodes) == len(inputs) and all(
            isinstance(x.operator, branches[0]) for x in nodes
        ):
            yield [nodes]
    elif len(branches) == len(inputs):
        shared = len(list(kinds_in(stem)))
        for first in _giving(stem + as_chain(branches[0]), inputs[0], producers):
            if len(branches) == 1:
                yield first
                continue
            for rest in _branches(stem, branches[1:], inputs[1:], producers):
                if rest[:shared] == first[:shared]:
                    yield first + rest[shared:]


def kinds_in(chain: Chain) -> Iterator[Any]:
    """In the order of a rule's arguments."""
    for part in chain:
        if isinstance(part, list):
            yield from (x for y in part if y is not ... for x in kinds_in(as_chain(y)))
        else:
            yield part


def classes_of(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if isinstance(kind, UnionType) else (kind,)


def check_pattern(chain: Chain, has_stem: bool = False) -> None:
    for place, part in enumerate(chain or [None]):
        is_first, after = place == 0 and not has_stem, chain[place + 1 : place + 2]
        if isinstance(part, list) and part and after and not isinstance(after[0], list):
            repeats = is_first and len(part) == 2 and part[1] is ...
            for branch in [(part[0],)] if repeats else map(as_chain, part):
                if branch not in ((), (Value,)) or repeats or (branch and not is_first):
                    check_pattern(branch, has_stem=not is_first)
        elif not (part is Value and is_first and after) and not all(
            map(_is_kind, classes_of(part))
        ):
            raise TypeError(
                f"a pattern is made of operator classes, not {part!r}; write "
                "@fusion(Producer, Consumer) or @fusion([Left, Right], Consumer), "
                'and ops.Onnx("LRN") for an ONNX operator that has no class'
            )


def _is_kind(cls: Any) -> bool:
    return isinstance(cls, OnnxKind) or (isinstance(cls, type) and issubclass(cls, Operator))


def as_chain(branch: Any) -> Chain:
    return branch if isinstance(branch, tuple) else (branch,)
