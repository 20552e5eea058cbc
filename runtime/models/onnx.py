"""ONNX files, run as they are by onnxruntime."""

import os
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnx

from axfuse.ir.dialects.onnx.protos import read_type
from axfuse.ir.dialects.onnx.reader import inputs_of
from axfuse.ir.dialects.onnx.session import open_session
from axfuse.ir.dialects.pipeline.signature import Signature
from axfuse.ir.parameters import optional, text
from axfuse.ir.types import Array, TensorType
from axfuse.runtime.formats.onnx_files import load_onnx
from axfuse.runtime.models.base import Engine, ForeignModel


class OnnxEngine(Engine):
    def __init__(self, content: bytes, provider: str | None) -> None:
        super().__init__(content, provider)
        model = onnx.load_model_from_string(content)
        inputs = dict(inputs_of(model))
        self._dtypes = {name: type.dtype for name, type in inputs.items()}
        self.signature = Signature(tuple(inputs), tuple(map(_widened, inputs.values())))
        self.results = tuple(_widened(read_type(output.type)) for output in model.graph.output)
        try:
            self._session = open_session(model, optimize=True, provider=_full_name(provider))
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            raise ValueError(f"onnxruntime cannot run this model: {error}") from error

    def run(self, inputs: tuple[Array, ...]) -> list[Any]:
        named = zip(self.signature.names, inputs, strict=True)
        feed = {name: np.asarray(x, self._dtypes[name], order="C") for name, x in named}
        return [
            y.astype(np.float32) if isinstance(y, np.ndarray) and y.dtype == np.float16 else y
            for y in self._session.run(None, feed)
        ]


def _widened(type: TensorType) -> TensorType:
    """A half-precision model takes and gives float32, as it does once it is compiled."""
    return type.with_dtype(np.float32) if type.dtype == np.float16 else type


class OnnxModel(ForeignModel, wire_name="onnx_model"):
    provider: Annotated[str | None, optional(text)] = None

    registered = True

    def open(self) -> Engine:
        return OnnxEngine.shared(self.content, self.provider)


def onnx_model(
    path: str | os.PathLike[str], *, provider: str | None = None, name: str = ""
) -> OnnxModel:
    """An ONNX file as an operator. `provider` is one of onnxruntime's, in full or as "cuda"."""
    content = load_onnx(path).SerializeToString(deterministic=True)
    return OnnxModel(content, provider, name=name, file=str(Path(path).absolute()))


def _full_name(provider: str | None) -> str | None:
    import onnxruntime  # Slow to import.

    available = onnxruntime.get_available_providers()
    short = {full.removesuffix("ExecutionProvider").lower(): full for full in available}
    return provider and short.get(provider.lower(), provider)
