"""Reads a host step's ONNX graph without folding constants, and checks that it can run."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import onnx
from onnx import NodeProto, helper

from axfuse.ir.dialects.onnx import protos
from axfuse.ir.dialects.onnx.opaque import Opaque
from axfuse.ir.dialects.onnx.reader import from_folded_onnx, inputs_of
from axfuse.ir.dialects.onnx.session import open_session
from axfuse.ir.dialects.onnx.writer import to_onnx
from axfuse.ir.errors import FormatError
from axfuse.ir.graph import Graph
from axfuse.ir.types import Array, TensorType
from axfuse.runtime.formats import limits
from axfuse.runtime.formats.embedded import parse_onnx
from axfuse.runtime.formats.validation import format_errors


def decode(content: bytes, member: str, given: Sequence[TensorType]) -> Graph:
    """`given` are the types of the tensors that the manifest feeds it."""
    model = parse_onnx(content, member)
    with format_errors(member):
        _check_types("takes", [type for _, type in inputs_of(model)], given)
        graph = from_folded_onnx(model, _NodeChecker(member))
        declared = [protos.read_type(output.type) for output in model.graph.output]
        _check_types("gives", declared, [value.type for value in graph.outputs])
        limits.check_graph(graph, member)
        _check_runs(graph)
    return graph


def _check_types(verb: str, declared: Sequence[TensorType], actual: Sequence[TensorType]) -> None:
    def fits(stated: TensorType, found: TensorType) -> bool:
        return stated.agrees_with(found) and (stated.is_static or not found.is_static)

    if len(declared) != len(actual) or not all(map(fits, declared, actual)):
        raise ValueError(
            f"it says that it {verb} {list(map(str, declared))}, not {list(map(str, actual))}"
        )


def _check_runs(graph: Graph) -> None:
    """onnxruntime is slow to import, so it is asked only where ONNX's checker is not enough."""
    model = to_onnx(graph)
    if not any(isinstance(node.operator, Opaque) for node in graph.nodes):
        with suppress(onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            return onnx.checker.check_model(model, full_check=True)
    open_session(model, optimize=False, threads=1)


@dataclass
class _NodeChecker:
    """Applies the limits to each node before the ONNX reader imports it."""

    member: str
    pooling_work: int = 0

    def __call__(
        self, node: NodeProto, types: Sequence[TensorType], constants: Sequence[Array | None]
    ) -> None:
        for type in types:
            limits.check_tensor(type, self.member)
        if node.op_type == "Loop" and not any(node.input[1:2]):  # It has no condition.
            if not node.input[0]:
                raise FormatError("it never ends")
            if constants[0] is not None:
                limits.TRIPS.check(int(constants[0].max()), self.member)
        if node.op_type.endswith("Pool") and types[0].is_static:
            # The reader learns such a node's shape by running it on zeros.
            self.pooling_work += _pooling_work(node, types[0].dims)
            limits.LOADING_WORK.check(self.pooling_work, self.member)


def _pooling_work(node: NodeProto, shape: Sequence[int]) -> int:
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    kernel, axes = attributes.get("kernel_shape", ()), len(shape) - 2
    pads, strides = attributes.get("pads", ()), attributes.get("strides", [1] * axes)
    places = (
        (size + sum(map(abs, pads[axis::axes])) - 1) // max(strides[axis], 1) + 1
        for axis, size in enumerate(shape[2:])
    )
    result = math.prod((*shape[:2], *places))
    limits.TENSOR.check(result, "its result")
    return result * abs(math.prod(kernel))
