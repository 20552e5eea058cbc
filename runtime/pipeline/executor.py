"""Runs a graph with the fastest kernel that this host has for each node."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cv2

from axfuse.ir.dialects.fused.preprocess import ImageChain
from axfuse.ir.dialects.pipeline.routing import Each
from axfuse.ir.dialects.vision.geometry import record_geometry
from axfuse.ir.dialects.vision.image import inherit
from axfuse.ir.graph import Graph
from axfuse.ir.interpreter import as_result, run
from axfuse.ir.operator import Operator
from axfuse.ir.support.threads import requested_threads
from axfuse.runtime.context import run_context
from axfuse.runtime.kernels.dispatch import select_kernel
from axfuse.runtime.pipeline.ordering import Ticket
from axfuse.runtime.profiling import profiler


class Executor:
    def __init__(self, graph: Graph) -> None:
        if threads := requested_threads():  # OpenCV has only a process-wide setting.
            cv2.setNumThreads(threads)
        self.graph = graph
        self._kernels = [_kernel(node.operator) for node in graph.nodes]
        self._timed_kernels = list(map(profiler.timed, graph.nodes, self._kernels))
        stateful = [_stateful_in(node.operator) for node in graph.nodes]
        last = {id(x): index for index, inside in enumerate(stateful) for x in inside}
        self._last_calls = {
            index: [x for x in inside if last[id(x)] == index]
            for index, inside in enumerate(stateful)
            if inside
        }
        """For each node with stateful operators, those that no later node calls."""

    def __call__(self, *inputs: Any) -> Any:
        kernels = self._timed_kernels if profiler.profiles else self._kernels
        if ticket := run_context().ticket:
            ticket.executor, kernels = ticket.executor or self, kernels.copy()
            for index in self._last_calls:
                kernels[index] = partial(self._in_order, ticket, index, kernels[index])
        return as_result(run(self.graph, kernels, inputs))

    def _in_order(
        self, ticket: Ticket, index: int, kernel: Callable[..., Any], *inputs: Any
    ) -> Any:
        """A frame holds a stateful operator from its first call of it to its last."""
        operator = self.graph.nodes[index].operator
        if operator.stateful:  # Otherwise it is a loop, whose body's executor does the waiting.
            ticket.order.wait(ticket, operator)
        result = kernel(*inputs)
        if ticket.executor is self:
            ticket.order.release(ticket, self._last_calls[index])
        return result


def _kernel(operator: Operator) -> Callable[..., Any]:
    if isinstance(operator, Each):
        return partial(operator.map, Executor(operator.body))
    kernel = select_kernel(operator)
    if isinstance(operator, ImageChain):  # The unfused operators would record it too.
        return lambda source: record_geometry(inherit(kernel(source), source))
    return kernel


def _stateful_in(operator: Operator) -> list[Operator]:
    if isinstance(operator, Each):
        return [x for node in operator.body.nodes for x in _stateful_in(node.operator)]
    return [operator] if operator.stateful else []
