"""Runs a float graph in onnxruntime, in pieces, since opening a session takes quadratic time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.onnx.session import open_session
from axfuse.ir.dialects.onnx.writer import to_onnx
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.interpreter import as_result, run
from axfuse.ir.region import flatten
from axfuse.ir.support.threads import thread_count
from axfuse.ir.types import Array
from axfuse.passes.partition import pieces

T = TypeVar("T")
R = TypeVar("R")

_NODES_IN_A_PIECE = 500
# The samples in flight hold their watched tensors, and onnxruntime about as much again.
_BYTES_IN_FLIGHT = 2**29


class Probe:
    """Gives some tensors of a float graph, from inside its regions too.

    It runs on one thread, since onnxruntime's sums depend on how it splits them.
    """

    def __init__(self, graph: Graph, watched: Iterable[Value]) -> None:
        graph, aliases = flatten(graph)
        # In execution order, so that an error names the first tensor to go wrong.
        order = {value: index for index, value in enumerate(graph.readers)}
        sources = {x: aliases.get(x, x) for x in watched}
        self.watched = sorted(sources, key=lambda x: order[sources[x]])
        wanted = tuple(sources[x] for x in self.watched)
        parts = pieces(graph.between(graph.inputs, wanted), _NODES_IN_A_PIECE)
        nodes = tuple(Node(HostSegment(part), part.inputs, part.outputs) for part in parts)
        self.graph = Graph(graph.inputs, nodes, wanted)
        self.steps = [
            partial(_run, open_session(to_onnx(part), optimize=True, threads=1)) for part in parts
        ]

    def __call__(self, inputs: Iterable[Array]) -> dict[Value, Array]:
        return dict(zip(self.watched, run(self.graph, self.steps, list(inputs)), strict=True))

    def each(self, samples: Iterable[Iterable[Array]]) -> Iterator[dict[Value, Array]]:
        return in_order(self, samples, self.bytes)

    @property
    def bytes(self) -> int:
        """Those of one sample's tensors."""
        return sum(4 * x.type.size for x in self.watched if x.type.is_static)


def in_order(function: Callable[[T], R], items: Iterable[T], bytes_each: int) -> Iterator[R]:
    """`map` on threads, which work only a few items ahead of the caller."""
    ahead = min(thread_count(), _BYTES_IN_FLIGHT // (bytes_each + 1))
    if thread_count() == 1 or not ahead:
        yield from map(function, items)
        return
    running: deque[Future[R]] = deque()
    with ThreadPoolExecutor(ahead) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _run(session: Any, *inputs: Any) -> Any:
    names = (x.name for x in session.get_inputs())
    return as_result(session.run(None, dict(zip(names, inputs, strict=True))))
