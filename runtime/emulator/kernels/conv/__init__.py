"""Convolutions: chooses among the direct, depthwise, Winograd and 16-bit kernels."""

from collections.abc import Sequence
from dataclasses import replace

from axfuse.ir.dialects.device.layers import Conv
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.kernel import Launch, lower_layer
from axfuse.runtime.emulator.kernels.conv.depthwise import lower_depthwise
from axfuse.runtime.emulator.kernels.conv.direct import lower_direct
from axfuse.runtime.emulator.kernels.conv.folding import SHORTEST_ROW, folded
from axfuse.runtime.emulator.kernels.conv.wide_dense import lower_wide_dense
from axfuse.runtime.emulator.kernels.conv.wide_depthwise import lower_wide_depthwise
from axfuse.runtime.emulator.kernels.conv.winograd import best_transform, lower_winograd
from axfuse.runtime.jit import Isa


@lower_layer.register
def _lower(conv: Conv, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    height, width, _ = result.size
    if conv.is_wide or height == 1 or width < SHORTEST_ROW:
        *inputs, result = folded(conv, [*inputs, result])
    if conv.is_wide:
        launch = (lower_wide_depthwise if conv.depthwise else lower_wide_dense)(
            isa, conv, inputs, result
        )
    elif transform := best_transform(isa, conv, result):
        launch = lower_winograd(isa, conv, transform, inputs, result)
    else:
        launch = (lower_depthwise if conv.depthwise else lower_direct)(isa, conv, inputs, result)
    if result.size[:2] != (height, width):
        # A span counts unfolded rows, so it can only ask for all or none, and must reach them all.
        takes_span = launch.bands == 1 and result.size[0] <= height
        launch = replace(launch, rows=height if takes_span else 0)
    return [replace(launch, products=conv.weight[0].size)]
