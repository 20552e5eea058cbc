"""Runs a graph with the fastest kernel that this host has for each node."""

from collections.abc import Mapping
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
    def __init__(
        self, graph: Graph, policy: str, parts: Mapping[int, tuple[Operator, str]]
    ) -> None:
        """`parts` has the operators with a policy of their own, by their id."""
        if threads := requested_threads():  # OpenCV's setting is the whole process's.
            cv2.setNumThreads(threads)
        self.graph, self._policy, self._parts = graph, policy, parts
        self._steps = [self._kernel(node.operator) for node in graph.nodes]
        self._timed_steps = list(map(timed, graph.nodes, self._steps))

    def _kernel(self, operator: Operator) -> Step:
        if isinstance(operator, Each):
            return partial(operator.map, Executor(operator.body, self._policy, self._parts))
        _, policy = self._parts.get(id(operator), (operator, self._policy))
        return select_kernel(operator, policy)

    def __call__(self, *inputs: Any) -> Any:
        steps = self._timed_steps if open_profiles else self._steps
        return as_result(run(self.graph, steps, inputs))
