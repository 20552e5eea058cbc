"""Which widenings the settings fix, and which they leave to a search."""

from collections.abc import Collection, Iterable, Mapping

from networkx.utils import UnionFind

from axfuse.compiler.placement import Placement
from axfuse.compiler.precision.widening import Candidate
from axfuse.compiler.quantization.ranges import scales_of
from axfuse.compiler.stages import Stage, all_stages
from axfuse.ir.graph import Graph, Value
from axfuse.ir.types import INT16
from axfuse.passes.partition import device_regions, matching


def _candidates(graph: Graph) -> list[Candidate]:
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


def choices(placement: Placement, staged: Graph) -> tuple[frozenset[Candidate], list[Candidate]]:
    """What is wide from the start, and what a search may widen."""
    config = placement.config
    if placement.prequantized or "int16" not in placement.target.precisions:
        return frozenset(), []
    every = _candidates(staged)
    names = [node.operator.name for node in placement.model.graph.nodes]
    fixed = {} if config.precision == "auto" else dict.fromkeys(every, config.precision)
    if not config.widening_setting:
        fixed |= dict.fromkeys(_at_the_ends(every, staged), "int8")
    fixed = {x: "int16" for x in every if x.feeds_a_norm} | fixed
    fixed |= _overridden(every, names, config.precision_overrides)
    wide = frozenset(x for x, precision in fixed.items() if precision == "int16")
    return wide, [x for x in every if x not in fixed]


def _overridden(
    every: Collection[Candidate], names: Collection[str], overrides: Mapping[str, str]
) -> dict[Candidate, str]:
    """A layer's precision is that of its weights, inputs and result. The later entry wins."""
    chosen: dict[Candidate, str] = {}
    for pattern, precision in overrides.items():
        matched = matching(names, [pattern], "precision_overrides")
        found = (x for x in every if any(matched.intersection(y.names) for y in x.stages))
        chosen |= dict.fromkeys(found, precision)
    return chosen


def _at_the_ends(every: Iterable[Candidate], graph: Graph) -> set[Candidate]:
    """Those that would widen a segment's input or output."""
    ends = {x for region in device_regions(graph) for x in (*region.inputs, *region.outputs)}
    return {x for x in every if x.tensors & ends}


def int16_mac_share(lowered: Graph) -> float:
    """Of the device's multiply-accumulates, those that have a 16-bit operand."""
    stages = all_stages(lowered)
    wide = (
        x
        for x in stages
        if x.head and INT16 in (x.weight_dtype, *(scales_of(y).dtype for y in x.head.inputs))
    )
    return sum(x.macs_in_all for x in wide) / (sum(x.macs_in_all for x in stages) or 1)
