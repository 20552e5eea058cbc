"""The pipeline that agreement is measured with: the same steps around the float models."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import onnx

from axfuse.ir.dialects.onnx.pinning import pinned
from axfuse.ir.dialects.onnx.reader import inputs_of
from axfuse.ir.model import Model
from axfuse.ir.types import TensorType
from axfuse.runtime import op
from axfuse.runtime.models.base import ModelOperator
from axfuse.runtime.models.batch import for_one_photo
from axfuse.runtime.models.compiled import CompiledModel
from axfuse.runtime.models.onnx import OnnxModel
from axfuse.runtime.pipeline.base import Pipeline

Openable: TypeAlias = str | os.PathLike[str] | Pipeline


def opened(given: Openable) -> Pipeline:
    if isinstance(given, Pipeline):
        return given
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"evaluate takes a pipeline, a model or its path, not {given!r:.60}")
    suffix = Path(given).suffix.lower()
    if suffix in (".onnx", ".pt2"):
        return op.onnx_model(given) if suffix == ".onnx" else op.pt2_model(given)
    return op.load(given)


def models_of(pipeline: Pipeline) -> list[ModelOperator]:
    """In order. One that stands in several places is listed once."""
    return list({id(x): x for x in pipeline.walk() if isinstance(x, ModelOperator)}.values())


def output_types(model: ModelOperator) -> list[TensorType]:
    return [value.type for value in op.seq(model).graph.outputs]


def name_of(model: ModelOperator) -> str:
    own = model.model.name if isinstance(model, CompiledModel) else ""
    return own or Path(model.file).stem or model.name or "a model"


def with_floats(pipeline: Pipeline, floats: Sequence[Pipeline]) -> tuple[Pipeline, list[str]]:
    """The pipeline with each float model in its place, and the models that have none.

    A whole pipeline in place of the models is taken as it is.
    """
    twins = [x for x in floats if isinstance(x, ModelOperator)]
    if len(twins) < len(floats):
        if len(floats) > 1:
            raise ValueError("compare with one whole pipeline, or with float models alone")
        return floats[0].copy(), []
    free, replacements = models_of(pipeline), dict[int, ModelOperator]()
    if len(twins) > len(free):
        raise ValueError(f"there are {len(twins)} float models for the pipeline's {len(free)}")
    for twin in twins:
        model = _place(twin, free, in_order=len(twins) - len(replacements) == len(free))
        free = [x for x in free if x is not model]
        replacements[id(model)] = _as_compiled(twin, model)
    return _replaced(pipeline, replacements).copy(), list(map(name_of, free))


def _place(twin: ModelOperator, free: Sequence[ModelOperator], in_order: bool) -> ModelOperator:
    """The model that has its inputs and outputs, and among several its name or its turn."""
    fitting = [x for x in free if len(free) == 1 or _fits(_as_compiled(twin, x), x)]
    fitting = [x for x in fitting if name_of(x) == name_of(twin)] or fitting
    if len(fitting) == 1 or (fitting and in_order):
        return fitting[0]
    problem = "fits several of" if fitting else "has the inputs and outputs of none of"
    raise ValueError(
        f"{name_of(twin)} {problem} the models {', '.join(map(name_of, free))}; "
        "give the float model of each, in the pipeline's order"
    )


def _fits(twin: ModelOperator, model: ModelOperator) -> bool:
    sides = (twin.signature.types, model.signature.types), (output_types(twin), output_types(model))
    return all(len(a) == len(b) and all(map(TensorType.agrees_with, a, b)) for a, b in sides)


def _as_compiled(twin: ModelOperator, model: ModelOperator) -> ModelOperator:
    """Cut at the compiled model's outputs, with the inputs that it pins, and with its batch."""
    if not (isinstance(twin, OnnxModel) and isinstance(model, CompiledModel)):
        return twin
    proto = onnx.load_model_from_string(twin.content)
    recorded = model.model.compilation.get("input_values", {})
    values = {name: recorded[name] for name, _ in inputs_of(proto) if name in recorded}
    proto = pinned(proto, values)
    is_edited = _cut(proto, model.model) or bool(values)
    takes_one = [(x.shape or ())[:1] for x in model.signature.types] == [(1,)]
    single = for_one_photo(proto) if takes_one else proto
    if not is_edited and single is proto:
        return twin
    return OnnxModel(single.SerializeToString(), twin.provider, file=twin.file)


def _cut(proto: onnx.ModelProto, compiled: Model) -> bool:
    graph, wanted = proto.graph, compiled.output_names
    made = {name for node in graph.node for name in node.output}
    if wanted == tuple(x.name for x in graph.output) or not made >= set(wanted):
        return False
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
    # It gives the new outputs their types.
    proto.CopyFrom(onnx.shape_inference.infer_shapes(proto))
    return True


def _replaced(pipeline: Pipeline, replacements: dict[int, ModelOperator]) -> Pipeline:
    if isinstance(pipeline, ModelOperator):
        return replacements.get(id(pipeline), pipeline)
    parts = (_replaced(x, replacements) if isinstance(x, Pipeline) else x for x in pipeline.parts())
    return pipeline.with_parts(tuple(parts))
