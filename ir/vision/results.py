"""The objects that a pipeline hands back, and the operators that make them."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np

from axfuse.ir.operator import Operator
from axfuse.ir.types import Array, TensorType
from axfuse.ir.vision.boxes import as_rows
from axfuse.ir.vision.ranking import as_scores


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


@dataclass(slots=True)
class DetectedObject:
    index: int
    class_id: Any
    score: float
    bbox: BBox


@dataclass(slots=True)
class Classification:
    class_id: Any
    score: float
    index: int = 0
    """Its place in the list that it came in."""


def _class_type(value: Any) -> Any:
    if value is not int and not (isinstance(value, type) and issubclass(value, Enum)):
        raise ValueError("must be int or an enum class")
    return value


class Labelling:
    """For operators that turn class numbers into members of their `class_id_type`."""

    class_id_type: Any

    @cached_property
    def _members(self) -> dict[Any, Enum]:
        return {member.value: member for member in self.class_id_type}

    def label(self, number: float) -> Any:
        if self.class_id_type is int:
            return int(number)
        if number not in self._members:
            raise ValueError(
                f"the model gives class {number:g}, which {self.class_id_type.__name__} lacks; "
                "pass the model's own classes, or int, as class_id_type"
            )
        return self._members[number]


class AxDetection(Operator, Labelling):
    class_id_type: Annotated[Any, _class_type] = int

    def __call__(self, rows: Array) -> list[DetectedObject]:
        values = as_rows(self, rows)[:, :6].tolist()
        return [
            DetectedObject(index, self.label(number), score, BBox(x0, y0, x1, y1))
            for index, (x0, y0, x1, y1, score, number) in enumerate(values)
        ]


class AxClassification(Operator, Labelling):
    """Takes `top_k`'s scores and classes, or one score for each class. It keeps their order."""

    class_id_type: Annotated[Any, _class_type] = int

    def __call__(self, scores: Array, classes: Array | None = None) -> list[Classification]:
        scores = as_scores(self, scores)
        numbers = np.arange(len(scores)) if classes is None else np.ravel(classes)
        if numbers.shape != scores.shape or numbers.dtype.kind not in "iu":
            raise ValueError(
                f"ax_classification takes {len(scores)} scores and as many class numbers, as top_k "
                f"gives them, not {TensorType.of(numbers)}"
            )
        pairs = enumerate(zip(numbers.tolist(), scores.tolist(), strict=True))
        return [Classification(self.label(number), score, i) for i, (number, score) in pairs]
