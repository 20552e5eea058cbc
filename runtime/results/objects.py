"""The objects that a pipeline hands back."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, is_dataclass
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from axfuse.ir.dialects.vision.masks import Mask, run_lengths
from axfuse.ir.types import Array

Names: TypeAlias = Mapping[int, str] | None
"""Names for class numbers."""


class BBox(NamedTuple):
    x0: float
    y0: float
    x1: float
    y1: float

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
        sides = zip(self, (w, h, w, h), strict=True)
        return BBox(*(min(max(round(share * side), 0), side) for share, side in sides))


def pixel_box(box: BBox, width: int, height: int) -> tuple[int, int, int, int]:
    left, top, right, bottom = map(int, box.to_pixels(width, height))
    return left, top, right, bottom


class Keypoint(NamedTuple):
    x: float
    y: float
    confidence: float


class Result:
    class_id: Any
    score: float

    def draw(self, image: Array, names: Names = None) -> Array:
        """Draw on a BGR array in place, and return it."""
        from axfuse.runtime.results.drawing import draw_results  # It imports this module.

        return draw_results(image, self, names)

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        """Plain data, with coordinates in 0..1."""
        return {
            "class_id": class_number(self.class_id),
            "label": class_label(self.class_id, names),
            "score": float(self.score),
        }

    def to_json(self, names: Names = None) -> str:
        return json.dumps(self.to_dict(names))


@dataclass
class Classification(Result):
    class_id: Any
    score: float
    index: int = 0
    """Its place in the list that it came in."""


@dataclass
class DetectedObject(Result):
    index: int
    class_id: Any
    score: float
    bbox: BBox

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        return {**super().to_dict(names), "bbox": list(map(float, self.bbox))}


@dataclass
class PoseObject(DetectedObject):
    keypoints: list[Keypoint]

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        return {**super().to_dict(names), "keypoints": as_plain(self.keypoints)}


@dataclass
class SegmentedObject(DetectedObject):
    _mask: Mask = field(repr=False)

    @property
    def mask(self) -> Array:
        """A boolean for each of the original image's pixels inside `bbox`."""
        return self._mask.sample(pixel_box(self.bbox, *self._mask.frame), self._mask.frame)

    def full_mask(self, w: int | None = None, h: int | None = None) -> Array:
        """A boolean for each pixel of the original image, or of a copy scaled to this size."""
        width, height = w or self._mask.frame[0], h or self._mask.frame[1]
        left, top, right, bottom = box = pixel_box(self.bbox, width, height)
        full = np.zeros((height, width), bool)
        full[top:bottom, left:right] = self._mask.sample(box, (width, height))
        return full

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        return {**super().to_dict(names), "mask": run_lengths(self.full_mask())}


def class_number(class_id: Any) -> int:
    return int(class_id.value if isinstance(class_id, Enum) else class_id)


def class_label(class_id: Any, names: Names = None) -> str:
    """Its entry in `names`, or else its enum's name for it, or else its number."""
    number = class_number(class_id)
    return (names or {}).get(number, class_id.name if isinstance(class_id, Enum) else str(number))


def as_plain(results: Any, names: Names = None) -> Any:
    """Whatever a pipeline gave, as data that `json` can write. Named tuples become dicts."""
    match results:
        case Result():
            return results.to_dict(names)
        case np.ndarray() | np.generic():
            return results.tolist()
        case Enum():
            return results.value
        case tuple() if hasattr(results, "_asdict"):
            return as_plain(results._asdict(), names)
        case Mapping():
            return {key: as_plain(value, names) for key, value in results.items()}
        case list() | tuple():
            return [as_plain(item, names) for item in results]
    if is_dataclass(results) and not isinstance(results, type):
        return as_plain(asdict(results), names)
    return results
