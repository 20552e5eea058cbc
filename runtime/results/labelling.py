"""The operators that turn arrays into results."""

from dataclasses import KW_ONLY
from enum import Enum
from functools import cached_property
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np

from axfuse.ir.dialects.vision.boxes import as_rows
from axfuse.ir.dialects.vision.coordinates import BBox, Keypoint, Placement
from axfuse.ir.dialects.vision.geometry import current_geometry
from axfuse.ir.dialects.vision.masks import Mask
from axfuse.ir.dialects.vision.ranking import as_scores
from axfuse.ir.operator import Operator, Primitive
from axfuse.ir.parameters import LATER, optional, several, text, whole
from axfuse.ir.types import Array, TensorType
from axfuse.runtime.results.objects import (
    Classification,
    DetectedObject,
    Located,
    PoseObject,
    SegmentedObject,
)

L = TypeVar("L", bound=Located)


def placed(results: list[L]) -> list[L]:
    """Inside a `frame_context`, tell the results of a crop where it lies."""
    geometry = current_geometry()
    return Place()(results, geometry) if geometry else results


class Place(Primitive):
    """Tells results where in the frame the crop lies in which they were found."""

    def __call__(self, results: list[L], crop: Any) -> list[L]:
        if (placement := getattr(crop, "placement", Placement())) != Placement():
            for result in results:
                if isinstance(result, Located):  # A user's subclass may give anything.
                    result._place(placement)
        return results


def _class_type(value: Any) -> Any:
    if value is not int and not (isinstance(value, type) and issubclass(value, Enum)):
        raise ValueError("must be int or an enum class")
    return value


ClassType: TypeAlias = Annotated[Any, _class_type]


class Labelling:
    """For operators that turn class numbers into members of their `class_id_type`."""

    class_id_type: Any
    box_format = "xyxy"

    @cached_property
    def _members(self) -> dict[Any, Enum]:
        return {member.value: member for member in self.class_id_type}

    def label(self, number: float) -> Any:
        if number % 1:
            raise ValueError(
                f"{number:g} is no class number; put a decoder such as decode_detections first"
            )
        if self.class_id_type is int:
            return int(number)
        if number not in self._members:
            raise ValueError(
                f"the model gives class {number:g}, which {self.class_id_type.__name__} lacks; "
                "pass the model's own classes, or int, as class_id_type"
            )
        return self._members[number]

    def detections(self, rows: Array) -> list[tuple[int, Any, float, BBox]]:
        """The fields of a `DetectedObject`, for each row."""
        return [
            (index, self.label(number), score, BBox(x0, y0, x1, y1))
            for index, (x0, y0, x1, y1, score, number) in enumerate(rows[:, :6].tolist())
        ]


class AxDetection(Operator, Labelling, wire_name="ax_detection"):
    class_id_type: ClassType = int

    def __call__(self, rows: Array) -> list[DetectedObject]:
        return placed([DetectedObject(*x) for x in self.detections(as_rows(self, rows))])


class AxClassification(Operator, Labelling, wire_name="ax_classification"):
    """Takes `top_k`'s scores and classes, or one score for each class. It keeps their order."""

    class_id_type: ClassType = int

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


class AxPose(Operator, Labelling, wire_name="ax_pose"):
    """Takes `decode_pose`'s rows. `num_keypoints` is checked against them, if given."""

    class_id_type: ClassType = int
    num_keypoints: Annotated[int | None, optional(whole(1))] = None
    _: KW_ONLY
    keypoint_names: Annotated[tuple[str, ...] | None, optional(several(text))] = None
    keypoint_stride: Annotated[int, whole(2, 3), LATER] = 3
    """With 2, a keypoint is only `x y`, and its confidence is 1."""

    def __call__(self, rows: Array) -> list[PoseObject]:
        rows, stride = as_rows(self, rows), self.keypoint_stride
        count, spare = divmod(rows.shape[1] - 6, stride)
        if spare or not count or self.num_keypoints not in (None, count):
            raise ValueError(
                f"ax_pose takes 6 columns and then {stride} for each of "
                f"{self.num_keypoints or 'the'} keypoints, not {rows.shape[1]}; "
                "put decode_pose before it, with as many keypoints"
            )
        if self.keypoint_names and len(self.keypoint_names) != count:
            raise ValueError(f"ax_pose has {len(self.keypoint_names)} names for {count} keypoints")
        keypoints = map(self._keypoints, rows[:, 6:].reshape(-1, count, stride).tolist())
        pairs = zip(self.detections(rows), keypoints, strict=True)
        return placed([PoseObject(*fields, points) for fields, points in pairs])

    def _keypoints(self, points: list[list[Any]]) -> list[Keypoint]:
        keypoints = [Keypoint(*point) for point in points]
        for keypoint, name in zip(keypoints, self.keypoint_names or (), strict=False):
            keypoint.name = name
        return keypoints


class AxSegmentation(Operator, Labelling, wire_name="ax_segmentation"):
    """Takes rows, and `proto_to_mask`'s masks for them."""

    class_id_type: ClassType = int

    def __call__(self, rows: Any, masks: Any = None) -> list[SegmentedObject]:
        if masks is None and isinstance(rows, tuple):
            rows, masks = rows
        if isinstance(masks, tuple):  # As a branch of `par`, proto_to_mask gives its rows too.
            masks = masks[-1]
        if not isinstance(masks, list) or not all(isinstance(mask, Mask) for mask in masks):
            raise ValueError("ax_segmentation takes rows and masks; put proto_to_mask before it")
        detections = self.detections(as_rows(self, rows))
        if len(detections) != len(masks):
            raise ValueError(
                f"ax_segmentation got {len(detections)} rows but {len(masks)} masks; "
                "select the rows before proto_to_mask"
            )
        if not all(map(Mask.belongs_to, masks, rows)):
            raise ValueError(
                "ax_segmentation got its rows in another order than their masks; "
                "sort the rows before proto_to_mask"
            )
        pairs = zip(detections, masks, strict=True)
        return placed([SegmentedObject(*fields, mask) for fields, mask in pairs])
