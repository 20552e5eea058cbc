"""Constant codes. They are read in place, unless an output or a Concat must hold them."""

from collections.abc import Sequence
from dataclasses import replace

from axfuse.ir.dialects.device.indexing import Constant
from axfuse.runtime.emulator import buffers
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.codegen.copy import copy
from axfuse.runtime.emulator.kernel import Launch, constant_result, lower_layer
from axfuse.runtime.jit import Isa


@lower_layer.register
def _lower(layer: Constant, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    return [] if isinstance(result.buffer, buffers.Constant) else copy(_view(layer), result)


@constant_result.register
def _view(layer: Constant) -> View:
    view = View.temporary((layer.batch, *layer.codes.shape), layer.codes.dtype)
    return replace(view, buffer=buffers.constant(layer.codes).buffer)
