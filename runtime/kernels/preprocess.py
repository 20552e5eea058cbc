"""Preprocessing in one pass from uint8 pixels, through a table, to a tensor or a device buffer."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from axfuse.ir.dialects.fused.preprocess import ImageChain, ImageToDevice, Sampling
from axfuse.ir.dialects.vision.image import labelled
from axfuse.runtime.jit import Isa
from axfuse.runtime.kernels.index_map import IndexMap, IndexMapper
from axfuse.runtime.kernels.lookup import LookUp


def image_to_device_kernel(fused: ImageToDevice, isa: Isa) -> Callable[[Any], Any]:
    """Each thread reuses one buffer and its border, which is safe as only the device reads it."""
    fold, look_up = IndexMapper(fused.chain), LookUp(fused.samplings, fused.tables, isa)

    class Target(threading.local):
        def __init__(self) -> None:
            self.buffer = fused.info.blank()
            self.interior = self.buffer[fused.info.interior][0]
            self.mapping: IndexMap | None = None

    target = Target()

    def write(source: Any) -> Any:
        image = fused.enter(source)
        if not (mapped := fold(image)) or not fused.takes(mapped[1].extent, mapped[0].channels):
            return fused.apply(image)  # The unfused path, which also raises any error.
        image, mapping = mapped
        if mapping != target.mapping:
            look_up.fill(mapping, target.interior)
            target.mapping = mapping
        look_up(image, mapping, target.interior)
        return target.buffer

    return write


def chain_kernel(chain: ImageChain, isa: Isa) -> Callable[[Any], Any]:
    fold = IndexMapper(chain)

    @cache
    def plan(channels: int) -> tuple[LookUp, str]:
        levels = chain.levels(channels)
        tables = np.ascontiguousarray(levels.pixels[:, 0].T)
        return LookUp(tuple(map(Sampling, range(channels))), tables, isa), levels.layout

    def write(source: Any) -> Any:
        image = chain.enter(source)
        if not (mapped := fold(image)):
            return chain.apply(image)
        image, mapping = mapped
        (look_up, layout), (width, height) = plan(image.channels), mapping.extent
        planar = layout == "CHW"
        shape = (image.channels, height, width) if planar else (height, width, *image.shape[2:])
        result = labelled(np.empty(shape, look_up.tables.dtype), mapping.color, layout)
        look_up.fill(mapping, np.atleast_3d(result.pixels))
        look_up(image, mapping, np.atleast_3d(result.pixels))
        return result

    return write
