"""What can be widened to 16 bits, and the pass that records a choice in the graph."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from axfuse.compiler.calibration.types import calibrated
from axfuse.compiler.cost.cycles import stage_cycles
from axfuse.compiler.stages import Stage, map_stages, rounded
from axfuse.ir.graph import Graph, Value
from axfuse.ir.region import retyped
from axfuse.ir.traits import Trait
from axfuse.ir.types import INT16
from axfuse.passes.partition import device_regions

# Even where the array hides it, a wider tensor takes memory and traffic.
_CYCLES_PER_BYTE = 1 / 256


@dataclass(frozen=True, eq=False)
class Candidate:
    """One layer's weights, or the tensors that share their codes through moves and selections."""

    name: str
    stages: tuple[Stage, ...]
    """The layer, or the stages that give or read the tensors."""
    tensors: frozenset[Value] = frozenset()

    @property
    def cost(self) -> float:
        """The cycles that it adds on the chip, where a wider operand takes further passes."""
        added = 0.0
        for stage in self.stages:
            reads = not self.tensors.isdisjoint(stage.inputs[:1] if stage.conv else stage.inputs)
            widths = (reads, not self.tensors, stage.output in self.tensors)
            given, weights, result = (16 if x else 8 for x in widths)
            added += stage_cycles(stage, given, weights, result) - stage_cycles(stage)
        return max(added, 0) + _CYCLES_PER_BYTE * sum(x.type.size for x in self.tensors) + 1

    @property
    def feeds_a_norm(self) -> bool:
        """Whether it is such a tensor as a transformer's residual stream, which no weights read."""
        readers = [x for x in self.stages if x.head and x.inputs and x.inputs[0] in self.tensors]
        return any(x.head_has(Trait.NORMALIZES) for x in readers) and not any(
            x.conv for x in readers
        )


def widen(graph: Graph, chosen: Collection[Candidate]) -> Graph:
    """Marks the chosen tensors and weights of a calibrated graph as int16."""
    graph, tensors = widen_weights(graph, chosen), tensors_of(chosen)
    own = (x for region in device_regions(graph) for x in rounded(region) if x in tensors)
    return retyped(graph, {x: replace(calibrated(x), codes=INT16) for x in own})


def widen_weights(graph: Graph, chosen: Collection[Candidate]) -> Graph:
    layers = {x.stages[0].graph for x in chosen if not x.tensors}
    return map_stages(graph, lambda x: replace(x, weight_dtype=INT16) if x.graph in layers else x)


def tensors_of(chosen: Collection[Candidate]) -> set[Value]:
    return {x for candidate in chosen for x in candidate.tensors}
