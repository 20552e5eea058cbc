"""Groups a device region's operators into stages. Only a stage's result is rounded."""

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import cast

from axfuse.compiler.calibration.covariance import PatchCovariance
from axfuse.ir.dialects.tensor.base import TensorOperator
from axfuse.ir.dialects.tensor.spatial import Conv
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.region import Region, map_regions
from axfuse.ir.traits import Trait
from axfuse.ir.types import Array, TensorType
from axfuse.passes.partition import DeviceRegion, device_regions

_COMPUTES = Trait.POINTWISE | Trait.HAS_WEIGHTS | Trait.AVERAGES


class Stage(Region):
    """An operator, the head, and the pointwise work that follows it. Either may be missing.

    The head's result is the tail's first input. Only behind a Conv, or with no head, does the
    tail have more.
    """

    covariance: PatchCovariance | None = field(default=None, repr=False)
    """From calibration on: how the inputs of the head's weights vary together."""
    program: Graph | None = None
    """From lowering on: the device layers that do its work."""

    @property
    def inputs(self) -> tuple[Value, ...]:
        return (*self.head.inputs, *self.tail.inputs[1:]) if self.head else self.tail.inputs

    @property
    def output(self) -> Value:
        return self.graph.outputs[0]

    @property
    def head(self) -> Node | None:
        return None if self.graph.nodes[0].has(Trait.POINTWISE) else self.graph.nodes[0]

    @cached_property
    def tail(self) -> Graph:
        nodes = self.graph.nodes[bool(self.head) :]
        inputs = dict.fromkeys([*(self.head.outputs if self.head else ()), *_read_by(nodes)])
        return Graph(tuple(inputs), nodes, self.graph.outputs)

    @property
    def keeps_codes(self) -> bool:
        """Whether it only selects among its inputs' codes, so that their scales carry over."""
        return not self.graph.nodes[0].has(_COMPUTES)

    def head_has(self, traits: Trait) -> bool:
        return self.head is not None and self.head.has(traits)

    def move_channels(self, *inputs: Array) -> Array:
        return cast(TensorOperator, self.graph.nodes[0].operator).move_channels(*inputs)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        if self.program:
            floats = [*inputs, self.output.type]
            codes = [x.type for x in (*self.program.inputs, *self.program.outputs)]
            if [x.quantization for x in floats] != [x.quantization for x in codes]:
                raise ValueError("its program was lowered for other scales")
        return super().infer(*inputs)


def form_stages(graph: Graph) -> Graph:
    """Puts each operator of each device region in a `Stage`."""
    return map_regions(graph, DeviceRegion, _staged)


def stages_of(region: Graph) -> list[Stage]:
    return [node.operator for node in region.nodes if isinstance(node.operator, Stage)]


def all_stages(graph: Graph) -> list[Stage]:
    return [stage for region in device_regions(graph) for stage in stages_of(region)]


def map_stages(graph: Graph, function: Callable[[Stage], Stage]) -> Graph:
    def mapped(region: Graph) -> Graph:
        pairs = zip(region.nodes, stages_of(region), strict=True)
        return replace(region, nodes=tuple(replace(x, operator=function(y)) for x, y in pairs))

    return map_regions(graph, DeviceRegion, mapped)


def _staged(region: Graph) -> Graph:
    origins = _origins(region)
    outputs = set(region.outputs)
    last_of: dict[Node, Node] = {}
    members: dict[Node, list[Node]] = {}
    for node in reversed(region.nodes):
        last, *others = {last_of[reader] for reader in region.readers[node.output]} or {node}
        joins = (
            not others
            and node.output not in outputs
            and origins[node.output] is origins[last.output]
            and node.has(_COMPUTES)
        )
        last_of[node] = last if joins else node
        members.setdefault(last_of[node], []).append(node)
    return replace(region, nodes=tuple(_stage(x[::-1]) for x in reversed(members.values())))


def rounded(region: Graph) -> list[Value]:
    """The values that need scales of their own."""
    return [*region.inputs, *(stage.output for stage in stages_of(region) if not stage.keeps_codes)]


def _origins(region: Graph) -> dict[Value, Value]:
    """For each value, the one at which its run of pointwise work starts."""
    origins = {value: value for value in (*region.inputs, *region.producers)}
    convs = {n.output: i for i, n in enumerate(region.nodes) if isinstance(n.operator, Conv)}
    for node in region.nodes:
        broadcasts = any(x.type.shape != node.output.type.shape for x in node.inputs)
        if broadcasts or not node.has(Trait.POINTWISE):
            continue
        found = {origins[x] for x in node.inputs}
        if len(found) == 1:
            origins[node.output] = found.pop()
        elif found & convs.keys():
            # Where runs meet, the latest Conv's goes on, and takes the other as its residual.
            origins[node.output] = max(found, key=lambda x: convs.get(x, -1))
    return origins


def _stage(nodes: list[Node]) -> Node:
    body = Graph(_read_by(nodes), tuple(nodes), nodes[-1].outputs)
    return Node(Stage(body, name=nodes[0].operator.name), body.inputs, body.outputs)


def _read_by(nodes: Sequence[Node]) -> tuple[Value, ...]:
    """The values that these nodes need from outside, once each."""
    inner = {node.output for node in nodes}
    return tuple(dict.fromkeys(x for node in nodes for x in node.inputs if x not in inner))
