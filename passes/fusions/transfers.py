"""Joins the steps to, from and between device segments, and drops those that lead nowhere."""

from dataclasses import replace

import numpy as np

from axfuse.ir.dialects.device.boundary import Depad, Dequantize, Pad, Quantize, Transfer
from axfuse.ir.dialects.fused.transfers import DepadDequantize, QuantizePad, Repad
from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.graph import Graph
from axfuse.ir.types import code_range
from axfuse.passes.rule import Answer, Decline, fusion


def drop_unused_outputs(graph: Graph) -> Graph:
    """Other operators stay even when nothing reads them, since they may draw or log."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        is_pure = isinstance(node.operator, Transfer | HostSegment)
        if not is_pure or needed.intersection(node.outputs):
            kept.append(node)
            needed.update(node.inputs)
    return replace(graph, nodes=tuple(reversed(kept)))


@fusion(Quantize, Pad)
def fuse_quantize_pad(quantize: Quantize, pad: Pad) -> Answer:
    return QuantizePad(pad.info)


@fusion(Depad, Dequantize)
def fuse_depad_dequantize(depad: Depad, dequantize: Dequantize) -> Answer:
    return DepadDequantize(depad.info)


@fusion(DepadDequantize, QuantizePad)
def fuse_repad(leaving: DepadDequantize, entering: QuantizePad) -> Answer:
    """A skip connection around a host island needs no float tensor."""
    lowest, highest = code_range(leaving.info.dtype)
    for codes in np.arange(lowest, highest + 1).reshape(-1, 256, 1):
        reals = leaving.info.quantization.dequantize(codes)
        if (entering.info.quantization.quantize(reals) != codes).any():
            return Decline("the two segments use different scales")
    return Repad(entering.info, leaving.info)
