"""The rules that every graph obeys."""

from collections.abc import Iterable

import numpy as np

from axfuse.ir.errors import VerificationError
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.region import Region
from axfuse.ir.types import UNKNOWN, TensorType


def verify(graph: Graph) -> None:
    """Check that each value is defined once, before its readers, with a type that follows."""
    defined: set[Value] = set()

    def define(values: Iterable[Value], by: str) -> None:
        for value in values:
            if value in defined:
                raise VerificationError(f"{by} defines a value that already exists")
            if fault := _quantization_fault(value.type):
                raise VerificationError(f"{by} defines a value of {value.type} with {fault}")
            defined.add(value)

    define(graph.inputs, "the graph's input list")
    for node in graph.nodes:
        if not defined.issuperset(node.inputs):
            raise VerificationError(f"{node.label} reads a value that nothing before it produces")
        if isinstance(node.operator, Region):
            verify(node.operator.graph)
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
        a.agrees_with(b) and _same_codes(a, b) for a, b in zip(inferred, declared, strict=True)
    ):
        raise VerificationError(
            f"{node.label} gives {', '.join(map(TensorType.in_full, inferred))}, "
            f"but its readers expect {', '.join(map(TensorType.in_full, declared))}"
        )


def _same_codes(a: TensorType, b: TensorType) -> bool:
    """A float tensor's quantization is a free choice. That of codes follows from their source."""
    if not (a.quantization and b.quantization and a.dtype == a.quantization.dtype):
        return True
    return (a.quantization, a.layout, a.padding) == (b.quantization, b.layout, b.padding)


def _quantization_fault(type: TensorType) -> str:
    if not (quantization := type.quantization):
        return ""
    if type.layout not in ("NCHW", "NHWC") or not type.is_static or len(type.dims) != 4:
        return "a quantization, but no channel axis"
    axis = type.layout.index("C")
    channels = type.dims[axis] - (sum(type.padding[axis]) if type.padding else 0)
    if {quantization.scale.shape, quantization.zero_point.shape} != {(channels,)}:
        return "another number of scales or zero points than of channels"
    is_usable = np.isfinite(quantization.scale).all() and quantization.scale.min() > 0
    return "" if is_usable else "a scale that is not finite and positive"
