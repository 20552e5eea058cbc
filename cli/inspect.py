"""`axfuse inspect`."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from axfuse.cli import options
from axfuse.cli.model_summary import (
    describe_model,
    describe_tensors,
    partition_line,
    range_lines,
    tensor_line,
)
from axfuse.cli.plugins import load_plugins
from axfuse.cli.presets import fullest_pipeline
from axfuse.cli.terminal import say, say_json
from axfuse.runtime import op
from axfuse.runtime.models import CompiledModel
from axfuse.runtime.models.base import ModelOperator
from axfuse.runtime.pipeline.base import Pipeline

_WIDTH = 100


def inspect_file(
    file: options.CompiledFile,
    trust: options.Trust = False,
    as_json: options.AsJson = False,
    plugin: options.Plugin = None,
    explain: options.Explain = False,
) -> None:
    """Show a file's inputs, outputs, partition and metadata, and what fusion does to its steps."""
    fusions = load_plugins(plugin).fusions
    pipeline = op.load(file, trust=trust)
    try:
        pipeline = fullest_pipeline(pipeline)
        fused = pipeline.optimized(extra=fusions)
    except ValueError as error:  # A file that won't run is the one most worth looking into.
        warnings.warn(f"its pipeline cannot run: {error}", stacklevel=1)
        fused = None
    about = {
        **pipeline.info(),
        "models": [_model(x) for x in pipeline.walk() if isinstance(x, ModelOperator)],
        "unfused": _steps(pipeline) if fused else [],
        "fused": _steps(fused) if fused else [],
        "fusion": fused.explain().split("\n") if fused else [],
    }
    if explain and fused:
        about["graph"] = str(fused.graph).split("\n")
    if as_json:
        say_json(about)
    else:
        say(*_as_lines(about))


def _model(operator: ModelOperator) -> dict[str, Any]:
    if isinstance(operator, CompiledModel):
        return describe_model(operator.model)
    inputs = describe_tensors(operator.signature.names, operator.signature.types)
    return {"name": operator.name or operator.kind(), "inputs": inputs}


def _steps(pipeline: Pipeline) -> list[str]:
    return [node.label for node in pipeline.graph.nodes]


def _as_lines(about: Mapping[str, Any]) -> Iterator[str]:
    yield from (f"{key}: {about[key]}" for key in ("name", "description", "task") if about[key])
    for model in about["models"]:
        yield f"model {model['name']!r}"
        yield from (f"  {line}" for line in _model_lines(model))
    for key, title in (("unfused", "before"), ("fused", "after")):
        yield f"pipeline {title} fusion: {len(about[key])} steps"
        yield from (f"  {step}" for step in about[key])
    yield "fusion"
    yield from (f"  {line}" for line in about["fusion"])
    yield from about.get("graph", ())


def _model_lines(model: Mapping[str, Any]) -> Iterator[str]:
    yield from (f"input {tensor_line(x)}" for x in model["inputs"])
    if "partition" not in model:
        yield "not compiled: it runs in float on the host"
        return
    yield from (f"output {tensor_line(x)}" for x in model["outputs"])
    yield partition_line(model["partition"])
    yield from range_lines(model["input_ranges"])
    for title in ("compilation", "metadata"):
        yield from [title] if model[title] else []
        for key, value in model[title].items():
            line = f"  {key}: {value}"
            yield line if len(line) <= _WIDTH else f"{line[:_WIDTH]}..."
