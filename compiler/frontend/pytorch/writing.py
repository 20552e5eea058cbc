"""Writes a program as ONNX or as a .pt2, with no trace of the machine that it came from."""

import io
from ast import literal_eval
from collections.abc import Sequence
from typing import Any

import torch
from onnx import ModelProto

from axfuse.compiler.frontend.pytorch.capturing import first_line
from axfuse.ir.dialects.onnx.protos import messages
from axfuse.ir.errors import CompileError

_NOTES = {"metadata_props", "doc_string"}


def to_onnx(program: Any, inputs: Sequence[str], outputs: Sequence[str]) -> ModelProto:
    try:
        # The compiler's own passes do the folding, and keep each layer's name.
        exported = torch.onnx.export(program, dynamo=True, optimize=False, verbose=False)
    except Exception as error:  # PyTorch's errors share no narrower base class.
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__:
            causes.append(cause)
        raise CompileError(
            f"the ONNX exporter fails: {': '.join(map(first_line, causes[1:] or causes))}; "
            "write that operator in another way, or move it out of the model"
        ) from error
    graph = exported.model.graph
    for number, node in enumerate(graph):
        node.name = _onnx_name(node)
        for index, value in enumerate(node.outputs):
            value.name = f"{node.name}:{number}.{index}"
    for value, name in zip(graph.inputs, inputs, strict=True):
        value.name = name
    taken = set(inputs)
    for value, name in zip(graph.outputs, outputs, strict=True):
        value.name = f"{name}:{len(taken)}" if name in taken else name
        taken.add(value.name)
    proto: ModelProto = exported.model_proto
    for message in messages(proto):
        for note in _NOTES.intersection(message.DESCRIPTOR.fields_by_name):
            message.ClearField(note)
    return proto


def to_pt2(program: Any) -> bytes:
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            # The rest has stack traces and the addresses of objects.
            node.meta = {k: x for k, x in node.meta.items() if k in ("val", "unbacked_bindings")}
    program.example_inputs = None
    torch.export.save(program, content := io.BytesIO())
    return content.getvalue()


def node_name(node: Any) -> str:
    path, owner = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
    return _name(path, str(owner), node.name)


def _onnx_name(node: Any) -> str:
    scopes, classes = (
        ["", "", *literal_eval(node.metadata_props.get(f"pkg.torch.onnx.{key}", "[]"))]
        for key in ("name_scopes", "class_hierarchy")
    )
    return _name(scopes[-2], classes[-2], scopes[-1] or node.op_type)


def _name(path: str, owner: str, own: str) -> str:
    """A layer of torch.nn goes by its path, and other work by that and its own name."""
    if path and owner.startswith("torch.nn.modules."):
        return path
    return f"{path}.{own}" if path else own
