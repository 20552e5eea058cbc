"""Joins the two steps on each side of a device segment, and drops those that lead nowhere."""

from dataclasses import replace

from axfuse.ir.device.boundary import Depad, Dequantize, Pad, Quantize, Transfer
from axfuse.ir.fused.transfers import DepadDequantize, QuantizePad
from axfuse.ir.graph import Graph
from axfuse.ir.onnx.host import HostSegment
from axfuse.passes.rule import Answer, fusion


def drop_unused_outputs(graph: Graph) -> Graph:
    """Other operators stay even when nothing reads them, since they may draw or log."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not (
            isinstance(node.operator, Transfer | HostSegment) and needed.isdisjoint(node.outputs)
        ):
            kept.append(node)
            needed.update(node.inputs)
    return replace(graph, nodes=tuple(reversed(kept)))


@fusion(Quantize, Pad)
def fuse_quantize_pad(quantize: Quantize, pad: Pad) -> Answer:
    return QuantizePad(pad.info)


@fusion(Depad, Dequantize)
def fuse_depad_dequantize(depad: Depad, dequantize: Dequantize) -> Answer:
    return DepadDequantize(depad.info)
