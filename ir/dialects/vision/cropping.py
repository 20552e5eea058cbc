"""Cutting detections out of their frame, for the next model of a cascade."""

from abc import abstractmethod
from dataclasses import field
from enum import StrEnum
from typing import Annotated, Any

import cv2
import numpy as np

from axfuse.ir.dialects.vision.color_formats import YUV
from axfuse.ir.dialects.vision.coordinates import BBox, Placement, is_in_pixels, pixel_box
from axfuse.ir.dialects.vision.geometry import Geometry, Pair, current_frame
from axfuse.ir.dialects.vision.image import Image, as_image
from axfuse.ir.operator import Operator
from axfuse.ir.parameters import LATER, one_of, optional, several, text, whole
from axfuse.ir.types import Array


class CoordFormat(StrEnum):
    """Corners; centre and size; or top left and size."""

    XYXY = "xyxy"
    XYWH = "xywh"
    LTWH = "ltwh"


_READERS: dict[str, Any] = {"xyxy": BBox, "xywh": BBox.from_xywh, "ltwh": BBox.from_ltwh}


class Cropping(Operator):
    """Takes one item, and the frame, which a pipeline or a `frame_context` supplies."""

    @abstractmethod
    def cut(self, item: Any, whole: Image, geometry: Geometry | None) -> tuple[Array, list[Pair]]:
        """The crop's pixels, and its corners in 0..1 of the frame, clockwise from its top left."""

    def __call__(self, item: Any, image: Any = None, geometry: Geometry | None = None) -> Image:
        frame = current_frame.get()
        if image is None and frame is None:
            raise ValueError(
                f"{self.kind()} needs the image; put it in a for_each after the detector's image "
                "operators, or call it inside `with op.frame_context(image):`"
            )
        if frame and image is None:
            whole, outer = frame.whole(), frame.start.placement
            geometry = frame.outer_geometry
        else:
            whole = as_image(image)
            outer = getattr(getattr(item, "bbox", item), "placement", Placement())
        if whole.color in YUV:
            raise ValueError(f"{self.kind()} cannot take {whole.color}; put color_convert first")
        pixels, corners = self.cut(item, whole, geometry)
        crop, placement = whole.with_pixels(pixels), outer.of(corners)
        vars(crop)["placement"] = placement
        if frame:
            frame.enter_crop(crop, placement)
        return crop

    def _check_shares(self, box: Any) -> None:
        if not np.isfinite(box).all() or is_in_pixels(box):
            raise ValueError(
                f"{self.kind()} takes a box in 0..1 of the image, not {np.round(box, 1).tolist()}; "
                "put to_image_space before it"
            )


class CropRoi(Cropping, wire_name="crop_roi"):
    """The part of the frame inside a result's box, or a row's. It has one pixel at least.

    With `indices`, those columns of a row hold the box, in the model's pixels. `format` says how
    to read four plain numbers.
    """

    property: Annotated[str, text] = "bbox"
    indices: Annotated[tuple[int, ...] | None, optional(several(whole(0), 4))] = field(
        default=None, kw_only=True
    )
    format: Annotated[str, one_of(*_READERS), LATER] = field(default="xyxy", kw_only=True)

    def cut(self, item: Any, whole: Image, geometry: Geometry | None) -> tuple[Array, list[Pair]]:
        width, height = whole.extent
        box = self._from_model(item, geometry) if self.indices else self._box(item)
        left, top, right, bottom = pixel_box(box, width, height)
        left, top = min(left, width - 1), min(top, height - 1)
        pixels = whole.pixels[top : max(bottom, top + 1), left : max(right, left + 1)]
        return pixels.copy(), BBox(*(min(max(x, 0), 1) for x in box)).corners

    def _box(self, item: Any) -> BBox:
        is_row = isinstance(item, np.ndarray) and item.ndim == 1
        box = (
            item[:4]
            if is_row
            else item
            if isinstance(item, BBox)
            else getattr(item, self.property, None)
        )
        if box is None or np.shape(box) != (4,):
            raise ValueError(
                f"crop_roi takes one result with a box called {self.property!r}, not a "
                f"{type(item).__name__}; put it in a for_each after ax_detection"
            )
        corners = box if isinstance(box, BBox) else _READERS[self.format](*map(float, box))
        self._check_shares(corners)
        return corners

    def _from_model(self, row: Any, geometry: Geometry | None) -> BBox:
        columns = list(self.indices or ())
        if geometry is None or np.ndim(row) != 1 or len(row) <= max(columns):
            raise ValueError(
                f"crop_roi(indices={self.indices}) takes a decoder's row that has those columns; "
                "put it in a for_each after the decoder or nms, in the detector's pipeline"
            )
        box = _READERS[self.format](*np.asarray(row, float)[columns])
        corners = (np.reshape(box, (2, 2)) * geometry.scale + geometry.offset) / geometry.frame
        return BBox(*corners.ravel().tolist())


class CropRotatedRoi(Cropping, wire_name="crop_rotated_roi"):
    """An `OrientedObject`'s part of the frame, turned upright. It is black outside the frame."""

    def cut(self, item: Any, whole: Image, geometry: Geometry | None) -> tuple[Array, list[Pair]]:
        item = getattr(item, "tracked", item)
        if not hasattr(item, "xywhr"):
            raise ValueError(
                f"crop_rotated_roi takes one OrientedObject, not a {type(item).__name__}; "
                "put it in a for_each after ax_obb"
            )
        self._check_shares(item.bbox)
        corners = np.array(item._corners_in(*whole.extent))
        size = np.rint(np.multiply(item.xywhr[2:4], whole.extent)).clip(1).astype(int)
        steps = (corners[[1, 3]] - corners[0]).T / size
        to_frame = np.column_stack([steps, corners[0] + steps.sum(axis=1) / 2 - 0.5])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        pixels = cv2.warpAffine(whole.pixels, to_frame, size.tolist(), flags=flags)
        return pixels, (corners / whole.extent).tolist()
