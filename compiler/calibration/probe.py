"""Runs a float graph in onnxruntime, in pieces, since opening a session takes quadratic time."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.onnx.session import open_session
from axfuse.ir.dialects.onnx.writer import to_onnx
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.interpreter import as_result, run
from axfuse.ir.types import Array
from axfuse.passes.partition import pieces

_NODES_IN_A_PIECE = 500


class Probe:
    """Gives some tensors of a float graph.

    It runs on one thread, since onnxruntime's sums depend on how it splits them.
    """

    def __init__(self, graph: Graph, watched: Iterable[Value]) -> None:
        # In execution order, so that an error names the first tensor to go wrong.
        wanted = set(watched)
        self.watched = [value for value in graph.readers if value in wanted]
        parts = pieces(graph.between(graph.inputs, self.watched), _NODES_IN_A_PIECE)
        nodes = tuple(Node(HostSegment(part), part.inputs, part.outputs) for part in parts)
        self.graph = Graph(graph.inputs, nodes, tuple(self.watched))
        self.steps = [
            partial(_run, open_session(to_onnx(part), optimize=True, threads=1)) for part in parts
        ]

    def __call__(self, inputs: Iterable[Array]) -> dict[Value, Array]:
        return dict(zip(self.watched, run(self.graph, self.steps, list(inputs)), strict=True))


def _run(session: Any, *inputs: Any) -> Any:
    names = (x.name for x in session.get_inputs())
    return as_result(session.run(None, dict(zip(names, inputs, strict=True))))
