"""Makes a graph of what a rule, or an operator's `lower`, returns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from axfuse.ir.dialects.tensor.base import TensorOperator
from axfuse.ir.graph import Builder, Graph, Node, Value, trace
from axfuse.ir.operator import Operator
from axfuse.ir.types import UNKNOWN
from axfuse.ir.verifier import verify

Replacement: TypeAlias = Operator | Sequence[Operator] | Value | Sequence[Value] | Graph
"""One operator; a chain of them, which is empty to drop the match; the values that calls of
operators have given; or any graph."""


def instantiate(
    replacement: Replacement, inputs: tuple[Value, ...], results: Sequence[Value], name: str
) -> Graph:
    """A graph that reads `inputs` and has the types of `results`.

    A model's nodes that have no name get `name`, so that reports and settings can refer to them.
    """
    builder, values = Builder(), inputs
    parts: Sequence[Any] = replacement if isinstance(replacement, list | tuple) else [replacement]
    if parts and all(isinstance(part, Value) for part in parts):
        values = tuple(dict.fromkeys(inputs))  # A node may read one value twice.
        replacement = trace(values, parts)
    if isinstance(replacement, Graph):
        verify(replacement)
        if len(replacement.inputs) != len(values):
            raise ValueError(f"its graph takes {len(replacement.inputs)} inputs, not {len(values)}")
        values = builder.inline(replacement, *values)
    else:
        for operator in parts:
            if not isinstance(operator, Operator):
                raise TypeError(
                    f"it returned {operator!r}; return an operator, a value or Decline(reason)"
                )
            values = builder.node(operator.snapshot(), *values).outputs
        if builder.nodes and [value.type for value in values] == [UNKNOWN]:
            values = tuple(Value() for _ in results)
            builder.nodes[-1] = replace(builder.nodes[-1], outputs=values)
    given, needed = ([value.type for value in side] for side in (values, results))
    if len(given) != len(needed) or not all(
        a.agrees_with(b) for a, b in zip(given, needed, strict=True)
    ):
        raise ValueError(
            f"its replacement gives {', '.join(map(str, given))} "
            f"in place of {', '.join(map(str, needed))}"
        )
    return Graph(inputs, tuple(_named(node, name) for node in builder.nodes), values)


def _named(node: Node, name: str) -> Node:
    if node.operator.name or not isinstance(node.operator, TensorOperator):
        return node
    return replace(node, operator=replace(node.operator, name=name))
