"""Runs an image's pixel steps while copying as little as it can.

Swapping red and blue, adding a border and cropping are only noted. The pass that writes the result
applies them as it reads.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from axfuse.ir.types import Array
from axfuse.ir.vision.color import ColorConvert
from axfuse.ir.vision.geometry import Extent, ImageOperator
from axfuse.ir.vision.image import Image, labelled
from axfuse.ir.vision.resizing import CenterCrop, Letterbox, Resize, resized
from axfuse.ir.vision.scaling import PerChannel

Bilinear: TypeAlias = Callable[[Array, Extent], Array]

SWAPPED = {"RGB": "BGR", "BGR": "RGB", "RGBA": "BGRA", "BGRA": "RGBA"}


class Canvas(NamedTuple):
    """An image of `extent` that holds `image` at (`left`, `top`), and `fill` around it.

    `fill` is in the order of `image`. With `swapped`, red and blue have yet to change places.
    """

    image: Image
    extent: Extent
    left: int = 0
    top: int = 0
    fill: tuple[int, ...] = (0, 0, 0, 0)
    swapped: bool = False

    @property
    def color(self) -> str:
        return SWAPPED[self.image.color] if self.swapped else self.image.color

    @property
    def order(self) -> tuple[int, ...]:
        """Where each channel is found in `image`, and the other way round."""
        return ((2, 1, 0, 3) if self.swapped else (0, 1, 2, 3))[: self.image.channels]

    @property
    def has_border(self) -> bool:
        return self.extent != self.image.extent


def compose(image: Image, steps: Iterable[ImageOperator], resize: Bilinear = resized) -> Canvas:
    """All the steps but those that a table replaces."""
    canvas = Canvas(image, image.extent)
    for step in steps:
        if isinstance(step, ColorConvert):
            canvas = _convert(canvas, step)
            continue
        step.read(canvas.image)
        if isinstance(step, Letterbox):
            canvas = _letterbox(_painted(canvas) if canvas.has_border else canvas, step, resize)
        elif isinstance(step, CenterCrop):
            canvas = _crop(canvas, step)
        elif not isinstance(step, PerChannel):
            canvas = _move(canvas, step, resize)
    return canvas


def _convert(canvas: Canvas, step: ColorConvert) -> Canvas:
    canvas = canvas._replace(image=step.read(canvas.image))
    if step.dst == canvas.color:
        return canvas
    if step.dst == SWAPPED.get(canvas.color):
        return canvas._replace(swapped=not canvas.swapped)
    image = step.apply(_painted(canvas).image)
    return Canvas(image, image.extent)


def _letterbox(canvas: Canvas, step: Letterbox, resize: Bilinear) -> Canvas:
    image = canvas.image
    left, top, width, height = step.placement(canvas.extent)
    if (width, height) != canvas.extent:
        image = image.with_pixels(resize(image.pixels, (width, height)))
    fill = step.fill(image.channels)
    fill = tuple(fill[channel] for channel in canvas.order)
    return Canvas(image, step.fixed_extent, left, top, fill, canvas.swapped)


def _crop(canvas: Canvas, step: CenterCrop) -> Canvas:
    (x, y), (width, height) = step.corner(canvas.extent), step.fixed_extent
    left, top = canvas.left - x, canvas.top - y
    rows, columns = (
        slice(max(-top, 0), max(height - top, 0)),
        slice(max(-left, 0), max(width - left, 0)),
    )
    image = canvas.image.with_pixels(canvas.image.pixels[rows, columns])
    return canvas._replace(image=image, extent=(width, height), left=max(left, 0), top=max(top, 0))


def _move(canvas: Canvas, step: ImageOperator, resize: Bilinear) -> Canvas:
    if isinstance(step, Resize) and step.half_pixel_centers and step.interpolation == "bilinear":
        canvas = _painted(canvas) if canvas.has_border else canvas
        image = canvas.image.with_pixels(resize(canvas.image.pixels, step.target(canvas.extent)))
        return Canvas(image, image.extent, swapped=canvas.swapped)
    # OpenCV's wider filters round differently at the end of a row, so they mind the channel order.
    image = step.apply(_painted(canvas).image)
    return Canvas(image, image.extent)


def _painted(canvas: Canvas) -> Canvas:
    """The same picture, with nothing left to apply."""
    image = canvas.image
    if canvas.has_border:
        pixels: Array = np.empty((*canvas.extent[::-1], *image.shape[2:]), np.uint8)
        pixels[:] = canvas.fill[: image.channels]
        pixels[canvas.top :, canvas.left :][: image.shape[0], : image.shape[1]] = image
        image = labelled(pixels, image.color, "HWC")
    if canvas.swapped:
        image = ColorConvert(canvas.color).apply(image)
    return Canvas(image, canvas.extent)
