"""From a uint8 frame to the device's buffer, in one launch of the OpenCL kernel."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from axfuse.ir.dialects.fused.preprocess import ImageToDevice
from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.dialects.vision.resizing import resized
from axfuse.ir.types import Array
from axfuse.runtime.kernels.index_map import IndexMap, IndexMapper
from axfuse.runtime.kernels.opencl.bilinear import in_bytes, matches_opencv
from axfuse.runtime.kernels.opencl.gather import BORDER, PADDING, TABLE_SIZE, Program
from axfuse.runtime.kernels.taps import taps


def opencl_kernel(fused: ImageToDevice, program: Program) -> Callable[[Any], Any]:
    fold = IndexMapper(fused.chain)

    @lru_cache(maxsize=32)
    def gather(extent: Extent, mapping: IndexMap) -> Callable[[Array], Array]:
        return program.gather(*_arguments(fused, extent, mapping))

    def write(source: Any) -> Any:
        image = fused.enter(source)
        if not (mapped := fold(image)) or not fused.takes(mapped[1].extent, mapped[0].channels):
            return fused.apply(image)  # The unfused path, which also raises any error.
        image, mapping = mapped
        size = mapping.size
        if size != image.extent and not matches_opencv(program, image.extent, image.channels, size):
            image = image.with_pixels(resized(image.pixels, size))
        return gather(image.extent, mapping)(image.pixels).view(fused.info.dtype)[None]

    return write


def _arguments(
    fused: ImageToDevice, extent: Extent, mapping: IndexMap
) -> tuple[Array, Array, Array]:
    """The taps and tables of the whole padded buffer, with a channel for each byte of a pixel."""
    rows, columns = taps(extent, mapping.size)
    rows = _placed(rows, mapping.top, mapping.extent[1])
    columns = _placed(columns, mapping.left, mapping.extent[0])
    info = fused.info
    (_, height, width, depth), (_, ys, xs, channels) = info.shape, info.interior
    all_rows, all_columns = (np.full((size, depth, 4), PADDING) for size in (height, width))
    tables = info.blank_pixel.repeat(TABLE_SIZE).reshape(depth, TABLE_SIZE)
    for channel, (sampling, table) in enumerate(
        zip(fused.samplings, fused.tables, strict=True), channels.start
    ):
        picked = columns[sampling.left :: sampling.across][: xs.stop - xs.start]
        all_columns[xs, channel] = in_bytes(picked, fused.channels, mapping.order[sampling.channel])
        all_rows[ys, channel] = rows[sampling.top :: sampling.down][: ys.stop - ys.start]
        tables[channel, :256] = table
        tables[channel, 255 - BORDER] = table[mapping.fill[sampling.channel]]
    size = tables.itemsize
    bytewise = tables.view(np.uint8).reshape(depth, TABLE_SIZE, size).swapaxes(1, 2)
    return all_rows.repeat(size, 1), all_columns.repeat(size, 1), bytewise.reshape(-1, TABLE_SIZE)


def _placed(inner: Array, start: int, size: int) -> Array:
    """`size` taps, with `inner` from `start` on and the border around it."""
    shown = inner[max(-start, 0) : max(size - start, 0)]
    before = min(max(start, 0), size)
    return np.pad(shown, ((before, size - before - len(shown)), (0, 0)), constant_values=BORDER)
