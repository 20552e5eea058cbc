"""Turns the user's model into a graph with fixed shapes, or says why it cannot."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from onnx import ModelProto

from axfuse.ir.dialects.onnx.protos import external_tensors, nested_nodes
from axfuse.ir.dialects.onnx.reader import from_onnx, inputs_of
from axfuse.ir.dialects.onnx.storage import with_plain_storage
from axfuse.ir.errors import CompileError, FormatError
from axfuse.ir.model import Model
from axfuse.ir.types import TensorType
from axfuse.runtime.formats.onnx_files import load_onnx


class TorchModel(Protocol):
    """A `torch.nn.Module` or an `ExportedProgram`, without importing torch."""

    def named_parameters(self) -> Iterator[tuple[str, Any]]: ...


SourceModel: TypeAlias = str | PathLike[str] | ModelProto | TorchModel

_QUANTIZED = ("DynamicQuantize", "QLinear", "QGemm", "ConvInteger", "MatMulInteger", "MatMulNBits")


def import_model(
    model: SourceModel, input_shapes: Mapping[str, Sequence[int]] | None = None
) -> Model:
    """An input that is dynamic in its batch axis alone gets a batch of 1 by default."""
    proto = _load(model)
    _require_float32(proto)
    shapes = dict(input_shapes or {})
    inputs = dict(inputs_of(proto))
    if shapes.keys() <= inputs.keys():  # Otherwise the reader names the misspelt input.
        shapes |= {
            name: fixed_shape(name, type) for name, type in inputs.items() if name not in shapes
        }
    name = Path(model).stem if isinstance(model, str | PathLike) else ""
    return replace(from_onnx(proto, shapes), name=name)


def model_inputs(model: SourceModel) -> list[tuple[str, TensorType]]:
    """Each input's name and type, with `None` for dynamic sizes."""
    return inputs_of(with_plain_storage(_load(model)))


def _load(model: SourceModel) -> ModelProto:
    if isinstance(model, str | PathLike):
        try:
            return load_onnx(model)
        except (FormatError, OSError) as error:
            raise CompileError(str(error)) from error
    if not isinstance(model, ModelProto):
        raise CompileError(
            "a model is an .onnx or .pt2 path, a ModelProto, an ExportedProgram or a torch module, "
            f"not a {type(model).__name__}"
        )
    if not model.graph.output:
        raise CompileError("the model has no outputs; export it again")
    for tensor in external_tensors(model):
        raise CompileError(
            f"the weight {tensor.name!r} is in a side file that was not loaded; "
            "give the model's path instead"
        )
    return model


def _require_float32(proto: ModelProto) -> None:
    functions = [node for function in proto.functions for node in function.node]
    for node in nested_nodes([*proto.graph.node, *functions]):
        if any(part in node.op_type for part in _QUANTIZED):
            raise CompileError(
                f"the model is already quantized: it has the {node.op_type} node "
                f"{node.name or node.output[0]!r}; compile the float model instead"
            )


def fixed_shape(name: str, type: TensorType) -> tuple[int, ...]:
    """An input that is dynamic in its batch axis alone gets a batch of 1."""
    if type.dtype is None:
        raise CompileError(f"input {name!r} is not a tensor; export the model with tensor inputs")
    if type.shape is None or None in type.shape[1:]:
        raise CompileError(
            f"input {name!r} has no fixed shape: it is {type}; give the shape that it will be "
            f"run with, as --input-shape or as input_shapes={{{name!r}: (...)}}"
        )
    return tuple(1 if size is None else size for size in type.shape)
