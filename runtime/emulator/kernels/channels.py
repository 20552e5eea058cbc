"""A slice of channels. Its result is a view, so nothing runs."""

from collections.abc import Sequence

from axfuse.ir.dialects.device.layers import Channels
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.kernel import Launch, lower_layer, sliced_channels
from axfuse.runtime.jit import Isa


@lower_layer.register
def _lower(layer: Channels, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    return []


@sliced_channels.register
def _sliced_channels(layer: Channels) -> range:
    return range(layer.start, layer.stop)
