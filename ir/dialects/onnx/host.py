"""A part of a model that runs on the host, in onnxruntime."""

from functools import partial
from typing import Any

from axfuse.ir.dialects.onnx.session import LazySession
from axfuse.ir.dialects.onnx.writer import to_onnx
from axfuse.ir.graph import Graph
from axfuse.ir.interpreter import as_result
from axfuse.ir.operator import Primitive
from axfuse.ir.types import TensorType

OFFSETS = "offsets"
"""The name of a segment that adds what the device has taken off an output before rounding it."""


class HostSegment(Primitive):
    """Runs unoptimized, so that each operator gives the same bits here as it does alone."""

    graph: Graph

    def __post_init__(self) -> None:
        # Made now, though it opens later, so that snapshots share it.
        self._session = LazySession(partial(to_onnx, self.graph))

    def __call__(self, *inputs: Any) -> Any:
        return as_result(self._session.run(inputs))

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.graph.result_types(inputs)
