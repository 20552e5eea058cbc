"""Turns inputs of an ONNX model into constants."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, numpy_helper

from axfuse.ir.dialects.onnx.reader import inputs_of
from axfuse.ir.dialects.onnx.upgrade import FREE_INITIALIZERS
from axfuse.ir.errors import CompileError
from axfuse.ir.types import Array, TensorType


def pinned(model: ModelProto, values: Mapping[str, Any]) -> ModelProto:
    """The model itself if there is nothing to pin, and otherwise a copy."""
    if not values:
        return model
    types = dict(inputs_of(model))
    if unknown := values.keys() - types.keys():
        known = ", ".join(map(repr, types))
        raise CompileError(
            f"input_values names {min(unknown)!r}, but the model's inputs are {known}"
        )
    if values.keys() == types.keys():
        raise CompileError("input_values pins every input; leave at least one to run the model on")
    result = ModelProto()
    result.CopyFrom(model)
    result.ir_version = max(model.ir_version, FREE_INITIALIZERS)
    del result.graph.input[:]
    result.graph.input.extend(x for x in model.graph.input if x.name not in values)
    for name, value in values.items():
        array = _fitted(name, np.asarray(value), types[name])
        result.graph.initializer.append(numpy_helper.from_array(array, name))
    return result


def _fitted(name: str, value: Array, type: TensorType) -> Array:
    """One number fills a whole tensor."""
    problem = f"input_values: the input {name!r} is {type}"
    if type.dtype is None or type.dtype.kind not in "biuf":
        raise CompileError(f"{problem}; only a tensor of numbers can be pinned")
    with np.errstate(all="ignore"):
        cast = value.astype(type.dtype)
    lost = np.isfinite(cast) != np.isfinite(value) if type.dtype.kind == "f" else cast != value
    if lost.any():
        raise CompileError(f"{problem}, which cannot hold {value[lost][0]}; give a value that fits")
    if type.is_static and cast.size == 1:
        return np.full(type.dims, cast.item(), type.dtype)
    if not TensorType.of(cast).agrees_with(type):
        raise CompileError(f"{problem}, but its value has the shape {cast.shape}; give all of it")
    return cast
