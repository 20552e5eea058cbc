"""Lays the pixels of a 1x1 convolution out in rows of a good length.

Kernels work a row at a time. One long row, such as a transformer's tokens, overflows the cache and
makes a single task; very short rows fill no tile, and read all the weights for a few pixels.
"""

from collections.abc import Sequence
from dataclasses import replace

from axfuse.ir.dialects.device.layers import Conv
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.runtime.emulator.buffers import View, ceil_div, round_up

SHORTEST_ROW, LONGEST_ROW = 16, 256
ROW_BYTES = 640 * 1024
"""Such a row stays in the second cache. Each further row reads all the weights again."""
TILE_PIXELS = 6
"""What the height of a tile usually divides."""


def folded(conv: Conv, tensors: Sequence[View]) -> list[View]:
    """The views of its inputs and its result, with better rows if their strides allow that.

    Where no length divides the pixels, rows overlap by a few, which are then computed twice.
    """
    height, width, _ = tensors[0].size
    longest = min(max(ROW_BYTES // tensors[0].as_bytes().size[2], 4 * SHORTEST_ROW), LONGEST_ROW)
    is_line = 1 in (height, width) or all(x.strides[1] == width * x.strides[2] for x in tensors)
    if conv.window != Window((1, 1)) or SHORTEST_ROW <= width <= longest or not is_line:
        return list(tensors)
    pixels = height * width
    fewest = ceil_div(pixels, longest)
    counts = range(fewest, 2 * fewest)
    rows = min(counts, key=lambda n: n * round_up(pixels // n + pixels % n, TILE_PIXELS))
    step, overlap = divmod(pixels, rows)

    def fold(x: View) -> View:
        stride = x.strides[1 if width == 1 else 2]
        shape = (x.shape[0], rows, step + overlap, x.shape[3])
        return replace(x, shape=shape, strides=(x.strides[0], step * stride, stride))

    return list(map(fold, tensors))
