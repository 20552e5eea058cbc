"""Applies an `IndexMap` and a lookup table for each channel, in one pass over the pixels."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from axfuse.ir.dialects.fused.preprocess import Sampling
from axfuse.ir.dialects.vision.image import Image
from axfuse.ir.types import Array
from axfuse.runtime.jit import Function, Isa
from axfuse.runtime.jit.native import address_of, native
from axfuse.runtime.kernels.bilinear import resize_bytes
from axfuse.runtime.kernels.index_map import IndexMap

_UNROLL = 8


class _Region(NamedTuple):
    """The rectangle of one result channel that the image covers. Offsets and strides are bytes."""

    first_row: int
    stop_row: int
    length: int
    source: int
    source_stride: int
    target: int
    target_stride: int


class LookUp:
    """Channel `c` of an HWC target gets `tables[c]` of the pixels that `samplings[c]` picks."""

    def __init__(self, samplings: tuple[Sampling, ...], tables: Array, isa: Isa) -> None:
        self.samplings, self.tables, self.isa = samplings, tables, isa
        self._kernel = lru_cache(maxsize=64)(self._bind)

    def fill(self, mapping: IndexMap, target: Array) -> None:
        """Fill all of `target` with the border colour."""
        fill = [mapping.fill[sampling.channel] for sampling in self.samplings]
        target[:] = np.tile(self.tables[range(len(fill)), fill], (target.shape[1], 1))

    def __call__(self, image: Image, mapping: IndexMap, target: Array) -> None:
        pixels = image.pixels
        if mapping.size != image.extent:
            pixels = resize_bytes(pixels, mapping.size, self.isa)
        pixels = pixels if pixels.ndim == 3 else pixels[..., None]
        if not 0 < pixels.strides[1] <= 4:  # Each pixel stride would compile a new kernel.
            pixels = np.ascontiguousarray(pixels)
        kernel = self._kernel(mapping, pixels.strides, target.shape, target.strides)
        kernel(address_of(pixels), address_of(target))

    def _bind(
        self, mapping: IndexMap, source: Sequence[int], shape: Sequence[int], target: Sequence[int]
    ) -> Callable[[int, int], None]:
        regions = []
        for channel, sampling in enumerate(self.samplings):
            y, x = sampling.top - mapping.top, sampling.left - mapping.left
            rows = _covered(y, sampling.down, mapping.size[1], shape[0])
            columns = _covered(x, sampling.across, mapping.size[0], shape[1])
            x += columns.start * sampling.across
            region = _Region(
                first_row=rows.start,
                stop_row=rows.stop,
                length=len(columns),
                source=y * source[0] + x * source[1] + mapping.order[sampling.channel] * source[2],
                source_stride=sampling.down * source[0],
                target=columns.start * target[1] + channel * target[2],
                target_stride=target[0],
            )
            regions.append(region)
        steps = tuple((sampling.across * source[1], target[1]) for sampling in self.samplings)
        kernel = native(look_up, self.isa, self.tables.itemsize, steps)
        return kernel.bind(self.tables.view(np.uint8), np.array(regions, np.int64), shape[0])


def _covered(start: int, step: int, size: int, count: int) -> range:
    """The `i` below `count` for which `start + i * step` lies in 0..size."""
    return range(max(-(start // step), 0), min(-((start - size) // step), count))


def look_up(f: Function, itemsize: int, steps: Sequence[tuple[int, int]]) -> None:
    """`steps` has each channel's source and target pixel strides. Sizes are arguments."""
    entry = np.dtype(f"uint{8 * itemsize}")
    tables = f.pointer(np.uint8).view(entry)
    regions, height = f.pointer(np.int64), f.scalar(np.int64)
    source, target = (f.at(f.scalar(np.int64), np.uint8) for _ in range(2))
    fields = len(_Region._fields)
    # Rows are the outer loop, so that a row stays in cache for all its channels.
    with f.loop(height) as y:
        for channel, (source_step, target_step) in enumerate(steps):
            region: Any = _Region._make(regions[channel * fields + i] for i in range(fields))
            with f.when((y >= region.first_row) & (y < region.stop_row)):
                pixels = source + (region.source + y * region.source_stride)
                row = target + (region.target + y * region.target_stride)
                whole = region.length - region.length % _UNROLL
                for start, stop, count in ((0, whole, _UNROLL), (whole, region.length, 1)):
                    with f.loop(start, stop, count) as x:
                        here, there = pixels + x * source_step, row + x * target_step
                        for i in range(count):
                            level = (tables + channel * 256)[here[i * source_step]]
                            (there + i * target_step).view(entry).store(level)
