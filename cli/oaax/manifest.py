"""oaax-manifest.json, which tells a host what the converted model takes and gives."""

from importlib.metadata import version
from typing import Any

from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from axfuse.ir.dialects.device.boundary import DeviceSegment
from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.onnx.protos import read_type
from axfuse.ir.errors import CompileError
from axfuse.ir.model import Model
from axfuse.ir.types import TensorType

_ELEMENT_TYPES = {*range(1, 8), *range(9, 14), 16}
_IMAGE_TYPES = {"FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "UINT8"}


def describe(source: ModelProto, model: Model, model_file: str, scales: str) -> dict[str, Any]:
    """`scales` says where the quantization came from."""
    inputs = {x.name: x for x in source.graph.input}
    outputs = zip(source.graph.output, model.graph.outputs, strict=True)
    if not model.graph.inputs:
        raise CompileError("the model has no inputs, and OAAX needs one; export it with an input")
    return {
        "schema": "oaax-manifest/1",
        "oaax_version": "2.0",
        "model_file": model_file,
        "precision": _precision(model),
        "equivalent": True,
        "inputs": [_tensor(inputs[x.name], x.type) for x in model.graph.inputs],
        "outputs": list({x.name: _tensor(x, y.type) for x, y in outputs}.values()),
        "toolchain": {"name": "axfuse", "version": version("axfuse")},
        "extra": {
            "scales": scales,
            "input_shapes": {x.name: list(map(int, x.type.dims)) for x in model.graph.inputs},
        },
    }


def _precision(model: Model) -> str:
    """Decoding and other work without weights on the host doesn't make a model mixed."""
    steps = [node.operator for node in model.graph.nodes]
    host = [step for step in steps if isinstance(step, HostSegment)]
    if len(host) == len(steps):
        return "FP32"
    is_wide = any(isinstance(step, DeviceSegment) and step.has_int16 for step in steps)
    has_float = any(node.macs for part in host for node in part.graph.nodes)
    return "MIXED" if is_wide or has_float else "INT8"


def _tensor(declared: ValueInfoProto, compiled: TensorType) -> dict[str, Any]:
    """OAAX needs the source's own shape in both `onnx` and `native`, dynamic sizes included."""
    original = read_type(declared.type)
    shape = compiled.shape if original.shape is None else original.shape
    element = declared.type.tensor_type.elem_type
    if element not in _ELEMENT_TYPES or shape is None or 0 in (compiled.shape or ()):
        raise CompileError(
            f"OAAX exchanges non-empty tensors of numbers with a known rank, and {declared.name!r} "
            "is not one; export the model without strings, sequences or maps at its ends"
        )
    native = element if compiled.dtype is None else helper.np_dtype_to_tensor_dtype(compiled.dtype)
    is_image = len(shape) == 4 and TensorProto.DataType.Name(element) in _IMAGE_TYPES
    form = {
        "shape": [int(size or -1) for size in shape],
        "layout": "NCHW" if is_image else "X" * len(shape),
    }
    return {
        "name": declared.name,
        "onnx": {"dtype": TensorProto.DataType.Name(element), **form},
        "native": {"dtype": TensorProto.DataType.Name(native), **form},
    }
