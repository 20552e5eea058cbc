"""Graphs as stable text: values are numbered in order, and subgraphs are indented."""

import textwrap
from collections.abc import Iterable
from typing import Any


def to_text(graph: Any) -> str:
    """`Graph.__str__` calls this, so the graph's classes cannot be named here."""
    numbers: dict[object, int] = {}

    def use(value: object) -> str:
        return f"%{numbers.setdefault(value, len(numbers))}"

    def define(values: Iterable[Any]) -> str:
        return ", ".join(f"{use(value)}: {value.type.in_full()}" for value in values)

    lines = [f"graph({define(graph.inputs)}):"]
    for node in graph.nodes:
        arguments = ", ".join(map(use, node.inputs))
        lines.append(f"  {define(node.outputs)} = {node.operator!r} {arguments}".rstrip())
        for parameter in node.operator.parameters().values():
            if isinstance(parameter, type(graph)):
                lines.append(textwrap.indent(to_text(parameter), "    "))
    lines.append(f"  return {', '.join(map(use, graph.outputs))}")
    return "\n".join(lines)
