"""Chooses what runs for each operator."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from axfuse.ir.device.boundary import DeviceSegment
from axfuse.ir.fused.head import ImageChain, ImageToDevice
from axfuse.ir.fused.tail import DecodeSurvivors, RankCodes
from axfuse.ir.fused.transfers import DepadDequantize, QuantizePad
from axfuse.ir.operator import Operator
from axfuse.ir.vision.boxes import Nms
from axfuse.runtime import emulator
from axfuse.runtime.jit.isa import Isa, select_isa
from axfuse.runtime.kernels.head import chain_kernel, head_kernel
from axfuse.runtime.kernels.nms import nms_kernel
from axfuse.runtime.kernels.opencl.devices import select_program
from axfuse.runtime.kernels.opencl.head import opencl_head_kernel
from axfuse.runtime.kernels.tail import rank_kernel, tail_kernel
from axfuse.runtime.kernels.transfers import depad_dequantize_kernel, quantize_pad_kernel

Step: TypeAlias = Callable[..., Any]

_loaded: WeakValueDictionary[tuple[int, Isa], Step] = WeakValueDictionary()


def _device_kernel(segment: DeviceSegment, isa: Isa) -> Step:
    """Pipelines that hold the same segment share its packed weights and its arenas."""
    if (kernel := _loaded.get((id(segment), isa))) is None:
        run = emulator.load(segment)
        # The default keeps the segment alive, and so its id unused, for as long as the entry.
        kernel = _loaded[id(segment), isa] = lambda *buffers, _held=segment: run(*buffers)
    return kernel


# Exact classes only: a subclass may mean something else.
_KERNELS: Mapping[type[Operator], Callable[[Any, Isa], Step]] = {
    DeviceSegment: _device_kernel,
    ImageChain: chain_kernel,
    ImageToDevice: head_kernel,
    QuantizePad: quantize_pad_kernel,
    DepadDequantize: depad_dequantize_kernel,
    DecodeSurvivors: tail_kernel,
    RankCodes: rank_kernel,
    Nms: nms_kernel,
}


def select_kernel(operator: Operator) -> Step:
    """An OpenCL kernel if a head's policy finds a device, a native one, or else the operator."""
    if type(operator) is ImageToDevice and (program := select_program(operator.policy)):
        return opencl_head_kernel(operator, program)
    make = _KERNELS.get(type(operator))
    return make(operator, isa) if make and (isa := select_isa()) else operator
