"""A transposed convolution as a plain one that computes a whole block of pixels at a time."""

from dataclasses import dataclass

import numpy as np

from axfuse.ir.dialects.tensor.spatial import Conv, ConvTranspose
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.types import Array


@dataclass(frozen=True, eq=False)
class Blockwise:
    conv: Conv
    """Its output channels are (block row, block column, channel). A block is one stride."""
    corner: tuple[int, int]
    """Where the wanted result starts, once the blocks are laid side by side."""
    block: tuple[int, int]

    def unfolded(self, y: Array, height: int, width: int) -> Array:
        """The transposed convolution's result of this size, from that of `conv`."""
        (batch, _, rows, columns), (top, left) = y.shape, self.corner
        blocks = y.reshape(batch, *self.block, -1, rows, columns).transpose(0, 3, 4, 1, 5, 2)
        whole = blocks.reshape(batch, -1, rows * self.block[0], columns * self.block[1])
        return whole[:, :, top : top + height, left : left + width]


def as_blockwise(operator: ConvTranspose, channels: int, height: int, width: int) -> Blockwise:
    window = operator.window
    outputs, *wanted = operator.output_size(channels, height, width)
    strides, cut = np.array(window.strides), np.array(window.pads[:2])
    spans = np.array([window.span(0), window.span(1)])
    taps = -(-spans // strides)

    spread = np.zeros((channels, outputs, *(taps * strides)), operator.weight.dtype)
    down, across = window.dilations
    spread[:, :, : spans[0] : down, : spans[1] : across] = operator.weight
    # Kernel position `tap * stride + phase` carries input pixel `block - tap` to that phase.
    phases = spread.reshape(channels, outputs, taps[0], strides[0], taps[1], strides[1])
    weight = phases[:, :, ::-1, :, ::-1].transpose(3, 5, 1, 0, 2, 4).reshape(-1, channels, *taps)

    skipped = np.minimum(cut // strides, taps - 1)
    before = taps - 1 - skipped
    after = np.maximum(-(-(cut + wanted) // strides) - (height, width), 0)
    plain = Window(tuple(taps.tolist()), pads=(*before.tolist(), *after.tolist()))
    conv = Conv(weight, np.tile(operator.bias, strides.prod()), plain, name=operator.name)
    return Blockwise(conv, tuple((cut - skipped * strides).tolist()), window.strides)
