"""ONNX's normalizations and reductions as `Normalize`, `ReduceSum` and `ReduceMax`."""

import math
from typing import Any

import numpy as np

from axfuse.ir import ops
from axfuse.passes.legalize.operands import NOT_PLAIN, is_plain, settings
from axfuse.passes.pattern import Match
from axfuse.passes.rule import Decline, fusion

_RMS_NORM = ops.Onnx("RMSNormalization") | ops.Onnx("SimplifiedLayerNormalization")
_SUM_OF_SQUARES = ops.Onnx("ReduceL2") | ops.Onnx("ReduceSumSquare")


@fusion(ops.Onnx("LayerNormalization") | _RMS_NORM)
def layer_norm(norm: Any, match: Match) -> Any:
    if not (given := settings(match, 2)):
        return NOT_PLAIN
    (x, gain, bias), attributes = given, {"axis": -1, "epsilon": 1e-5} | norm.attributes
    axes = tuple(range(len(x.shape))[attributes["axis"] :])
    y = ops.Normalize(axes, attributes["epsilon"], not isinstance(norm, _RMS_NORM))(x) * gain
    return y if bias is None else y + bias


@fusion(ops.Onnx("InstanceNormalization") | ops.Onnx("GroupNormalization"))
def group_norm(norm: Any, match: Match) -> Any:
    if not (given := settings(match, 2)):
        return NOT_PLAIN
    x, *affine = given
    batch, channels, *rest = x.shape
    grouped = ops.Reshape((batch, norm.attributes.get("num_groups", channels), -1))(x)
    y = ops.Reshape(x.shape)(ops.Normalize((2,), norm.attributes["epsilon"])(grouped))
    # Before opset 21, GroupNormalization has one gain for each group.
    gain, bias = (np.repeat(v, channels // v.size).reshape(-1, *[1] * len(rest)) for v in affine)
    return y * gain + bias


@fusion(ops.Onnx("ReduceMean") | ops.Onnx("ReduceMax") | ops.Onnx("ReduceMin") | _SUM_OF_SQUARES)
def reduction(node: Any, match: Match) -> Any:
    if not (given := settings(match, 1)) or node.attributes.get("noop_with_empty_axes"):
        return NOT_PLAIN
    x, listed = given
    axes = [*node.attributes.get("axes", () if listed is None else listed)] or range(len(x.shape))
    axes = sorted({int(axis) % len(x.shape) for axis in axes}, reverse=True)
    kind = ops.ReduceMax if node.op_type in ("ReduceMax", "ReduceMin") else ops.ReduceSum
    y = x * x if isinstance(node, _SUM_OF_SQUARES) else -x if node.op_type == "ReduceMin" else x
    for axis in axes:
        y = kind(axis)(y)
    match node.op_type:
        case "ReduceMean":
            y = y / math.prod(x.shape[axis] for axis in axes)
        case "ReduceMin":
            y = -y
        case "ReduceL2":
            y = ops.Sqrt()(y)
    return ops.Reshape(match.outputs[0].shape)(y)


@fusion(ops.Reshape, ops.Softmax, ops.Reshape)
def unflatten_softmax(_: Any, softmax: ops.Softmax, __: Any, match: Match) -> Any:
    """Before opset 13 a Softmax flattens its input, which hides attention's heads."""
    (x,), rows = match.inputs, match.nodes[0].output
    if not is_plain(match) or len(rows.shape) != 2 or softmax.axis not in (1, -1):
        return Decline("")
    if x.shape != match.outputs[0].shape or x.shape[-1:] != rows.shape[1:]:
        return Decline("")
    return ops.Softmax(len(x.shape) - 1, name=softmax.name)


@fusion(ops.Onnx("Reciprocal"))
def reciprocal(_: Any, match: Match) -> Any:
    return 1 / match.inputs[0] if is_plain(match) else NOT_PLAIN
