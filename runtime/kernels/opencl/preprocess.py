"""From a uint8 frame to the device's buffer, in one launch of the OpenCL kernel."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from axfuse.ir.dialects.fused.preprocess import ImageToDevice
from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.dialects.vision.resizing import resized
from axfuse.ir.types import Array
from axfuse.runtime.kernels.framing import Framer, Framing
from axfuse.runtime.kernels.opencl.bilinear import in_bytes, matches_opencv
from axfuse.runtime.kernels.opencl.gather import BORDER, PADDING, TABLE_SIZE, Program
from axfuse.runtime.kernels.taps import taps


def opencl_kernel(fused: ImageToDevice, program: Program) -> Callable[[Any], Any]:
    frame = Framer(fused.chain)

    @lru_cache(maxsize=32)
    def gather(extent: Extent, framing: Framing) -> Callable[[Array], Array]:
        return program.gather(*_arguments(fused, extent, framing))

    def write(source: Any) -> Any:
        image = fused.enter(source)
        if not (framed := frame(image)) or not fused.takes(framed[1].extent, framed[0].channels):
            return fused.apply(image)  # The unfused path, which also raises any error.
        image, framing = framed
        size = framing.size
        if size != image.extent and not matches_opencv(program, image.extent, image.channels, size):
            image = image.with_pixels(resized(image.pixels, size))
        return gather(image.extent, framing)(image.pixels)[None]

    return write


def _arguments(
    fused: ImageToDevice, extent: Extent, framing: Framing
) -> tuple[Array, Array, Array]:
    """The taps and tables of the whole padded buffer."""
    rows, columns = taps(extent, framing.size)
    rows = _placed(rows, framing.top, framing.extent[1])
    columns = _placed(columns, framing.left, framing.extent[0])
    info = fused.info
    (_, height, width, depth), (_, ys, xs, channels) = info.shape, info.interior
    all_rows, all_columns = (np.full((size, depth, 4), PADDING) for size in (height, width))
    tables = info.blank_pixel.repeat(TABLE_SIZE).reshape(depth, TABLE_SIZE)
    for channel, (pick, table) in enumerate(
        zip(fused.samplings, fused.tables, strict=True), channels.start
    ):
        picked = columns[pick.left :: pick.across][: xs.stop - xs.start]
        all_columns[xs, channel] = in_bytes(picked, fused.channels, framing.order[pick.channel])
        all_rows[ys, channel] = rows[pick.top :: pick.down][: ys.stop - ys.start]
        tables[channel, :256] = table
        tables[channel, 255 - BORDER] = table[framing.fill[pick.channel]]
    return all_rows, all_columns, tables


def _placed(inner: Array, start: int, size: int) -> Array:
    """`size` taps, with `inner` from `start` on and the border around it."""
    shown = inner[max(-start, 0) : max(size - start, 0)]
    before = min(max(start, 0), size)
    return np.pad(shown, ((before, size - before - len(shown)), (0, 0)), constant_values=BORDER)
