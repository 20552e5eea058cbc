"""Preprocessing in one pass from uint8 pixels, through a table, to a tensor or a device buffer."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from axfuse.ir.fused.head import ImageChain, ImageToDevice, Sampling
from axfuse.ir.types import Array
from axfuse.ir.vision.geometry import Extent
from axfuse.ir.vision.image import Image, labelled
from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.isa import Isa
from axfuse.runtime.jit.native import native
from axfuse.runtime.kernels.canvas import Canvas, compose

_UNROLL = 8


def head_kernel(head: ImageToDevice, isa: Isa) -> Callable[[Any], Any]:
    info = head.info
    rows, columns, channels = info.interior[1:]
    blank_row = np.tile(info.blank_pixel, (info.shape[2], 1))

    @lru_cache(maxsize=4)
    def filled_row(fill: tuple[int, ...]) -> Array:
        row = blank_row.copy()
        row[columns, channels] = head.tables[range(len(fill)), fill]
        return row

    def write(image: Image) -> Any:
        if not _is_pixels(image):
            return head.apply(image)
        canvas = compose(image, head.chain.steps)
        if (canvas.extent, canvas.image.channels) != (head.extent, head.channels):
            return head.apply(image)  # The model's own check words the error.
        buffer = np.empty(info.shape, np.int8)
        buffer[0, : rows.start] = buffer[0, rows.stop :] = blank_row
        buffer[0, rows] = filled_row(_fill(canvas, head.samplings))
        _look_up(isa, canvas, head.samplings, head.tables, buffer[0, rows, columns, channels])
        return buffer

    return lambda source: write(head.enter(source))


def chain_kernel(chain: ImageChain, isa: Isa) -> Callable[[Any], Any]:
    @cache
    def plan(channels: int) -> tuple[tuple[Sampling, ...], Array, str]:
        levels = chain.levels(channels)
        tables = np.ascontiguousarray(levels.pixels[:, 0].T)
        return tuple(map(Sampling, range(channels))), tables, levels.layout

    def write(image: Image) -> Any:
        if not _is_pixels(image):
            return chain.apply(image)
        canvas = compose(image, chain.steps)
        channels, (width, height) = canvas.image.channels, canvas.extent
        samplings, tables, layout = plan(channels)
        shape = (channels, height, width) if layout == "CHW" else (height, width, channels)
        result = labelled(np.empty(shape, tables.dtype), canvas.color, layout)
        if canvas.has_border:
            result.pixels[:] = tables[range(channels), _fill(canvas, samplings)]
        _look_up(isa, canvas, samplings, tables, result.pixels)
        if layout == "HWC" and canvas.image.ndim == 2:
            return labelled(result[..., 0], canvas.color, layout)
        return result

    return lambda source: write(chain.enter(source))


def _is_pixels(image: Image) -> bool:
    return image.dtype == np.uint8 and image.layout == "HWC" and image.channels <= 4


def _fill(canvas: Canvas, samplings: Sequence[Sampling]) -> tuple[int, ...]:
    order = canvas.order
    return tuple(canvas.fill[order[sampling.channel]] for sampling in samplings)


class _Sweep(NamedTuple):
    """The part of one result channel that the image covers. Offsets and steps count bytes."""

    first_row: int
    stop_row: int
    length: int
    source: int
    source_down: int
    source_across: int
    target: int
    target_down: int
    target_across: int


def _look_up(
    isa: Isa, canvas: Canvas, samplings: tuple[Sampling, ...], tables: Array, target: Array
) -> None:
    """Write the pixels that lie inside the canvas's image to `target`, an HWC view."""
    source = np.atleast_3d(canvas.image.pixels)
    place = canvas.left, canvas.top, canvas.image.extent, canvas.order
    sweeps = _sweeps(samplings, *place, source.strides, target.shape, target.strides)
    kernel = _kernel(isa, tables.itemsize)
    kernel(
        source.ctypes.data,
        target.ctypes.data,
        tables.view(np.uint8),
        sweeps,
        len(sweeps),
        len(target),
    )


@lru_cache(maxsize=256)
def _sweeps(
    samplings: tuple[Sampling, ...],
    left: int,
    top: int,
    extent: Extent,
    order: tuple[int, ...],
    source: tuple[int, ...],
    shape: tuple[int, ...],
    target: tuple[int, ...],
) -> Array:
    def covered(start: int, step: int, size: int, count: int) -> range:
        """The `i` below `count` for which `start + i * step` lies in 0..size."""
        return range(max(-(start // step), 0), min(-((start - size) // step), count))

    sweeps = []
    for channel, sampling in enumerate(samplings):
        y, x = sampling.top - top, sampling.left - left
        rows = covered(y, sampling.down, extent[1], shape[0])
        columns = covered(x, sampling.across, extent[0], shape[1])
        x += columns.start * sampling.across
        sweep = _Sweep(
            first_row=rows.start,
            stop_row=rows.stop,
            length=len(columns),
            source=y * source[0] + x * source[1] + order[sampling.channel] * source[2],
            source_down=sampling.down * source[0],
            source_across=sampling.across * source[1],
            target=columns.start * target[1] + channel * target[2],
            target_down=target[0],
            target_across=target[1],
        )
        sweeps.append(sweep)
    return np.array(sweeps, np.int64)


@cache
def _kernel(isa: Isa, itemsize: int) -> Callable[..., None]:
    return native(look_up, isa, itemsize)


def look_up(f: Function, itemsize: int) -> None:
    """Strides are arguments, so a new frame size needs no new code."""
    entry = np.dtype(f"uint{8 * itemsize}")
    source, target = (f.at(f.scalar(np.int64), np.uint8) for _ in range(2))
    tables, sweeps = f.pointer(np.uint8).view(entry), f.pointer(np.int64)
    channels, height = f.scalar(np.int64), f.scalar(np.int64)
    fields = len(_Sweep._fields)
    # Rows come first, so that all the channels find a row in the cache.
    with f.loop(height) as y, f.loop(channels) as channel:
        sweep: Any = _Sweep._make(sweeps[channel * fields + i] for i in range(fields))
        with f.when((y >= sweep.first_row) & (y < sweep.stop_row)):
            table = tables + channel * 256
            pixels = source + (sweep.source + y * sweep.source_down)
            row = target + (sweep.target + y * sweep.target_down)
            whole = sweep.length - sweep.length % _UNROLL
            for start, stop, step in ((0, whole, _UNROLL), (whole, sweep.length, 1)):
                with f.loop(start, stop, step) as x:
                    here, there = pixels + x * sweep.source_across, row + x * sweep.target_across
                    for i in range(step):
                        level = table[here[sweep.source_across * i]]
                        (there + sweep.target_across * i).view(entry).store(level)
