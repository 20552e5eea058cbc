"""The objects that a pipeline hands back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from axfuse.ir.dialects.vision.boxes import BBox, pixel_box
from axfuse.ir.dialects.vision.masks import Mask, run_lengths
from axfuse.ir.operator import is_built_in
from axfuse.ir.types import Array
from axfuse.runtime.results.canvas import Canvas, canvas_over, class_colour

Names: TypeAlias = Mapping[int, str] | None
"""Names for class numbers."""


class Keypoint(NamedTuple):
    x: float
    y: float
    confidence: float


class Result:
    class_id: Any
    score: float

    def draw(self, image: Array, names: Names = None) -> Array:
        """Draw on a BGR array in place, and return it."""
        with canvas_over(image) as canvas:
            self._paint(canvas, names)
        return image

    def _paint(self, canvas: Canvas, names: Names) -> Canvas:
        """Draw this result, and return the canvas for a cascade's results or the next caption."""
        return canvas

    @property
    def _colour(self) -> tuple[float, ...]:
        return class_colour(class_number(self.class_id))

    def _caption(self, names: Names) -> str:
        return f"{class_label(self.class_id, names)} {self.score:.2f}"

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        """Plain data, with coordinates in 0..1, and whatever a user's subclass has added."""
        own = (x for x in type(self).__mro__ if is_built_in(x) and is_dataclass(x))
        known = {"class_id", "score", *(x.name for cls in own for x in fields(cls))}
        added = {k: x for k, x in attributes(self).items() if k not in known and k[0] != "_"}
        return {
            "class_id": class_number(self.class_id),
            "label": class_label(self.class_id, names),
            "score": float(self.score),
            **as_plain(added, names),
        }

    def to_json(self, names: Names = None) -> str:
        return json.dumps(self.to_dict(names))


@dataclass
class Classification(Result):
    class_id: Any
    score: float
    index: int = 0
    """Its position in the list of results."""

    def _paint(self, canvas: Canvas, names: Names) -> Canvas:
        return canvas.caption(self._caption(names), self._colour)


@dataclass
class DetectedObject(Result):
    index: int
    class_id: Any
    score: float
    bbox: BBox

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        return {**super().to_dict(names), "bbox": list(map(float, self.bbox))}

    def _paint(self, canvas: Canvas, names: Names) -> Canvas:
        self._paint_shape(canvas)
        inside = canvas.inside(self.bbox)
        inside.caption(self._caption(names), self._colour, above=True)
        return inside

    def _paint_shape(self, canvas: Canvas) -> None:
        canvas.inside(self.bbox).outline(self._colour)


@dataclass
class PoseObject(DetectedObject):
    keypoints: list[Keypoint]

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        return {**super().to_dict(names), "keypoints": as_plain(self.keypoints)}

    def _paint_shape(self, canvas: Canvas) -> None:
        super()._paint_shape(canvas)
        canvas.skeleton(self.keypoints, self._colour)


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

    def _paint_shape(self, canvas: Canvas) -> None:
        if all(canvas.extent):
            canvas.tint(self.full_mask(*canvas.extent), self.bbox, self._colour)
        super()._paint_shape(canvas)


def attributes(result: object) -> dict[str, Any]:
    declared = fields(result) if is_dataclass(result) else ()
    return {x.name: getattr(result, x.name) for x in declared} | getattr(result, "__dict__", {})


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
        return as_plain(attributes(results), names)
    return results
