"""Lays the pixels of a 1x1 convolution out in rows of a good length.

Kernels work a row at a time. One long row, such as a transformer's tokens, overflows the cache and
makes a single task; very short rows fill no tile, and read all the weights for a few pixels.
"""

from collections.abc import Sequence
from dataclasses import replace

from axfuse.ir.dialects.device.layers import Conv
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.runtime.emulator.buffers import View, round_up

SHORTEST_ROW, LONGEST_ROW = 16, 256
ROW_ELEMENTS = 96 * 1024
"""A row of this many activations stays in cache beside the weights."""
TILE_PIXELS = 6
"""What the height of a tile usually divides."""


def folded(conv: Conv, tensors: Sequence[View]) -> list[View]:
    """The views of its inputs and its result, with better rows if their strides allow that.

    Where no length divides the pixels, rows overlap by a few, which are then computed twice.
    """
    height, width, depth = tensors[0].size
    longest = min(max(ROW_ELEMENTS // depth, 4 * SHORTEST_ROW), LONGEST_ROW)
    is_line = 1 in (height, width) or all(x.strides[1] == width * x.strides[2] for x in tensors)
    if conv.window != Window((1, 1)) or SHORTEST_ROW <= width <= longest or not is_line:
        return list(tensors)
    pixels = height * width
    steps = range(longest, longest // 2, -1) if pixels > longest else [pixels]
    step = min(steps, key=lambda x: pixels // x * round_up(x + pixels % x, TILE_PIXELS))

    def fold(x: View) -> View:
        stride = x.strides[1 if width == 1 else 2]
        shape = (x.shape[0], pixels // step, step + pixels % step, x.shape[3])
        return replace(x, shape=shape, strides=(x.strides[0], step * stride, stride))

    return list(map(fold, tensors))
