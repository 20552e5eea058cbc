"""Groups a device region's operators into stages. Only a stage's result is rounded."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from axfuse.compiler.calibration.covariance import PatchCovariance
from axfuse.compiler.quantization.transposed import as_blockwise
from axfuse.compiler.quantization.weights import Weights
from axfuse.ir.dialects.device.limits import MAX_REGISTERS
from axfuse.ir.dialects.tensor.base import TensorOperator
from axfuse.ir.dialects.tensor.pointwise import Binary, Pow
from axfuse.ir.dialects.tensor.spatial import Conv, ConvTranspose, Pad
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.region import Region, map_regions
from axfuse.ir.traits import Trait
from axfuse.ir.types import INT8, Array, TensorType
from axfuse.passes.partition import DeviceRegion, device_regions

# The most registers that an operator and its operands take in a formula, and the final rounding.
_POWER_REGISTERS, _UNARY_REGISTERS, _BINARY_REGISTERS, _ROUNDING_REGISTERS = 48, 28, 12, 8


class Stage(Region):
    """An operator, the head, and the pointwise work that follows it. Either may be missing.

    The head's result is the tail's first input. Only behind a Conv, or with no head, does the
    tail have more.
    """

    covariance: PatchCovariance | None = field(default=None, repr=False)
    """From calibration on: how the inputs of the head's weights vary together."""
    weight_dtype: np.dtype[Any] = field(default=INT8, repr=False)
    weights: Weights | None = field(default=None, repr=False)
    """Those of `conv`, once they are rounded."""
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
        return _keeps_codes(self.graph.nodes[0])

    @cached_property
    def conv(self) -> Conv | None:
        """The convolution that the device runs for it."""
        operator = self.head and self.head.operator
        if isinstance(operator, ConvTranspose):
            return as_blockwise(operator, *self.inputs[0].shape[1:]).conv
        return operator if isinstance(operator, Conv) else None

    @property
    def macs_in_all(self) -> int:
        return self.head.macs if self.head else 0

    @property
    def names(self) -> tuple[str, ...]:
        """Those of its nodes."""
        return tuple(dict.fromkeys(x.operator.name for x in self.graph.nodes if x.operator.name))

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
    runs, outputs = _runs(region), set(region.outputs)
    last_of: dict[Node, Node] = {}
    members: dict[Node, list[Node]] = {}
    registers: Counter[Node] = Counter()
    for node in reversed(region.nodes):
        last, *others = {last_of[reader] for reader in region.readers[node.output]} or {node}
        joins = (
            not others
            and node.output not in outputs
            and runs[node.output] == runs[last.output]
            and _computes(node)
            and last.has(Trait.POINTWISE)
            and registers[last] + _registers(node) + _ROUNDING_REGISTERS <= MAX_REGISTERS
        )
        last_of[node] = last if joins else node
        members.setdefault(last_of[node], []).append(node)
        registers[last_of[node]] += _registers(node)
    return replace(region, nodes=tuple(stage_node(x[::-1]) for x in reversed(members.values())))


def rounded(region: Graph) -> list[Value]:
    """The values that need scales of their own."""
    return [*region.inputs, *(stage.output for stage in stages_of(region) if not stage.keeps_codes)]


def _keeps_codes(node: Node) -> bool:
    return node.has(Trait.SELECTS) or isinstance(node.operator, Pad)


def _computes(node: Node) -> bool:
    return bool(node.inputs) and not _keeps_codes(node)


def _registers(node: Node) -> int:
    if isinstance(node.operator, Binary):
        return _POWER_REGISTERS if isinstance(node.operator, Pow) else _BINARY_REGISTERS
    return _UNARY_REGISTERS if node.has(Trait.POINTWISE) else 0


def _runs(region: Graph) -> dict[Value, Hashable]:
    """Each value's run of pointwise work. A run goes by its head or, with none, its shape."""
    runs: dict[Value, Hashable] = {x: x.shape for x in (*region.inputs, *region.producers)}
    convs: dict[Hashable, int] = {
        node: i for i, node in enumerate(region.nodes) if isinstance(node.operator, Conv)
    }
    for node in filter(_computes, region.nodes):
        found = {runs[x] for x in node.inputs}
        if not node.has(Trait.POINTWISE):
            runs[node.output] = node
        elif any(x.shape != node.output.shape for x in node.inputs):
            continue
        elif len(found) == 1 or found & convs.keys():
            # Where runs meet, the latest Conv's goes on, and takes the other as its residual.
            runs[node.output] = max(found, key=lambda x: convs.get(x, -1))
    return runs


def stage_node(nodes: Sequence[Node]) -> Node:
    body = Graph(_read_by(nodes), tuple(nodes), nodes[-1].outputs)
    return Node(Stage(body, name=nodes[0].operator.name), body.inputs, body.outputs)


def _read_by(nodes: Sequence[Node]) -> tuple[Value, ...]:
    """The values that these nodes need from outside, once each."""
    inner = {node.output for node in nodes}
    return tuple(dict.fromkeys(x for node in nodes for x in node.inputs if x not in inner))
