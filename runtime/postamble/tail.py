"""Where a compiled model's tail begins, and what it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from axfuse.ir.dialects.device.boundary import Dequantize, Segment, TensorInfo, Transfer
from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.tensor.movement import Movement
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.operator import Operator


@dataclass(frozen=True, eq=False)
class DeviceOutput:
    info: TensorInfo
    buffer: Value
    real: Value


@dataclass(frozen=True, eq=False)
class Tail:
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
            elif not isinstance(node.operator, Transfer) and self._known(steps) & {*node.inputs}:
                steps.append(node)
        return tuple(steps)

    def _known(self, steps: Sequence[Node]) -> set[Value]:
        """The device's outputs, and what these steps make."""
        return {*self._dequantized, *(y for node in steps for y in node.outputs)}

    @cached_property
    def results(self) -> tuple[Value, ...]:
        """The model's outputs, except those that the host makes apart from the tail."""
        made = self._known(self.steps)
        return tuple(y for y in self.model.outputs if y in made)

    @cached_property
    def sources(self) -> tuple[DeviceOutput, ...]:
        """The device outputs that the tail reads or the model returns, from any segment."""
        if not self.steps:
            return tuple(self._dequantized[y] for y in dict.fromkeys(self.results))
        needed = {*self.results, *(x for node in self.steps for x in node.inputs)}
        return tuple(source for real, source in self._dequantized.items() if real in needed)

    @property
    def reads_only_the_device(self) -> bool:
        return self._known(self.steps).issuperset(x for node in self.steps for x in node.inputs)

    @property
    def is_whole_result(self) -> bool:
        return self.results == self.model.outputs

    @property
    def operators(self) -> list[Operator]:
        parts = (
            step.operator.graph.nodes if isinstance(step.operator, HostSegment) else [step]
            for step in self.steps
        )
        return [node.operator for nodes in parts for node in nodes]

    @property
    def computes(self) -> bool:
        """False if it at most reshapes and joins the device's outputs."""
        return not all(isinstance(operator, Movement) for operator in self.operators)

    @property
    def graph(self) -> Graph:
        return Graph(tuple(source.real for source in self.sources), self.steps, self.results)
