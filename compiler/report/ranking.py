"""The layers, by the error that each causes at the outputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from axfuse.compiler.precision.sensitivity import Evidence, blame
from axfuse.compiler.report.comparison import EXACT_DB, ChannelGroup, Reference
from axfuse.compiler.report.summary import LayerError
from axfuse.compiler.stages import Stage, stages_of
from axfuse.ir.graph import Graph, Value
from axfuse.ir.region import flatten
from axfuse.passes.partition import device_regions


def rank(evidence: Evidence, groups: Sequence[ChannelGroup]) -> list[LayerError]:
    """A region's inputs count as rounded by the layers that read them."""
    calibrated, blamed = evidence.calibrated, blame(evidence)
    worst = _worst_reached(flatten(calibrated)[0], evidence.references, groups)
    layers = []
    for region in device_regions(calibrated):
        entering = {x: [y for y in _readers(region, x) if not y.keeps_codes] for x in region.inputs}
        for stage in stages_of(region):
            if stage.keeps_codes or not stage.inputs:
                continue
            own = [stage.output, *(x for x, readers in entering.items() if stage in readers)]
            noise = sum(
                (blamed.tensors.get(x, 0) for x in own), blamed.weights.get(stage.output, 0)
            )
            snr_db = float(np.clip(-10 * np.log10(noise + 1e-300), -EXACT_DB, EXACT_DB))
            names = [name for x in (stage, *_readers(region, stage.output)) for name in x.names]
            label = worst[stage.output].label if stage.output in worst else ""
            kind = stage.graph.nodes[0].operator.kind()
            layers.append(LayerError(stage.name, kind, snr_db, label, tuple(dict.fromkeys(names))))
    return sorted(layers, key=lambda x: x.snr_db)


def _worst_reached(
    graph: Graph, references: Mapping[Value, Reference], groups: Sequence[ChannelGroup]
) -> dict[Value, ChannelGroup]:
    def severity(group: ChannelGroup) -> tuple[bool, float]:
        return not group.collapsed, group.snr_db

    worst = {
        x: min((group for group in groups if group.output == reference.name), key=severity)
        for x, reference in references.items()
    }
    for node in reversed(graph.nodes):
        if reached := [worst[y] for y in node.outputs if y in worst]:
            for x in node.inputs:
                worst[x] = min(*reached, worst.get(x, reached[0]), key=severity)
    return worst


def _readers(region: Graph, value: Value) -> list[Stage]:
    """The stages that compute with `value`, or move it on their way there."""
    found, pending = dict[Stage, None](), [value]
    while pending:
        for stage in (node.operator for node in region.readers[pending.pop()]):
            if isinstance(stage, Stage) and stage not in found:
                found[stage] = None
                pending += [stage.output] if stage.keeps_codes else []
    return list(found)
