"""Graphs as stable text: values are numbered in order, and subgraphs are indented."""

import textwrap
from collections.abc import Iterable

from axfuse.ir.graph import Graph, Value


def to_text(graph: Graph) -> str:
    numbers: dict[Value, int] = {}

    def use(value: Value) -> str:
        return f"%{numbers.setdefault(value, len(numbers))}"

    def define(values: Iterable[Value]) -> str:
        return ", ".join(f"{use(value)}: {value.type}" for value in values)

    lines = [f"graph({define(graph.inputs)}):"]
    for node in graph.nodes:
        arguments = ", ".join(map(use, node.inputs))
        lines.append(f"  {define(node.outputs)} = {node.operator!r} {arguments}".rstrip())
        for parameter in node.operator.parameters().values():
            if isinstance(parameter, Graph):
                lines.append(textwrap.indent(to_text(parameter), "    "))
    lines.append(f"  return {', '.join(map(use, graph.outputs))}")
    return "\n".join(lines)
