"""Runs users' passes on a source model, and cuts it."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any, TypeAlias

import onnx
import onnx_graphsurgeon as gs
from onnx import ModelProto

from axfuse.compiler.frontend.surgeon.export import to_model
from axfuse.compiler.frontend.surgeon.graphs import to_surgeon
from axfuse.ir.dialects.onnx import protos
from axfuse.ir.dialects.onnx.reader import inputs_of
from axfuse.ir.errors import CompileError
from axfuse.ir.types import TensorType
from axfuse.passes.rewrite import Event
from axfuse.passes.rule import name_of

_Signature: TypeAlias = list[tuple[str, TensorType]]


def run_onnx_passes(
    model: ModelProto, passes: Sequence[Callable[[Any], Any]], log: list[Event]
) -> ModelProto:
    for function in passes:
        name, (typed, old_fault) = name_of(function), _inferred(model)
        signature, graph = _signature(typed), to_surgeon(typed)
        before = exported(graph, model)
        try:
            result = function(graph)
            if not isinstance(result, gs.Graph | None):
                raise TypeError(f"it returned {result!r:.60}; return a gs.Graph, or nothing")
            model = to_model(graph if result is None else result, model)
            typed, fault = _inferred(model)
            if fault and not old_fault:
                raise ValueError(fault)
            _require_signature(signature, _signature(typed))
        except Exception as error:
            raise CompileError(f"the ONNX pass {name} failed: {error}") from error
        log.append(Event(name, "the ONNX model", None if model != before else "it changed nothing"))
    return model


def cut(model: ModelProto, outputs: Sequence[str]) -> ModelProto:
    """The part that computes these tensors. It keeps all its inputs."""
    graph = to_surgeon(_inferred(model)[0])
    tensors, nodes = graph.tensors(), {node.name: node for node in graph.nodes}
    for name in outputs:
        if name in tensors:
            continue
        close = [y.name for y in nodes[name].outputs] if name in nodes else []
        close = close or get_close_matches(name, sorted(tensors))
        remedy = f"did you mean {' or '.join(map(repr, close))}?" if close else "Netron shows them"
        raise CompileError(f"outputs: the model has no tensor {name!r}; {remedy}")
    graph.outputs = [tensors[name] for name in outputs]
    return exported(graph, model)


def exported(graph: gs.Graph, source: ModelProto | None = None) -> ModelProto:
    try:
        return to_model(graph, source)
    except (ValueError, onnx.checker.ValidationError) as error:
        raise CompileError(f"the model is not valid ONNX: {error}") from error


def _inferred(model: ModelProto) -> tuple[ModelProto, str]:
    """A copy with the types that follow from its inputs, and what contradicts them."""
    bare = ModelProto()
    bare.CopyFrom(model)
    for output in bare.graph.output:
        output.ClearField("type")
    try:
        typed, fault = (
            onnx.shape_inference.infer_shapes(bare, check_type=True, strict_mode=True),
            "",
        )
    except onnx.shape_inference.InferenceError as error:
        typed, fault = bare, str(error)
    for found, declared in zip(typed.graph.output, model.graph.output, strict=True):
        if not found.type.tensor_type.HasField("shape"):
            found.CopyFrom(declared)
    return typed, fault


def _signature(typed: ModelProto) -> tuple[_Signature, _Signature]:
    return inputs_of(typed), [(y.name, protos.read_type(y.type)) for y in typed.graph.output]


def _require_signature(old: Sequence[_Signature], new: Sequence[_Signature]) -> None:
    for side, before, after in zip(("inputs", "outputs"), old, new, strict=True):
        pairs = zip(before, after, strict=False)
        if len(before) != len(after) or any(
            a != b or not x.agrees_with(y) for (a, x), (b, y) in pairs
        ):
            was, now = (", ".join(f"{name!r} {x}" for name, x in xs) for xs in (before, after))
            raise ValueError(
                f"it changed the model's {side} from {was} to {now or 'none'}; keep their names "
                "and types, and use outputs= to cut the model"
            )
