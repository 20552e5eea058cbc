"""Depth to space, as one strided copy for each position in a block."""

from collections.abc import Sequence

import numpy as np

from axfuse.ir.dialects.device.layers import DepthToSpace
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.codegen.copy import copy
from axfuse.runtime.emulator.kernel import Launch, lower_layer
from axfuse.runtime.jit import Isa


@lower_layer.register
def _lower(layer: DepthToSpace, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    (source,), channels, launches = inputs, result.size[2], []
    for block, (i, j) in enumerate(np.ndindex(layer.height, layer.width)):
        spread = result[:, i :: layer.height, j :: layer.width, :]
        launches += copy(source.channels(block * channels, (block + 1) * channels), spread)
    return launches
