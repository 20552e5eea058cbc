"""The one loop that runs a graph."""

from collections.abc import Callable, Sequence
from typing import Any

from axfuse.ir.graph import Graph


def run(graph: Graph, steps: Sequence[Callable[..., Any]], inputs: Sequence[Any]) -> list[Any]:
    """Run `steps`, one for each node, and free each value after its last use."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node, step, dying in zip(graph.nodes, steps, graph.last_uses, strict=True):
        arguments: Sequence[Any] = [values[value] for value in node.inputs]
        if len(arguments) == 1 and type(arguments[0]) is tuple:
            arguments = arguments[0]  # An operator of unknown type has given several results.
        try:
            result = step(*arguments)
        except Exception as error:
            error.add_note(f"in step {graph.nodes.index(node)}, {node.label}")
            raise
        if len(node.outputs) == 1:
            values[node.outputs[0]] = result
        else:
            values.update(zip(node.outputs, result, strict=True))
        for value in dying:
            del values[value]
    return [values[value] for value in graph.outputs]


def evaluate(graph: Graph, *inputs: Any) -> list[Any]:
    """Run a graph by its operators' own meaning: the judge of every pass and kernel."""
    return run(graph, [node.operator for node in graph.nodes], inputs)


def as_result(outputs: Sequence[Any]) -> Any:
    """One output as itself, and several as a tuple."""
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
