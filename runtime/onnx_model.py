"""ONNX files, run as they are by onnxruntime."""

import os
from dataclasses import field
from typing import Annotated, Any

import numpy as np
import onnx

from axfuse.ir.interpreter import as_result
from axfuse.ir.onnx.files import load_onnx
from axfuse.ir.onnx.protos import read_type
from axfuse.ir.onnx.reader import inputs_of
from axfuse.ir.onnx.session import open_session
from axfuse.ir.operator import Primitive
from axfuse.ir.parameters import optional, text
from axfuse.ir.signature import Bind, Signature
from axfuse.ir.types import Array, TensorType
from axfuse.runtime.pipeline.base import Pipeline
from axfuse.runtime.pipeline.lowering import Lowering, Values


class _Engine:
    """An open session, which all copies of an operator share."""

    def __init__(self, content: bytes, provider: str | None) -> None:
        self._recipe = content, provider
        model = onnx.load_model_from_string(content)
        inputs = dict(inputs_of(model))
        self.signature = Signature(tuple(inputs), tuple(inputs.values()))
        self.results = tuple(read_type(output.type) for output in model.graph.output)
        try:
            self.session = open_session(model, optimize=True, provider=_full_name(provider))
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            raise ValueError(f"onnxruntime cannot run this model: {error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _Engine, self._recipe


class RunOnnx(Primitive):
    engine: _Engine = field(repr=False)

    def __call__(self, *inputs: Array) -> Any:
        named = zip(self.engine.signature.names, inputs, strict=True)
        feed = {name: np.asarray(x, order="C") for name, x in named}
        return as_result(self.engine.session.run(None, feed))

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.engine.results


class OnnxModel(Pipeline):
    """Holds the model's bytes, weights included, so it outlives its file and pickles whole."""

    content: bytes = field(repr=False)
    provider: Annotated[str | None, optional(text)] = None

    def __post_init__(self) -> None:
        self._engine = _Engine(self.content, self.provider)

    def lower_parts(self, lowering: Lowering, inputs: Values) -> Values:
        bound = lowering.add(Bind(self._engine.signature), inputs)
        return lowering.add(RunOnnx(self._engine, name=self.name), bound)


def onnx_model(
    path: str | os.PathLike[str], *, provider: str | None = None, name: str = ""
) -> OnnxModel:
    """An ONNX file as an operator. `provider` is one of onnxruntime's, in full or as "cuda"."""
    return OnnxModel(load_onnx(path).SerializeToString(), provider, name=name)


def _full_name(provider: str | None) -> str | None:
    import onnxruntime  # Slow to import.

    available = onnxruntime.get_available_providers()
    short = {full.removesuffix("ExecutionProvider").lower(): full for full in available}
    return provider and short.get(provider.lower(), provider)
