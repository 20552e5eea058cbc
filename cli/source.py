"""The float model that `compile` and `check` are given."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from axfuse.compiler.frontend.importer import model_inputs
from axfuse.compiler.frontend.pytorch.frontend import is_pytorch
from axfuse.ir.types import TensorType
from axfuse.runtime import op
from axfuse.runtime.formats.onnx_files import load_onnx
from axfuse.runtime.models.base import ModelOperator


@dataclass(frozen=True)
class Source:
    path: Path

    @cached_property
    def operator(self) -> ModelOperator:
        """Runs it as it is."""
        return op.pt2_model(self.path) if is_pytorch(self.path) else op.onnx_model(self.path)

    @cached_property
    def inputs(self) -> dict[str, TensorType]:
        if not is_pytorch(self.path):
            return dict(model_inputs(self.path))
        return dict(zip(self.operator.signature.names, self.operator.signature.types, strict=True))

    @cached_property
    def metadata(self) -> dict[str, str]:
        entries = () if is_pytorch(self.path) else load_onnx(self.path).metadata_props
        return {entry.key: entry.value for entry in entries}
