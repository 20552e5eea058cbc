"""Finds a compiled model's own postamble in its graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from axfuse.ir.dialects.device.boundary import Dequantize, Segment, TensorInfo, Transfer
from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.tensor.movement import Movement
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.operator import Operator
from axfuse.ir.types import TensorType


@dataclass(frozen=True, eq=False)
class DeviceOutput:
    info: TensorInfo
    buffer: Value
    """The padded buffer of codes."""
    real: Value
    """The same tensor, dequantized."""


@dataclass(frozen=True, eq=False)
class DefaultPostamble:
    """The host's work on the device's outputs, after the last device segment."""

    model: Graph

    @cached_property
    def _dequantized(self) -> dict[Value, DeviceOutput]:
        found = {}
        for node in self.model.nodes:
            if isinstance(node.operator, Dequantize):
                (buffer,) = self.model.producers[node.inputs[0]].inputs
                found[node.output] = DeviceOutput(node.operator.info, buffer, node.output)
        return found

    @cached_property
    def steps(self) -> tuple[Node, ...]:
        steps: list[Node] = []
        for node in self.model.nodes:
            if isinstance(node.operator, Segment):
                steps.clear()
            elif not isinstance(node.operator, Transfer) and self._available(steps) & {
                *node.inputs
            }:
                steps.append(node)
        return tuple(steps)

    def _available(self, steps: Sequence[Node]) -> set[Value]:
        """The values that exist after these steps: the device's outputs, and the steps' results."""
        return {*self._dequantized, *(y for node in steps for y in node.outputs)}

    @cached_property
    def results(self) -> tuple[Value, ...]:
        """The model's outputs, except those that the host computes outside the postamble."""
        made = self._available(self.steps)
        return tuple(y for y in self.model.outputs if y in made)

    @property
    def types(self) -> tuple[TensorType, ...]:
        return tuple(y.type for y in self.results)

    @cached_property
    def sources(self) -> tuple[DeviceOutput, ...]:
        """The device outputs that the postamble reads or the model returns, from any segment."""
        if not self.steps:
            return tuple(self._dequantized[y] for y in dict.fromkeys(self.results))
        needed = {*self.results, *(x for node in self.steps for x in node.inputs)}
        return tuple(source for real, source in self._dequantized.items() if real in needed)

    @property
    def reads_only_the_device(self) -> bool:
        return self._available(self.steps).issuperset(x for node in self.steps for x in node.inputs)

    @property
    def gives_all_outputs(self) -> bool:
        return self.results == self.model.outputs

    @property
    def operators(self) -> list[Operator]:
        parts = (
            step.operator.graph.nodes if isinstance(step.operator, HostSegment) else [step]
            for step in self.steps
        )
        return [node.operator for nodes in parts for node in nodes]

    @property
    def has_arithmetic(self) -> bool:
        """False if it at most reshapes and joins the device's outputs."""
        return not all(isinstance(operator, Movement) for operator in self.operators)

    @property
    def graph(self) -> Graph:
        return Graph(tuple(source.real for source in self.sources), self.steps, self.results)
