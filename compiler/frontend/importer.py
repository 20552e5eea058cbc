"""Turns the user's model into a graph with fixed shapes, or says why it cannot."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from onnx import ModelProto

from axfuse.compiler.config import CompilerConfig
from axfuse.ir.dialects.onnx.pinning import pinned
from axfuse.ir.dialects.onnx.protos import external_tensors, nested_nodes
from axfuse.ir.dialects.onnx.reader import fixed_shapes, from_onnx, inputs_of
from axfuse.ir.dialects.onnx.storage import with_plain_storage
from axfuse.ir.errors import CompileError, FormatError
from axfuse.ir.model import Model
from axfuse.ir.support.names import as_text
from axfuse.ir.types import TensorType
from axfuse.passes.rewrite import Event
from axfuse.runtime.formats.onnx_files import load_onnx

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs

_QUANTIZED = ("DynamicQuantize", "QLinear", "QGemm", "ConvInteger", "MatMulInteger", "MatMulNBits")


class TorchModel(Protocol):
    """A `torch.nn.Module` or an `ExportedProgram`, without importing torch."""

    def named_parameters(self) -> Iterator[tuple[str, Any]]: ...


@dataclass(frozen=True, eq=False)
class OnnxSource:
    """The float reference: the user's model after their ONNX passes, cut and pinned."""

    proto: ModelProto
    name: str = ""
    log: Sequence[Event] = ()

    @property
    def inputs(self) -> dict[str, TensorType]:
        """Each input's type, with `None` for dynamic sizes."""
        return dict(inputs_of(with_plain_storage(self.proto)))

    def imported(self, input_shapes: Mapping[str, Sequence[int]]) -> Model:
        _require_float32(self.proto)
        shapes = fixed_shapes(self.proto, input_shapes)
        try:
            return replace(from_onnx(self.proto, shapes), name=self.name)
        except CompileError as error:
            if edits := [event.rule for event in self.log if event.reason is None]:
                raise CompileError(f"after the ONNX pass {', '.join(edits)}: {error}") from error
            raise


SourceModel: TypeAlias = "str | PathLike[str] | ModelProto | gs.Graph | TorchModel | OnnxSource"


def open_source(model: SourceModel, config: CompilerConfig) -> OnnxSource:
    if isinstance(model, OnnxSource):
        return model
    proto, log = _load(model), list[Event]()
    if config.onnx_passes or config.outputs:
        from axfuse.compiler.frontend.surgeon.editing import cut, run_onnx_passes

        proto = run_onnx_passes(proto, config.onnx_passes, log)
        proto = cut(proto, config.outputs) if config.outputs else proto
    name = as_text(Path(model).stem) if isinstance(model, str | PathLike) else ""
    return OnnxSource(pinned(proto, config.input_values), name, log)


def _load(model: SourceModel) -> ModelProto:
    if isinstance(model, str | PathLike):
        try:
            return load_onnx(model)
        except (FormatError, OSError) as error:
            raise CompileError(str(error)) from error
    if (surgeon := sys.modules.get("onnx_graphsurgeon")) and isinstance(model, surgeon.Graph):
        from axfuse.compiler.frontend.surgeon.editing import exported

        model = exported(model)
    if not isinstance(model, ModelProto):
        raise CompileError(
            "a model is an .onnx or .pt2 path, a ModelProto, a graphsurgeon Graph, "
            f"an ExportedProgram or a torch module, not a {type(model).__name__}"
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
