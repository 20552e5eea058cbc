"""Concatenation of channels. Only inputs that the planner could not put in place are copied."""

from collections.abc import Sequence

from axfuse.ir.dialects.device.layers import Concat
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.codegen.copy import copy
from axfuse.runtime.emulator.kernel import Launch, concatenates, lower_layer
from axfuse.runtime.jit import Isa


@lower_layer.register
def _lower(layer: Concat, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    launches, start = [], 0
    for source in inputs:
        launches += copy(source, result.channels(start, start + source.size[2]))
        start += source.size[2]
    return launches


@concatenates.register
def _concatenates(layer: Concat) -> bool:
    return True
