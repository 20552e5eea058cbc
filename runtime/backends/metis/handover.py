"""Writes a region as ONNX, in the spellings and the opset that the vendor documents."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from axfuse.ir import Graph, Node, Value, ops, substituted
from axfuse.ir.dialects.onnx import protos
from axfuse.ir.dialects.onnx.opaque import Opaque
from axfuse.ir.dialects.onnx.writer import to_onnx
from axfuse.runtime.backends.metis.operators import Clip, Selu, YoloAttention

OPSET = 17


def to_vendor_onnx(region: Graph) -> ModelProto:
    model = to_onnx(substituted(region, _respelt))
    (opset,) = model.opset_import
    opset.version = OPSET  # None of these operators has changed its meaning since the writer's.
    model.ir_version = helper.find_min_ir_version_for([opset])
    return model


def _respelt(node: Node) -> Any:
    operator = node.operator
    x: Any = node.inputs[0]
    match operator:
        case Clip():
            ends = operator.low, operator.high
            return ops.Onnx("Clip")(x, *(np.array(n, np.float32) for n in ends))
        case Selu():
            return ops.Onnx("Selu")(x)
        case YoloAttention():
            return operator.with_split(x, _split)
        case ops.MaxPool() | ops.AveragePool() if _is_global(operator.window, x):
            return ops.Onnx(f"Global{type(operator).__name__}")(x)
        case ops.AveragePool(window=window) if any(window.pads) and not any(operator.counted_pads):
            sizes = {"kernel_shape": window.kernel, "strides": window.strides}
            return ops.Onnx("AveragePool")(x, ceil_mode=1, **sizes)
        case ops.Binary() if (constant := operator.per_channel(x.shape)) is not None:
            if np.ptp(constant):
                return replace(operator, constant=constant.reshape(1, -1, 1, 1))(x)
            if isinstance(operator, ops.Add) and x.shape[1] == 1:  # The table has only Sub for it.
                return ops.Sub(-constant[0])(x)
            return replace(operator, constant=constant[0])(x)
    return None


def _is_global(window: ops.Window, x: Value) -> bool:
    return window.kernel == x.shape[2:] and not any(window.pads)


def _split(x: Value, axis: int, sizes: Sequence[int]) -> Any:
    parts = Value.apply(ops.Constant(lengths := np.array(sizes, np.int64)))
    node = helper.make_node(
        "Split", ["x", "sizes"], [f"y{i}" for i in range(len(sizes))], axis=axis
    )
    types = [protos.write_type(value.type) for value in (x, parts)]
    return Opaque.of(node, {"": protos.BASE_OPSET}, types, [None, lengths])(x, parts)
