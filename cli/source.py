"""The float model that `compile` and `check` are given."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from axfuse.cli.options import parse_shapes
from axfuse.cli.plugins import load_plugins
from axfuse.compiler import CompilerConfig
from axfuse.compiler.calibration.samples import read_file
from axfuse.compiler.frontend.importer import OnnxSource, open_source
from axfuse.compiler.frontend.pytorch.frontend import is_pytorch
from axfuse.ir.types import TensorType
from axfuse.runtime import op
from axfuse.runtime.models.base import ModelOperator
from axfuse.runtime.models.batch import for_one_photo
from axfuse.runtime.models.metadata import literal
from axfuse.runtime.models.onnx import OnnxModel


def editing(
    plugins: Sequence[str] | None,
    outputs: Sequence[str] | None = None,
    values: Sequence[str] | None = None,
) -> CompilerConfig:
    """The settings that change the model itself."""
    loaded = load_plugins(plugins)
    names = [name.strip() for listed in outputs or () for name in listed.split(",") if name.strip()]
    return CompilerConfig(
        onnx_passes=loaded.onnx_passes,
        passes=loaded.passes,
        outputs=names,
        input_values=_parse_values(values or ()),
    )


def _parse_values(given: Sequence[str]) -> dict[str, Any]:
    """The values of `--input-value`, by input name."""
    values = {}
    for text in given:
        name, _, value = text.partition("=")
        try:
            is_file = value.lower().endswith(".npy")
            values[name] = read_file(value) if is_file else json.loads(value.lower())
        except json.JSONDecodeError:
            raise ValueError(
                f"--input-value takes NAME=16000, NAME=[1,2] or NAME=FILE.npy, not {text!r}"
            ) from None
    return values


@dataclass(frozen=True)
class Source:
    path: Path
    config: CompilerConfig = field(default_factory=CompilerConfig)
    one_photo: bool = False
    """Whether it is fed single photos, whatever batch it was exported for."""

    @cached_property
    def model(self) -> Path | OnnxSource:
        """For the compiler. The user's ONNX passes run here, once."""
        if is_pytorch(self.path):
            return self.path
        source = open_source(self.path, self.config)
        return replace(source, proto=for_one_photo(source.proto)) if self.one_photo else source

    @cached_property
    def operator(self) -> ModelOperator:
        """Runs it in float."""
        if isinstance(self.model, Path):
            return op.pt2_model(self.path)
        return OnnxModel(self.model.proto.SerializeToString(), file=str(self.path.absolute()))

    @cached_property
    def inputs(self) -> dict[str, TensorType]:
        if isinstance(self.model, OnnxSource):
            return self.model.inputs
        inputs = zip(self.operator.signature.names, self.operator.signature.types, strict=True)
        return {name: x for name, x in inputs if name not in self.config.input_values}

    @cached_property
    def metadata(self) -> dict[str, str]:
        entries = () if isinstance(self.model, Path) else self.model.proto.metadata_props
        return {entry.key: entry.value for entry in entries}

    def shapes(self, given: Sequence[str]) -> dict[str, tuple[int, ...]]:
        """Those of `--input-shape`, or the size that a dynamic Ultralytics model records."""
        shapes = parse_shapes(given, self.inputs)
        match [(name, x.shape) for name, x in self.inputs.items()], literal(self.metadata, "imgsz"):
            case [(name, (1 | None, 3, None, None))], [int(height), int(width)]:
                return {name: (1, 3, height, width), **shapes}
        return shapes
