"""Takes large offsets off the device's outputs, so that a result of 1000 ± 1 keeps its variation.

Every grid holds 0, so all the codes between 0 and such a result would go unused.
"""

from dataclasses import replace

import numpy as np

from axfuse.compiler.calibration.statistics import Statistics
from axfuse.compiler.calibration.types import calibrated, statistics
from axfuse.compiler.stages import Stage, stage_node
from axfuse.ir.dialects.onnx.host import OFFSETS
from axfuse.ir.dialects.tensor.pointwise import Add
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.types import Array
from axfuse.passes.partition import DeviceRegion, HostRegion

# An offset is taken off if it is this many times the range's width. Logits stay below the size
# given here, and postamble kernels expect them as they are, so they need the second factor.
_FAR, _LARGEST_LOGIT, _VERY_FAR = 16, 32, 256
_FEWEST_ELEMENTS = 8


def center_outputs(graph: Graph) -> Graph:
    """The last stage subtracts the offset, and the host adds it again."""
    nodes: list[Node] = []
    for node in graph.nodes:
        if not isinstance(node.operator, DeviceRegion):
            nodes.append(node)
            continue
        region, restoring = node.operator.graph, list[Node]()
        for y in region.outputs:
            stage = region.producers[y].operator
            assert isinstance(stage, Stage)
            if (
                stage.keeps_codes
                or region.readers[y]
                or not (offset := _offset(statistics(y))).any()
            ):
                continue
            seen = statistics(y).shifted(-offset)
            centered = Value(replace(calibrated(y), statistics=seen), y.name)
            inner, by_channel = Value(y.type), offset[:, None, None]
            *first, last = stage.graph.nodes
            subtract = Node(Add(-by_channel, name=stage.name), (inner,), (centered,))
            longer = stage_node([*first, replace(last, outputs=(inner,)), subtract])
            region = Graph(
                region.inputs,
                tuple(longer if x.output is y else x for x in region.nodes),
                tuple(centered if x is y else x for x in region.outputs),
            )
            restoring.append(Node(Add(by_channel, name=stage.name), (centered,), (y,)))
        nodes.append(Node(DeviceRegion(region), region.inputs, region.outputs))
        for add in restoring:
            part = Graph(add.inputs, (add,), add.outputs)
            nodes.append(replace(add, operator=HostRegion(part, ("",), name=OFFSETS)))
    return replace(graph, nodes=tuple(nodes))


def _offset(seen: Statistics) -> Array:
    """For each channel, or 0."""
    size, width = np.abs(seen.mean), seen.high - seen.low
    factor = np.where(size > _LARGEST_LOGIT, _FAR, _VERY_FAR)
    is_far = (size > factor * width) & (width > 0) & (seen.count >= _FEWEST_ELEMENTS)
    return np.where(is_far, seen.mean, 0).astype(np.float32)
