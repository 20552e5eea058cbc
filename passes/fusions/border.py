"""Tells a device segment that a letterbox surrounds its input with one colour."""

from axfuse.ir.dialects.fused.preprocess import ImageToDevice
from axfuse.ir.dialects.fused.shortcuts import Border
from axfuse.ir.dialects.vision.color import ColorConvert
from axfuse.ir.dialects.vision.resizing import Letterbox
from axfuse.ir.graph import Graph, Node
from axfuse.passes.rule import Decline


def keep_border(graph: Graph, segment: Node) -> Border | Decline | None:
    source = graph.producers.get(segment.inputs[0])
    if not source or type(head := source.operator) is not ImageToDevice:
        return None
    converted = False
    for step in reversed(head.chain.steps):
        if isinstance(step, Letterbox):
            break
        converted |= isinstance(step, ColorConvert)
    else:
        return None
    if len(segment.inputs) > 1:
        return Decline("the segment has other inputs than the image")
    fill = step.fill(head.channels)
    if converted and len(set(fill)) > 1:
        return Decline("the border's colour is converted after the letterbox")
    pairs = zip(head.tables, head.samplings, strict=True)
    return Border(tuple(int(table[fill[sampling.channel]]) for table, sampling in pairs))
