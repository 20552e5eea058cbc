"""What a model asks of the scheduler, and how that travels with its segments through lowering."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property

from axfuse.ir.dialects.device.boundary import DeviceSegment, Segment
from axfuse.ir.graph import Graph, Node
from axfuse.ir.model import Model
from axfuse.runtime.device_config import DeviceConfig


@dataclass(frozen=True, eq=False)
class Owner:
    """What the scheduler counts: one for each load, shared by its copies. Loads share `model`."""

    model: Model


@dataclass(frozen=True, eq=False)
class Claim:
    owner: Owner
    segment: Segment
    """The model's own, which every pipeline's copy stands for."""
    allocation: int | str | None
    config: DeviceConfig | None

    @cached_property
    def backend(self) -> str:
        """Any back end without a compiler runs our own programs, so the model's target decides."""
        if isinstance(self.segment, DeviceSegment):
            return str(self.owner.model.compilation.get("target", self.segment.backend))
        return self.segment.backend


def with_claims(
    graph: Graph, owner: Owner, allocation: int | str | None, config: DeviceConfig | None
) -> Graph:
    """The same graph to every rule and printer, since a claim is no parameter of its segment."""

    def marked(node: Node) -> Node:
        if not isinstance(node.operator, Segment):
            return node
        segment = copy.copy(node.operator)
        vars(segment)["_claim"] = Claim(owner, node.operator, allocation, config)
        return replace(node, operator=segment)

    return replace(graph, nodes=tuple(map(marked, graph.nodes)))


def claim_of(operator: object) -> Claim | None:
    return vars(operator).get("_claim") if isinstance(operator, Segment) else None
