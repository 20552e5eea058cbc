"""Carries scales through the stages that keep their inputs' codes, and from region to region."""

from dataclasses import replace

import numpy as np

from axfuse.compiler.quantization.ranges import Range, scales_of, with_scales
from axfuse.compiler.stages import Stage, rounded, stages_of
from axfuse.ir.dialects.tensor.channelwise import Rearrange
from axfuse.ir.dialects.tensor.spatial import Pad
from axfuse.ir.graph import Graph, Value
from axfuse.ir.types import Array, Quantization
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
    given = [_admitting(stage, x) for x in inputs]
    return Quantization(
        stage.move_channels(*(x.scale for x in given)),
        stage.move_channels(*(x.zero_point for x in given)),
    )


def _admitting(stage: Stage, grid: Quantization) -> Quantization:
    """The input's grid, or a coarser one if the stage's result cannot be held on that."""
    held = Range.of(grid)
    match stage.graph.nodes[0].operator:
        case Pad(value=value) if np.any((value < held.low) | (value > held.high)):
            return held.hull(Range(np.array(value), np.array(value))).quantization(grid.dtype)
        case Rearrange(sources=sources) if not _are_alike(grid, sources):
            return held.tied(sources).quantization(grid.dtype)
    return grid


def _are_alike(grid: Quantization, columns: Array) -> bool:
    return all((x[columns] == x[columns[0]]).all() for x in (grid.scale, grid.zero_point))
