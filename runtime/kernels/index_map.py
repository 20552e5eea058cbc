"""Folds a chain of image operators into one bilinear resize and an index map.

Swapping red and blue, adding a border and cropping become index arithmetic in the loop that writes
the result. Operators that cannot be folded run first, unfused.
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


class IndexMap(NamedTuple):
    """An output of `extent` that holds the input image, resized to `size`, at (`left`, `top`).

    A crop can make that offset negative. Output channel `c` reads input channel `order[c]`, and is
    `fill[c]` outside the image.
    """

    size: Extent
    extent: Extent
    color: str
    order: tuple[int, ...]
    fill: tuple[int, ...]
    left: int = 0
    top: int = 0


class IndexMapper:
    def __init__(self, chain: ImageChain) -> None:
        self._steps = tuple(step for step in chain.steps if not isinstance(step, PerChannel))
        self._plan = lru_cache(maxsize=256)(self._plan_from)

    def __call__(self, image: Image) -> tuple[Image, IndexMap] | None:
        """The image after the steps that cannot be folded, and the index map of the others.

        None unless the image is uint8 HWC, which the lookup tables need.
        """
        if image.dtype != np.uint8 or image.layout != "HWC" or image.channels > 4:
            return None
        done = 0
        while isinstance(plan := self._plan(done, image.shape, image.color), int):
            image, done = ImageChain(self._steps[done:plan]).apply(image), plan
        return image, plan

    def _plan_from(self, first: int, shape: tuple[int, ...], color: str) -> IndexMap | int:
        """The index map of the steps from `first` on, or else the end of those to run unfused."""
        image = labelled(np.broadcast_to(np.uint8(0), shape), color, "HWC")
        channels = range(image.channels)
        mapping = IndexMap(image.extent, image.extent, color, tuple(channels), (0,) * len(channels))
        has_geometry = False
        for number, step in enumerate(self._steps[first:], first):
            seen = step.read(labelled(image, mapping.color, "HWC"))
            if isinstance(step, ColorConvert):
                if seen.color not in (step.dst, _SWAPPED.get(step.dst)):
                    return number + 1
                mapping = _converted(mapping, step.dst, swap=seen.color != step.dst)
            elif isinstance(step, CenterCrop):
                mapping, has_geometry = _cropped(mapping, step), True
            elif not _is_bilinear(step):
                # OpenCV's wider filters round differently at a row's end, so order matters.
                return number + 1
            elif has_geometry:
                return number
            else:
                mapping, has_geometry = _resized(mapping, step), True
        return mapping


def _is_bilinear(step: ImageOperator) -> bool:
    if isinstance(step, Resize):
        return step.interpolation == "bilinear" and step.half_pixel_centers
    return isinstance(step, Letterbox)


def _converted(mapping: IndexMap, color: str, swap: bool) -> IndexMap:
    order, fill = ((*x[2::-1], *x[3:]) if swap else x for x in (mapping.order, mapping.fill))
    return mapping._replace(color=color, order=order, fill=fill)


def _cropped(mapping: IndexMap, step: CenterCrop) -> IndexMap:
    x, y = step.corner(mapping.extent)
    return mapping._replace(extent=step.fixed_extent, left=mapping.left - x, top=mapping.top - y)


def _resized(mapping: IndexMap, step: ImageOperator) -> IndexMap:
    if isinstance(step, Letterbox):
        left, top, width, height = step.placement(mapping.extent)
        fill = step.fill(len(mapping.order))
        return IndexMap(
            (width, height), step.fixed_extent, mapping.color, mapping.order, fill, left, top
        )
    assert isinstance(step, Resize)
    size = step.target(mapping.extent)
    return mapping._replace(size=size, extent=size)
