"""Carries scales through the stages that keep their inputs' codes, and from region to region."""

from dataclasses import replace

import numpy as np

from axfuse.compiler.quantization.ranges import Range, scales_of, with_scales
from axfuse.compiler.stages import Stage, rounded, stages_of
from axfuse.ir.dialects.tensor.spatial import Pad
from axfuse.ir.graph import Graph, Value
from axfuse.ir.types import Quantization
from axfuse.passes.partition import DeviceRegion


def propagate_scales(graph: Graph) -> Graph:
    """After this, every value that a stage reads or gives has a quantization."""
    returned: dict[Value, Quantization] = {}
    nodes = []
    for node in graph.nodes:
        if isinstance(node.operator, DeviceRegion):
            region = node.operator.graph
            scales = {x: scales_of(x) for x in rounded(region)}
            # What comes straight from an earlier region keeps its codes, and isn't rounded twice.
            given = zip(region.inputs, node.inputs, strict=True)
            scales |= {inner: returned[outer] for inner, outer in given if outer in returned}
            for stage in stages_of(region):
                if stage.keeps_codes:
                    scales[stage.output] = _kept(stage, [scales[x] for x in stage.inputs])
            returned.update(zip(node.outputs, (scales[y] for y in region.outputs), strict=True))
            node = replace(node, operator=DeviceRegion(with_scales(region, scales)))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _kept(stage: Stage, inputs: list[Quantization]) -> Quantization:
    kept = Quantization(
        stage.move_channels(*(x.scale for x in inputs)),
        stage.move_channels(*(x.zero_point for x in inputs)),
    )
    if isinstance(pad := stage.graph.nodes[0].operator, Pad):
        low, high = (kept.dequantize(np.array(code)) for code in (-128, 127))
        if np.any((pad.value < low) | (pad.value > high)):
            return Range(np.minimum(low, pad.value), np.maximum(high, pad.value)).quantization()
    return kept
