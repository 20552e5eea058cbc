"""What a loaded model asks of the scheduler."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property

from axfuse.ir.dialects.device.boundary import DeviceSegment, Segment
from axfuse.ir.dialects.fused.shortcuts import Shortcuts
from axfuse.ir.graph import Graph, Node
from axfuse.ir.model import Model
from axfuse.runtime.device_config import DeviceConfig


@dataclass(frozen=True, eq=False)
class Lease:
    """Holds cores until it is garbage collected. Each `op.load` makes one, which copies share."""

    model: Model


@dataclass(frozen=True, eq=False)
class Binding:
    """All that the scheduler needs to run one segment."""

    lease: Lease
    segment: Segment
    """The model's original segment, so that its copies share one loaded instance."""
    core_allocation: int | str | None
    config: DeviceConfig | None
    shortcuts: Shortcuts | None = None

    @cached_property
    def backend(self) -> str:
        """Any back end without a compiler runs our own programs, so the model's target decides."""
        if isinstance(self.segment, DeviceSegment):
            return str(self.lease.model.compilation.get("target", self.segment.backend))
        return self.segment.backend


def bind_segments(
    graph: Graph, lease: Lease, core_allocation: int | str | None, config: DeviceConfig | None
) -> Graph:
    """The graph with copies of its segments, whose `binding` is set."""

    def bound(node: Node) -> Node:
        if not isinstance(node.operator, Segment):
            return node
        binding = Binding(lease, node.operator, core_allocation, config)
        return replace(node, operator=with_binding(node.operator, binding))

    return replace(graph, nodes=tuple(map(bound, graph.nodes)))


def with_binding(segment: Segment, binding: Binding) -> Segment:
    segment = copy.copy(segment)
    # Plain assignment would verify the whole device program again.
    object.__setattr__(segment, "binding", binding)
    return segment
