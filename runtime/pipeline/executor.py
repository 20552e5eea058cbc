"""Runs a graph with the fastest kernel that this host has for each node."""

from functools import partial
from typing import Any

import cv2

from axfuse.ir.dialects.fused.preprocess import ImageChain
from axfuse.ir.dialects.pipeline.routing import Each
from axfuse.ir.dialects.vision.geometry import placed
from axfuse.ir.graph import Graph
from axfuse.ir.interpreter import as_result, run
from axfuse.ir.operator import Operator
from axfuse.ir.support.threads import requested_threads
from axfuse.runtime.kernels.dispatch import Step, select_kernel
from axfuse.runtime.pipeline.turns import Turn, current_turn
from axfuse.runtime.profiling import open_profiles, timed


class Executor:
    def __init__(self, graph: Graph) -> None:
        if threads := requested_threads():  # OpenCV's setting is the whole process's.
            cv2.setNumThreads(threads)
        self.graph = graph
        self._steps = [self._kernel(node.operator) for node in graph.nodes]
        self._timed_steps = list(map(timed, graph.nodes, self._steps))
        self._stateful = {
            index: inside
            for index, node in enumerate(graph.nodes)
            if (inside := _stateful_in(node.operator))
        }

    def _kernel(self, operator: Operator) -> Step:
        if isinstance(operator, Each):
            return partial(operator.map, Executor(operator.body))
        kernel = select_kernel(operator)
        if isinstance(operator, ImageChain):  # As the operators that it stands for do.
            return lambda source: placed(kernel(source))
        return kernel

    def __call__(self, *inputs: Any) -> Any:
        steps = self._timed_steps if open_profiles else self._steps
        if turn := current_turn.get():
            turn.owner = turn.owner or self
            steps = self._taking_turns(steps, turn)
        return as_result(run(self.graph, steps, inputs))

    def _taking_turns(self, steps: list[Step], turn: Turn) -> list[Step]:
        """A frame holds a stateful operator from its first call of it to its last."""
        steps = steps.copy()
        last = {id(x): index for index, inside in self._stateful.items() for x in inside}
        for index, inside in self._stateful.items():
            done = [x for x in inside if last[id(x)] == index and turn.owner is self]
            operator = self.graph.nodes[index].operator
            steps[index] = partial(_in_turn, turn, operator, done, steps[index])
        return steps


def _stateful_in(operator: Operator) -> list[Operator]:
    if isinstance(operator, Each):
        return [x for node in operator.body.nodes for x in _stateful_in(node.operator)]
    return [operator] if operator.stateful else []


def _in_turn(turn: Turn, operator: Operator, done: list[Operator], step: Step, *inputs: Any) -> Any:
    if operator.stateful:  # A loop's body waits for itself.
        turn.line.wait(turn, operator)
    result = step(*inputs)
    turn.line.release(turn, done)
    return result
