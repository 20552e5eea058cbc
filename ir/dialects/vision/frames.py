"""Hands the frame that boxes refer to to the operators that need it, late in a pipeline."""

from collections.abc import Callable
from dataclasses import field
from functools import partial
from typing import Any, NamedTuple

from axfuse.ir.dialects.vision.geometry import (
    Extent,
    Geometry,
    ImageOperator,
    current_frame,
    recolored,
    reframed,
)
from axfuse.ir.dialects.vision.image import Image, as_image
from axfuse.ir.dialects.vision.resizing import Reframing
from axfuse.ir.operator import Primitive


class WholeFrame(Primitive):
    """The input of `steps`, with only their colour conversions and warps applied."""

    steps: tuple[ImageOperator, ...] = field(repr=False)

    def __call__(self, source: Any) -> Image:
        image, frame = self.steps[0].read(source), current_frame.get()
        if frame:  # These steps may follow others that ran earlier in a `frame_context`.
            moves = any(isinstance(step, Reframing) for step in self.steps)
            known = frame.geometry_of(source) or (None if moves else frame.geometry)
            if known and known.frame != image.extent:
                return frame.whole()
        return recolored(image, self.steps)


class FrameView(NamedTuple):
    """The frame's size, and its pixels in any format for those who ask."""

    extent: Extent
    picture: Callable[[], Image]

    @staticmethod
    def of(given: Any) -> "FrameView | None":
        """From what a pipeline or a user passed, or else from the enclosing `frame_context`."""
        if isinstance(given, FrameView):
            return given
        if given is not None:
            image = as_image(given)
            return FrameView(image.extent, lambda: image)
        if (frame := current_frame.get()) is None:
            return None
        return FrameView((frame.geometry or frame.start).frame, frame.whole)


class ViewFrame(WholeFrame):
    """Like `WholeFrame`, but it touches no pixel."""

    def __call__(self, source: Any) -> Any:
        image, frame = as_image(source), current_frame.get()
        start = (frame and frame.geometry_of(source)) or Geometry(image.extent, image.extent)
        extent = reframed(start, self.steps).frame
        is_frame = extent == image.extent and not any(step.rebases for step in self.steps)
        return FrameView(extent, (lambda: image) if is_frame else partial(super().__call__, source))
