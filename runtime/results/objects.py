"""The objects that a pipeline hands back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from axfuse.ir.dialects.vision.coordinates import BBox, Keypoint, Placement, pixel_box
from axfuse.ir.dialects.vision.masks import Mask, run_lengths
from axfuse.ir.operator import is_built_in
from axfuse.ir.types import Array
from axfuse.runtime.results.canvas import (
    LABEL_FORMAT,
    Canvas,
    Colour,
    canvas_over,
    class_colour,
    legible,
)

Names: TypeAlias = Mapping[int, str] | None
"""Names for class numbers."""


class Result:
    """Anything that can be drawn, and written as JSON."""

    def draw(self, image: Array, names: Names = None) -> Array:
        """Draw on a BGR array in place, and return it."""
        with canvas_over(image) as canvas:
            self._paint(canvas, names)
        return image

    def _paint(self, canvas: Canvas, names: Names) -> Canvas:
        """Draw this result, and return the canvas for a cascade's results or the next caption."""
        return canvas

    def summary(self, names: Names = None) -> str:
        """One line that says what it is."""
        return type(self).__name__

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        """Plain data, with coordinates in 0..1, and whatever a user's subclass has added."""
        own = (x for x in type(self).__mro__ if is_built_in(x) and is_dataclass(x))
        known = {"class_id", "score", *(x.name for cls in own for x in fields(cls))}
        added = {k: x for k, x in attributes(self).items() if k not in known and k[0] != "_"}
        return dict(as_plain(added, names))

    def to_json(self, names: Names = None) -> str:
        return json.dumps(self.to_dict(names))


class Scored(Result):
    """A result with a class and a score."""

    class_id: Any
    score: float

    def summary(self, names: Names = None) -> str:
        label = self._titled(class_label(self.class_id, names))
        return label if self.score is None else f"{label:<16} {self.score:.2f}"

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        return {
            "class_id": class_number(self.class_id),
            "label": class_label(self.class_id, names),
            "score": None if self.score is None else float(self.score),
            **super().to_dict(names),
        }

    @property
    def _colour(self) -> Colour:
        return class_colour(class_number(self.class_id))

    def _titled(self, label: str) -> str:
        return label

    def _caption(self, names: Names, form: str = LABEL_FORMAT) -> str:
        label = legible(class_label(self.class_id, names)) or str(class_number(self.class_id))
        if self.score is None:
            return form and self._titled(label)
        score = self.score
        return form.format(
            label=self._titled(label), score=score, scorep=100 * score, scoreunit="%"
        )


class Located(Scored):
    """A result with a box."""

    bbox: BBox

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        return {**super().to_dict(names), "bbox": list(map(float, self.bbox))}

    def _place(self, placement: Placement) -> None:
        """Say where in the frame the crop lies that its coordinates refer to."""
        self.bbox.placement = placement

    def _paint(self, canvas: Canvas, names: Names) -> Canvas:
        if (placement := getattr(self.bbox, "placement", Placement())).is_upright:
            self._paint_shape(canvas, self._colour)
            inside = canvas.inside(self.bbox)
        else:  # A canvas cannot turn with its crop, so only the outline is drawn.
            corners = [placement(*corner) for corner in getattr(self, "corners", self.bbox.corners)]
            canvas.whole().polygon(corners, self._colour)
            inside = canvas.whole().inside(BBox.around(corners))
        inside.caption(self._caption(names, canvas.label_format), self._colour, above=True)
        return inside

    def _paint_shape(self, canvas: Canvas, colour: Colour) -> None:
        self._paint_detail(canvas, colour)
        canvas.inside(self.bbox).outline(colour)

    def _paint_detail(self, canvas: Canvas, colour: Colour) -> None:
        """Draw what it has besides a box."""


@dataclass
class Classification(Scored):
    class_id: Any
    score: float
    index: int = 0
    """Its position in the list of results."""

    def _paint(self, canvas: Canvas, names: Names) -> Canvas:
        return canvas.caption(self._caption(names), self._colour)


@dataclass
class DetectedObject(Located):
    index: int
    class_id: Any
    score: float
    bbox: BBox

    # Defaults on the fields would stop subclasses from adding a field that has none.
    def __init__(
        self, index: int = 0, class_id: Any = None, score: Any = None, bbox: Any = None
    ) -> None:
        if isinstance(score, BBox):  # Voyager's order.
            score, bbox = bbox, score
        self.index, self.class_id, self.score, self.bbox = index, class_id, score, bbox


@dataclass
class PoseObject(DetectedObject):
    keypoints: list[Keypoint]

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        return {**super().to_dict(names), "keypoints": as_plain(self.keypoints)}

    def _place(self, placement: Placement) -> None:
        self.bbox.placement = placement
        for keypoint in self.keypoints:
            keypoint.placement = placement

    def _paint_detail(self, canvas: Canvas, colour: Colour) -> None:
        canvas.skeleton(self.keypoints, colour)


@dataclass
class SegmentedObject(DetectedObject):
    _mask: Mask = field(repr=False)

    @property
    def mask(self) -> Array:
        """A boolean for each of the original image's pixels inside `bbox`.

        If `proto_to_mask` has an `encoding`, a uint8 for each of the prototypes' cells instead.
        """
        if self._mask.encoded is not None:
            return self._mask.encoded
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

    def _paint_detail(self, canvas: Canvas, colour: Colour) -> None:
        if all(canvas.extent):
            canvas.tint(self.full_mask(*canvas.extent), self.bbox, colour)


def attributes(result: object) -> dict[str, Any]:
    declared = fields(result) if is_dataclass(result) else ()
    return {x.name: getattr(result, x.name) for x in declared} | getattr(result, "__dict__", {})


def class_number(class_id: Any) -> int:
    """-1 for a result that was given no class."""
    if class_id is None:
        return -1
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
