"""Cutting detections out of their frame, for the next model of a cascade."""

from dataclasses import field
from typing import Annotated, Any

import numpy as np

from axfuse.ir.dialects.vision.boxes import BBox, pixel_box
from axfuse.ir.dialects.vision.color_formats import YUV
from axfuse.ir.dialects.vision.geometry import ImageOperator, current_frame, recolored
from axfuse.ir.dialects.vision.image import Image, as_image
from axfuse.ir.dialects.vision.resizing import Reframing
from axfuse.ir.operator import Operator, Primitive
from axfuse.ir.parameters import text

# A tracker's box may stray outside the image, but one beyond this is in pixels.
_LARGEST_COORDINATE = 2


class WholeFrame(Primitive):
    """The input of `steps`, with only their colour conversions applied."""

    steps: tuple[ImageOperator, ...] = field(repr=False)

    def __call__(self, source: Any) -> Image:
        image, frame = self.steps[0].read(source), current_frame.get()
        if frame:  # These steps may follow others that ran earlier in a `frame_context`.
            moves = any(isinstance(step, Reframing) for step in self.steps)
            known = frame.geometry_of(source) or (None if moves else frame.geometry)
            if known and known.frame != image.extent:
                return frame.whole()
        return recolored(image, self.steps)


class CropRoi(Operator, wire_name="crop_roi"):
    """The part of the frame inside a result's box, or a row's. It has one pixel at least."""

    property: Annotated[str, text] = "bbox"

    def __call__(self, item: Any, image: Any = None) -> Image:
        frame = current_frame.get()
        if image is None and frame is None:
            raise ValueError(
                "crop_roi needs the image; put it in a for_each after the detector's image "
                "operators, or call it inside `with op.frame_context(image):`"
            )
        whole = frame.whole() if frame and image is None else as_image(image)
        if whole.color in YUV:
            raise ValueError(f"crop_roi cannot take {whole.color}; put color_convert first")
        width, height = whole.extent
        left, top, right, bottom = pixel_box(self._box(item), width, height)
        left, top = min(left, width - 1), min(top, height - 1)
        pixels = whole.pixels[top : max(bottom, top + 1), left : max(right, left + 1)]
        crop = whole.with_pixels(pixels.copy())
        if frame:
            frame.enter_crop(crop)
        return crop

    def _box(self, item: Any) -> BBox:
        is_row = isinstance(item, BBox) or (isinstance(item, np.ndarray) and item.ndim == 1)
        box = item[:4] if is_row else getattr(item, self.property, None)
        if box is None or np.shape(box) != (4,):
            raise ValueError(
                f"crop_roi takes one result with a box called {self.property!r}, not a "
                f"{type(item).__name__}; put it in a for_each after ax_detection"
            )
        if not (np.abs(box) <= _LARGEST_COORDINATE).all():
            raise ValueError(
                f"crop_roi takes a box in 0..1 of the image, not {np.round(box, 1).tolist()}; "
                "put to_image_space before it"
            )
        return BBox(*map(float, box))
