"""Runs a graph with the fastest kernel that this host has for each node."""

from functools import partial
from typing import Any

import cv2

from axfuse.ir.graph import Graph
from axfuse.ir.interpreter import as_result, run
from axfuse.ir.operator import Operator
from axfuse.ir.plumbing import Each
from axfuse.ir.threads import requested_threads
from axfuse.runtime.kernels.selection import Step, select_kernel
from axfuse.runtime.profiling import open_profiles, timed


class Executor:
    def __init__(self, graph: Graph) -> None:
        if threads := requested_threads():  # OpenCV's setting is the whole process's.
            cv2.setNumThreads(threads)
        self.graph = graph
        self._steps = [self._kernel(node.operator) for node in graph.nodes]
        self._timed_steps = list(map(timed, graph.nodes, self._steps))

    def _kernel(self, operator: Operator) -> Step:
        if isinstance(operator, Each):
            return partial(operator.map, Executor(operator.body))
        return select_kernel(operator)

    def __call__(self, *inputs: Any) -> Any:
        steps = self._timed_steps if open_profiles else self._steps
        return as_result(run(self.graph, steps, inputs))
