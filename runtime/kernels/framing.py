"""Reduces an image's pixel steps to one bilinear resize and plain addressing.

Swapping red and blue, adding a border and cropping become index arithmetic in the pass that writes
the result. Steps that don't fit this form run first, as they are.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from axfuse.ir.dialects.fused.preprocess import ImageChain
from axfuse.ir.dialects.vision.color import ColorConvert
from axfuse.ir.dialects.vision.geometry import Extent, ImageOperator
from axfuse.ir.dialects.vision.image import Image, labelled
from axfuse.ir.dialects.vision.resizing import CenterCrop, Letterbox, Resize
from axfuse.ir.dialects.vision.scaling import PerChannel

_SWAPPED = {"RGB": "BGR", "BGR": "RGB", "RGBA": "BGRA", "BGRA": "RGBA"}


class Framing(NamedTuple):
    """A picture of `extent` that shows the image, resized to `size`, at (`left`, `top`).

    A crop can put that corner outside. Channel `c` of the picture is channel `order[c]` of the
    image, with `fill[c]` around it.
    """

    size: Extent
    extent: Extent
    color: str
    order: tuple[int, ...]
    fill: tuple[int, ...]
    left: int = 0
    top: int = 0


class Framer:
    def __init__(self, chain: ImageChain) -> None:
        self._steps = tuple(step for step in chain.steps if not isinstance(step, PerChannel))
        self._plan = lru_cache(maxsize=256)(self._plan_from)

    def __call__(self, image: Image) -> tuple[Image, Framing] | None:
        """The image after the steps that must run first, and the others as a framing.

        None unless the image is uint8 HWC, which the lookup tables need.
        """
        if image.dtype != np.uint8 or image.layout != "HWC" or image.channels > 4:
            return None
        done = 0
        while isinstance(plan := self._plan(done, image.shape, image.color), int):
            image, done = ImageChain(self._steps[done:plan]).apply(image), plan
        return image, plan

    def _plan_from(self, first: int, shape: tuple[int, ...], color: str) -> Framing | int:
        """The framing of the steps from `first` on, or the step up to which they must run."""
        image = labelled(np.broadcast_to(np.uint8(0), shape), color, "HWC")
        channels = range(image.channels)
        framing = Framing(image.extent, image.extent, color, tuple(channels), (0,) * len(channels))
        moved = False
        for number, step in enumerate(self._steps[first:], first):
            seen = step.read(labelled(image, framing.color, "HWC"))
            if isinstance(step, ColorConvert):
                if seen.color not in (step.dst, _SWAPPED.get(step.dst)):
                    return number + 1
                framing = _converted(framing, step.dst, swap=seen.color != step.dst)
            elif isinstance(step, CenterCrop):
                framing, moved = _cropped(framing, step), True
            elif not _is_bilinear(step):
                # OpenCV's wider filters round differently at a row's end, so order matters.
                return number + 1
            elif moved:
                return number
            else:
                framing, moved = _resized(framing, step), True
        return framing


def _is_bilinear(step: ImageOperator) -> bool:
    if isinstance(step, Resize):
        return step.interpolation == "bilinear" and step.half_pixel_centers
    return isinstance(step, Letterbox)


def _converted(framing: Framing, color: str, swap: bool) -> Framing:
    order, fill = ((*x[2::-1], *x[3:]) if swap else x for x in (framing.order, framing.fill))
    return framing._replace(color=color, order=order, fill=fill)


def _cropped(framing: Framing, step: CenterCrop) -> Framing:
    x, y = step.corner(framing.extent)
    return framing._replace(extent=step.fixed_extent, left=framing.left - x, top=framing.top - y)


def _resized(framing: Framing, step: ImageOperator) -> Framing:
    if isinstance(step, Letterbox):
        left, top, width, height = step.placement(framing.extent)
        fill = step.fill(len(framing.order))
        return Framing(
            (width, height), step.fixed_extent, framing.color, framing.order, fill, left, top
        )
    assert isinstance(step, Resize)
    size = step.target(framing.extent)
    return framing._replace(size=size, extent=size)
