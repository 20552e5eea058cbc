"""Points and boxes in 0..1 of the region that was searched, which in a cascade is a crop."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

LARGEST_COORDINATE = 2
"""A box may stray outside the image, but not its centre as far as this along both axes."""


def is_in_pixels(box: Iterable[float]) -> bool:
    """For corners that should be in 0..1. On a thin image, a box can reach far into the border."""
    x0, y0, x1, y1 = box
    return min(abs(x0 + x1), abs(y0 + y1)) > 2 * LARGEST_COORDINATE


def require_image_space(box: Iterable[float]) -> None:
    """For the corners of a pipeline's result."""
    if is_in_pixels(box):
        raise ValueError(
            "the pipeline's boxes are in the model's pixels, not in 0..1 of the photo; "
            "put to_image_space before its ax_ step"
        )


class Placement(NamedTuple):
    """An affine map from 0..1 of a crop to 0..1 of the whole frame. By default, the identity."""

    xx: float = 1.0
    xy: float = 0.0
    x: float = 0.0
    yx: float = 0.0
    yy: float = 1.0
    y: float = 0.0

    def __call__(self, x: float, y: float) -> tuple[float, float]:
        return self.xx * x + self.xy * y + self.x, self.yx * x + self.yy * y + self.y

    @property
    def is_upright(self) -> bool:
        return self.xy == self.yx == 0 and self.xx >= 0

    def of(self, corners: Iterable[Iterable[float]]) -> "Placement":
        """That of a crop of this crop, from its corners, clockwise from its top left."""
        (x, y), right, _, below = (self(*corner) for corner in corners)
        return Placement(right[0] - x, below[0] - x, x, right[1] - y, below[1] - y, y)


class Placed:
    """Remembers where its region lies in the frame. `==` and `repr` ignore that."""

    placement = Placement()


class _Corners(NamedTuple):
    x0: float
    y0: float
    x1: float
    y1: float


class BBox(_Corners, Placed):
    @classmethod
    def from_xywh(cls, cx: float, cy: float, w: float, h: float) -> Self:
        """From centre and size."""
        return cls(cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2)

    @classmethod
    def from_ltwh(cls, left: float, top: float, w: float, h: float) -> Self:
        """From top left corner and size."""
        return cls(left, top, left + w, top + h)

    @classmethod
    def around(cls, points: Iterable[Iterable[float]]) -> Self:
        xs, ys = zip(*points, strict=True)
        return cls(min(xs), min(ys), max(xs), max(ys))

    @property
    def width(self) -> float:
        return self.x1 - self.x0

    @property
    def height(self) -> float:
        return self.y1 - self.y0

    @property
    def area(self) -> float:
        return self.width * self.height

    @property
    def center_distance(self) -> float:
        """From its centre to the image's."""
        return math.dist(self.xywh()[:2], (0.5, 0.5))

    @property
    def corners(self) -> list[tuple[float, float]]:
        """Clockwise from the top left."""
        return [(self.x0, self.y0), (self.x1, self.y0), (self.x1, self.y1), (self.x0, self.y1)]

    def xyxy(self) -> tuple[float, float, float, float]:
        return self.x0, self.y0, self.x1, self.y1

    def xywh(self) -> tuple[float, float, float, float]:
        """Centre and size."""
        return (self.x0 + self.x1) / 2, (self.y0 + self.y1) / 2, self.width, self.height

    def ltwh(self) -> tuple[float, float, float, float]:
        """Top left corner and size."""
        return self.x0, self.y0, self.width, self.height

    def to_pixels(self, w: int, h: int) -> "BBox":
        """From 0..1 to the nearest whole pixels inside an image of this size."""
        return BBox(*map(to_pixel, self, (w, h, w, h)))

    def frame_pixels(self, w: int, h: int) -> tuple[int, int, int, int]:
        """Its pixels in a whole frame of this size, however deep in a cascade it was found."""
        return pixel_box(BBox.around(self.placement(*corner) for corner in self.corners), w, h)

    def in_frame_of(self, parent: "BBox") -> "BBox":
        """From 0..1 of `parent` to the coordinates that `parent` has."""
        x, y, width, height = parent.ltwh()
        return BBox(
            x + self.x0 * width, y + self.y0 * height, x + self.x1 * width, y + self.y1 * height
        )


class _Point(NamedTuple):
    x: float
    y: float
    confidence: float


class Keypoint(_Point, Placed):
    name: str | None = None

    def __new__(cls, x: float, y: float, confidence: float = 1.0, name: str | None = None) -> Self:
        point = tuple.__new__(cls, (x, y, confidence))
        if name is not None:
            point.name = name
        return point

    def frame_x(self, w: int) -> int:
        """Its column in a whole frame of this width, however deep in a cascade it was found."""
        return round(self.placement(self.x, self.y)[0] * w)

    def frame_y(self, h: int) -> int:
        return round(self.placement(self.x, self.y)[1] * h)


def to_pixel(share: float, side: int) -> int:
    return min(max(round(share * side), 0), side)


def pixel_box(box: BBox, width: int, height: int) -> tuple[int, int, int, int]:
    left, top, right, bottom = map(int, box.to_pixels(width, height))
    return left, top, right, bottom
