"""Joins the two steps on each side of a device segment."""

from axfuse.ir.device.boundary import Depad, Dequantize, Pad, Quantize
from axfuse.ir.fused.transfers import DepadDequantize, QuantizePad
from axfuse.passes.rule import Answer, fusion


@fusion(Quantize, Pad)
def fuse_quantize_pad(quantize: Quantize, pad: Pad) -> Answer:
    return QuantizePad(pad.info)


@fusion(Depad, Dequantize)
def fuse_depad_dequantize(depad: Depad, dequantize: Dequantize) -> Answer:
    return DepadDequantize(depad.info)
