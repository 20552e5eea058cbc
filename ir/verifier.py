"""The rules that every graph obeys."""

from collections.abc import Iterable

from axfuse.ir.errors import VerificationError
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.types import UNKNOWN


def verify(graph: Graph) -> None:
    """Check that each value is defined once, before its readers, with a type that follows."""
    defined: set[Value] = set()

    def define(values: Iterable[Value], by: str) -> None:
        for value in values:
            if value in defined:
                raise VerificationError(f"{by} defines a value that already exists")
            defined.add(value)

    define(graph.inputs, "the graph's input list")
    for node in graph.nodes:
        if not defined.issuperset(node.inputs):
            raise VerificationError(f"{node.label} reads a value that nothing before it produces")
        _check_types(node)
        define(node.outputs, node.label)
    if not defined.issuperset(graph.outputs):
        raise VerificationError("the graph returns a value that nothing produces")


def _check_types(node: Node) -> None:
    try:
        inferred = node.operator.infer(*(value.type for value in node.inputs))
    except (ValueError, TypeError) as error:
        raise VerificationError(f"{node.label} cannot take its inputs: {error}") from error
    if inferred == (UNKNOWN,):
        return
    declared = [value.type for value in node.outputs]
    if len(inferred) != len(declared) or not all(
        a.agrees_with(b) for a, b in zip(inferred, declared, strict=True)
    ):
        raise VerificationError(
            f"{node.label} gives {', '.join(map(str, inferred))}, "
            f"but its readers expect {', '.join(map(str, declared))}"
        )
