"""Kernel selection: chooses the implementation of each operator."""

from collections.abc import Callable, Mapping
from typing import Any

from axfuse.ir.dialects.device.boundary import DeviceSegment, Segment
from axfuse.ir.dialects.fused.decode import DecodeSurvivors, RankCodes
from axfuse.ir.dialects.fused.preprocess import ImageChain, ImageToDevice
from axfuse.ir.dialects.fused.transfers import DepadDequantize, QuantizePad
from axfuse.ir.dialects.vision.boxes import Nms
from axfuse.ir.operator import Operator
from axfuse.runtime import emulator
from axfuse.runtime.jit.isa import Isa, select_isa
from axfuse.runtime.kernels.decode import decode_kernel, rank_kernel
from axfuse.runtime.kernels.nms import nms_kernel
from axfuse.runtime.kernels.opencl.devices import select_program
from axfuse.runtime.kernels.opencl.preprocess import opencl_kernel
from axfuse.runtime.kernels.preprocess import chain_kernel, image_to_device_kernel
from axfuse.runtime.kernels.transfers import depad_dequantize_kernel, quantize_pad_kernel
from axfuse.runtime.scheduler.scheduler import ScheduledSegment

# Exact classes only: a subclass may compute something else.
_KERNELS: Mapping[type[Operator], Callable[[Any, Isa], Callable[..., Any]]] = {
    DeviceSegment: lambda segment, isa: emulator.load(segment),  # Not bound to a scheduler.
    ImageChain: chain_kernel,
    ImageToDevice: image_to_device_kernel,
    QuantizePad: quantize_pad_kernel,
    DepadDequantize: depad_dequantize_kernel,
    DecodeSurvivors: decode_kernel,
    RankCodes: rank_kernel,
    Nms: nms_kernel,
}


def select_kernel(operator: Operator) -> Callable[..., Any]:
    """A run on a board, an OpenCL or native kernel, or else the operator itself."""
    if isinstance(operator, Segment) and (binding := operator.binding):
        return ScheduledSegment(binding, (id(binding.segment), select_isa()))
    if type(operator) is ImageToDevice and (program := select_program(operator.policy)):
        return opencl_kernel(operator, program)
    make = _KERNELS.get(type(operator))
    return make(operator, isa) if make and (isa := select_isa()) else operator
