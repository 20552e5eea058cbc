"""Brings a model into the one form that the reader takes."""

import onnx.inliner
import onnx.version_converter
from onnx import ModelProto, NodeProto, TypeProto, helper

from axfuse.ir.dialects.onnx import protos
from axfuse.ir.errors import CompileError

FREE_INITIALIZERS = 7
"""An IR version in which initializers need not be listed as inputs."""


def upgrade(model: ModelProto, least: int = protos.BASE_OPSET) -> ModelProto:
    """A model with no local functions, in the opset `least` or a later one."""
    opset = protos.default_opset(model)
    try:
        if model.functions:
            model = onnx.inliner.inline_local_functions(model, convert_version=True)
        return model if opset >= least else _convert(model, opset, least)
    except (RuntimeError, onnx.checker.ValidationError, onnx.version_converter.ConvertError) as e:
        raise CompileError(
            f"the model cannot be brought up from opset {opset} ({e}); "
            f"export it again with opset {least} or later"
        ) from e


def _convert(model: ModelProto, opset: int, target: int) -> ModelProto:
    source = ModelProto()
    source.CopyFrom(model)
    source.ir_version = max(source.ir_version, FREE_INITIALIZERS)
    # The converter would trust declared shapes, which may be stale.
    del source.graph.value_info[:]
    for output in source.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    for node in protos.nested_nodes(source.graph.node):
        node.name = node.name or node.output[0]
    converted = onnx.version_converter.convert_version(source, target)
    if opset < 11:
        for node in protos.nested_nodes(converted.graph.node):
            if node.op_type == "Resize":
                _keep_old_sampling(node)
    if opset < 9:
        originals = {node.name: node for node in protos.nested_nodes(source.graph.node)}
        for node in list(protos.nested_nodes(converted.graph.node)):
            if node.op_type == "Scan":
                _keep_batch_axis(node, originals[node.name].input[1:])
    return converted


def _keep_batch_axis(scan: NodeProto, inputs: list[str]) -> None:
    """Opset 8 scans each item of a batch, which the converter forgets: a Scan of Scans does it."""
    inner = NodeProto()
    inner.CopyFrom(scan)
    inner.input[:] = [f"{scan.output[0]}/input{i}" for i in range(len(inputs))]
    inner.output[:] = [f"{scan.output[0]}/output{i}" for i in range(len(scan.output))]
    takes, gives = (
        [protos.declare(name, TypeProto()) for name in side] for side in (inner.input, inner.output)
    )
    body = helper.make_graph([inner], "item", takes, gives)
    scan.CopyFrom(
        helper.make_node(
            "Scan", inputs, scan.output, scan.name, body=body, num_scan_inputs=len(inputs)
        )
    )


def _keep_old_sampling(resize: NodeProto) -> None:
    """The converter leaves opset 11's defaults, which sample elsewhere than Upsample did.

    The empty nearest mode is onnxruntime's name for the old rule: down when enlarging, else up.
    """
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": ""}
    kept = [attribute for attribute in resize.attribute if attribute.name not in old]
    del resize.attribute[:]
    resize.attribute.extend([*kept, *(helper.make_attribute(*entry) for entry in old.items())])
