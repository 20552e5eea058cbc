"""What can be widened, and the pass that records a choice in the graph."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from networkx.utils import UnionFind

from axfuse.compiler.calibration.types import calibrated
from axfuse.compiler.estimate.cycles import stage_cycles
from axfuse.compiler.quantization.ranges import scales_of
from axfuse.compiler.stages import Stage, all_stages, map_stages, rounded
from axfuse.ir.graph import Graph, Value
from axfuse.ir.region import retyped
from axfuse.ir.traits import Trait
from axfuse.ir.types import INT16
from axfuse.passes.partition import device_regions, matching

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


def candidates(graph: Graph) -> list[Candidate]:
    stages = all_stages(graph)
    shared: UnionFind[Value] = UnionFind()
    for stage in stages:
        shared.union(stage.output, *(stage.inputs if stage.keeps_codes else ()))
    touching: dict[Value, dict[Stage, None]] = {}
    tensors: dict[Value, set[Value]] = {}
    for stage in stages:
        for x in (*stage.inputs, stage.output):
            touching.setdefault(shared[x], {})[stage] = None
            tensors.setdefault(shared[x], set()).add(x)
    found = [Candidate(f"the weights of {x.name!r}", (x,)) for x in stages if x.conv]
    for key, (first, *rest) in touching.items():
        role = "result" if first.output in tensors[key] and not first.keeps_codes else "input"
        name = f"the {role} of {first.name!r}"
        found.append(Candidate(name, (first, *rest), frozenset(tensors[key])))
    return found


def overridden(
    every: Collection[Candidate], names: Collection[str], overrides: Mapping[str, str]
) -> dict[Candidate, str]:
    """A layer's precision is that of its weights, inputs and result. The later entry wins."""
    chosen: dict[Candidate, str] = {}
    for pattern, precision in overrides.items():
        matched = matching(names, [pattern], "precision_overrides")
        found = (x for x in every if any(matched.intersection(y.names) for y in x.stages))
        chosen |= dict.fromkeys(found, precision)
    return chosen


def at_the_ends(every: Iterable[Candidate], graph: Graph) -> set[Candidate]:
    """Those that would widen a segment's input or output."""
    ends = {x for region in device_regions(graph) for x in (*region.inputs, *region.outputs)}
    return {x for x in every if x.tensors & ends}


def widen(graph: Graph, chosen: Collection[Candidate]) -> Graph:
    """Marks the chosen tensors and weights of a calibrated graph as int16."""
    layers = {x.stages[0].graph for x in chosen if not x.tensors}
    tensors = {x for candidate in chosen for x in candidate.tensors}
    graph = map_stages(graph, lambda x: replace(x, weight_dtype=INT16) if x.graph in layers else x)
    own = (x for region in device_regions(graph) for x in rounded(region) if x in tensors)
    return retyped(graph, {x: replace(calibrated(x), codes=INT16) for x in own})


def int16_mac_share(lowered: Graph) -> float:
    """Of the device's multiply-accumulates, those that have a 16-bit operand."""
    stages = all_stages(lowered)
    wide = (
        x
        for x in stages
        if x.head and INT16 in (x.weight_dtype, *(scales_of(y).dtype for y in x.head.inputs))
    )
    return sum(x.macs_in_all for x in wide) / (sum(x.macs_in_all for x in stages) or 1)
