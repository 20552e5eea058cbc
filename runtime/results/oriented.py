"""Boxes that are turned about their centres."""

import math
from dataclasses import dataclass
from typing import Any

from axfuse.ir.dialects.vision.boxes import as_rows
from axfuse.ir.dialects.vision.coordinates import BBox, Placement, to_pixel
from axfuse.ir.dialects.vision.frames import FrameView
from axfuse.ir.dialects.vision.geometry import Pair
from axfuse.ir.operator import Operator
from axfuse.ir.types import Array
from axfuse.runtime.results.canvas import Canvas, Colour
from axfuse.runtime.results.labelling import ClassType, Labelling, placed
from axfuse.runtime.results.objects import Located, Names


@dataclass
class OrientedObject(Located):
    """`cx` and `w` are shares of the image's width, and `cy` and `h` of its height.

    The box turns clockwise by `angle` radians once it is in pixels. In 0..1 it would shear.
    """

    index: int
    class_id: Any
    cx: float
    cy: float
    w: float
    h: float
    angle: float
    score: float

    # What `ax_obb` knows of the image. Without it, the image is taken as square.
    _extent = (1, 1)
    _placement = Placement()

    @property
    def xywhr(self) -> tuple[float, float, float, float, float]:
        return self.cx, self.cy, self.w, self.h, self.angle

    @property
    def corners(self) -> list[Pair]:
        """In 0..1 and not clipped, clockwise from the top left before the turn."""
        return self._corners_as_shares(*self._extent)

    @property
    def bbox(self) -> BBox:
        """The upright box around it."""
        box = BBox.around(self.corners)
        box.placement = self._placement
        return box

    def to_corners_pixels(self, w: int, h: int) -> list[tuple[int, int]]:
        """The nearest whole pixels inside an image of this size."""
        return [(to_pixel(x, w), to_pixel(y, h)) for x, y in self._corners_as_shares(w, h)]

    def frame_corners(self, w: int, h: int) -> list[tuple[int, int]]:
        """Its pixels in a whole frame of this size, however deep in a cascade it was found."""
        if self._placement == Placement():
            return self.to_corners_pixels(w, h)
        corners = (self._placement(*corner) for corner in self.corners)
        return [(to_pixel(x, w), to_pixel(y, h)) for x, y in corners]

    def summary(self, names: Names = None) -> str:
        return f"{super().summary(names)}  {math.degrees(self.angle):4.0f} degrees"

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        corners = [list(map(float, corner)) for corner in self.corners]
        return {**super().to_dict(names), "xywhr": list(map(float, self.xywhr)), "corners": corners}

    def _corners_in(self, width: int, height: int) -> list[Pair]:
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return [
            (self.cx * width + x * cos - y * sin, self.cy * height + x * sin + y * cos)
            for x, y in BBox.from_xywh(0, 0, self.w * width, self.h * height).corners
        ]

    def _corners_as_shares(self, width: int, height: int) -> list[Pair]:
        return [(x / width, y / height) for x, y in self._corners_in(width, height)]

    def _place(self, placement: Placement) -> None:
        self._placement = placement

    def _paint_shape(self, canvas: Canvas, colour: Colour) -> None:
        self._paint_detail(canvas, colour)

    def _paint_detail(self, canvas: Canvas, colour: Colour) -> None:
        if all(canvas.extent):
            extent = canvas.extent if self._extent == (1, 1) else self._extent
            canvas.polygon(self._corners_as_shares(*extent), colour)


class AxObb(Operator, Labelling, wire_name="ax_obb"):
    """Takes `decode_obb`'s rows, in 0..1."""

    class_id_type: ClassType = int

    box_format = "xywhr"

    def __call__(self, rows: Array, frame: Any = None) -> list[OrientedObject]:
        rows, frame = as_rows(self, rows, 7)[:, :7], FrameView.of(frame)
        found = [
            OrientedObject(index, self.label(number), cx, cy, w, h, angle, score)
            for index, (cx, cy, w, h, score, number, angle) in enumerate(rows.tolist())
        ]
        if frame:
            for result in found:
                result._extent = frame.extent
        return placed(found)
