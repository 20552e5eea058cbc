"""Preprocessing in one pass from uint8 pixels, through a table, to a tensor or a device buffer."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from axfuse.ir.dialects.fused.preprocess import ImageChain, ImageToDevice, Sampling
from axfuse.ir.dialects.vision.image import labelled
from axfuse.runtime.jit import Isa
from axfuse.runtime.kernels.framing import Framer, Framing
from axfuse.runtime.kernels.lookup import LookUp


def image_to_device_kernel(fused: ImageToDevice, isa: Isa) -> Callable[[Any], Any]:
    """Only the device reads the result, so each thread keeps one buffer with its border filled."""
    frame, look_up = Framer(fused.chain), LookUp(fused.samplings, fused.tables, isa)

    class Target(threading.local):
        def __init__(self) -> None:
            self.buffer = fused.info.blank()
            self.interior = self.buffer[fused.info.interior][0]
            self.framing: Framing | None = None

    target = Target()

    def write(source: Any) -> Any:
        image = fused.enter(source)
        if not (framed := frame(image)) or not fused.takes(framed[1].extent, framed[0].channels):
            return fused.apply(image)  # The unfused path, which also raises any error.
        image, framing = framed
        if framing != target.framing:
            look_up.fill(framing, target.interior)
            target.framing = framing
        look_up(image, framing, target.interior)
        return target.buffer

    return write


def chain_kernel(chain: ImageChain, isa: Isa) -> Callable[[Any], Any]:
    frame = Framer(chain)

    @cache
    def plan(channels: int) -> tuple[LookUp, str]:
        levels = chain.levels(channels)
        tables = np.ascontiguousarray(levels.pixels[:, 0].T)
        return LookUp(tuple(map(Sampling, range(channels))), tables, isa), levels.layout

    def write(source: Any) -> Any:
        image = chain.enter(source)
        if not (framed := frame(image)):
            return chain.apply(image)
        image, framing = framed
        (look_up, layout), (width, height) = plan(image.channels), framing.extent
        planar = layout == "CHW"
        shape = (image.channels, height, width) if planar else (height, width, *image.shape[2:])
        result = labelled(np.empty(shape, look_up.tables.dtype), framing.color, layout)
        look_up.fill(framing, np.atleast_3d(result.pixels))
        look_up(image, framing, np.atleast_3d(result.pixels))
        return result

    return write
