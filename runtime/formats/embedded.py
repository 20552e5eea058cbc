"""Checks an ONNX model from an .axm or .axe, which may come from anyone."""

import math
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, TypeProto

from axfuse.ir.dialects.onnx import protos
from axfuse.ir.dialects.onnx.protos import external_tensors, messages
from axfuse.ir.errors import FormatError
from axfuse.runtime.formats import limits
from axfuse.runtime.formats.validation import format_errors

_DOMAINS = ("", "ai.onnx.ml", "com.microsoft")
"""The operators that onnxruntime has built in. Any other domain needs code from elsewhere."""

_CARRY_CODE = ("EPContext", "Snpe", "PythonOp", "PythonOpGrad", "TritonOp", "ATen")


def parse_onnx(content: bytes, member: str) -> ModelProto:
    """A model that names no other file, carries no code, and has tensors within the limits."""
    try:
        model = onnx.load_from_string(content)
    except DecodeError as error:
        raise FormatError(f"{member} is not an ONNX model, or is damaged ({error})") from error
    if not model.graph.output or not model.opset_import:
        raise FormatError(f"{member} is not an ONNX model: it has no outputs or no opset")
    if any(external_tensors(model)):
        raise FormatError(f"{member} points at weights in another file, which is never followed")
    with format_errors(member):
        _check_operators(model, member)
        limits.NODES.check(_inlined_nodes(model), member)
        _check_tensors(_without_declared_shapes(content), member)
    return model


def _nodes_in(root: Message) -> list[NodeProto]:
    return [message for message in messages(root) if isinstance(message, NodeProto)]


def _check_operators(model: ModelProto, member: str) -> None:
    local = {(function.domain, function.name) for function in model.functions}
    for node in _nodes_in(model):
        is_known = protos.domain_of(node) in _DOMAINS or (node.domain, node.op_type) in local
        if not is_known or node.op_type in _CARRY_CODE:
            raise FormatError(
                f"{member} has a {node.op_type} node of the domain {node.domain!r}, which could "
                "load code; export the model with standard operators"
            )


def _inlined_nodes(model: ModelProto) -> int:
    """The node count after inlining functions, which can grow exponentially with their number."""
    if not model.functions:
        return len(_nodes_in(model))
    import networkx as nx  # It is slow to import, and compiled models have no functions.

    def calls(root: Message) -> list[tuple[str, str]]:
        return [(protos.domain_of(node), node.op_type) for node in _nodes_in(root)]

    bodies: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for function in model.functions:
        bodies.setdefault((protos.domain_of(function), function.name), []).extend(calls(function))
    sizes: dict[tuple[str, str], int] = {}
    callers: nx.DiGraph[Any] = nx.DiGraph(bodies).reverse()
    if not nx.is_directed_acyclic_graph(callers):
        raise ValueError("its functions call themselves")
    for name in nx.topological_sort(callers):
        size = sum(sizes[callee] for callee in bodies.get(name, ()))
        sizes[name] = min(max(size, 1), limits.NODES.most + 1)
    return sum(sizes.get(name, 1) for name in calls(model.graph))


def _without_declared_shapes(content: bytes) -> ModelProto:
    """Shape inference would trust them, and a false one could hide a large tensor."""
    model = onnx.load_from_string(content)
    for graph in [message for message in messages(model) if isinstance(message, GraphProto)]:
        del graph.value_info[:]
        for output in graph.output:
            output.ClearField("type")
    return model


def _check_tensors(model: ModelProto, member: str) -> None:
    """Inference finds what ConstantOfShape, Expand, Range and the like would allocate."""
    expanded = 0
    for message in messages(onnx.shape_inference.infer_shapes(model)):
        if isinstance(message, TypeProto):
            limits.check_tensor(protos.read_type(message), f"{member}: a tensor")
        elif isinstance(message, TensorProto | SparseTensorProto):
            limits.AXES.check(len(message.dims), member)
            expanded += abs(math.prod(message.dims))
            limits.TENSOR.check(abs(math.prod(message.dims)), f"{member}: a constant")
    limits.MEMORY.check(expanded, member)
