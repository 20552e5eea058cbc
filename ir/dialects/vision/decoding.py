"""From a detector's raw tensor to rows of `x0 y0 x1 y1 score class`, and any further columns."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from typing import Annotated, Any

import numpy as np

from axfuse.ir.dialects.vision.geometry import Extent, current_frame, current_geometry
from axfuse.ir.operator import Operator
from axfuse.ir.parameters import Count, Flag, Fraction, one_of, optional, several, whole
from axfuse.ir.types import Array, TensorType, tensor


@dataclass(frozen=True)
class Format:
    """What the columns of one anchor mean. By default: cx, cy, w, h, then class scores."""

    objectness: bool = False
    """A score for "any object" comes first, and multiplies the class scores."""
    needs_grid: bool = False
    """Centres count from the anchor's cell, and sizes are logarithms, both in strides."""
    end_to_end: bool = False
    """The model itself decodes its boxes, and gives one score and class for each."""


FORMATS = {
    **dict.fromkeys(("yolov8", "yolov9", "yolo11"), Format()),
    **dict.fromkeys(("yolov5", "yolov7", "yolox"), Format(objectness=True)),
    "yolox_raw": Format(objectness=True, needs_grid=True),
    **dict.fromkeys(("yolov10", "yolo26"), Format(end_to_end=True)),
}
_GRID_STRIDES = (8, 16, 32)


class Decoder(Operator):
    """Keeps the anchors whose score reaches `confidence_threshold`, in anchor order.

    Fusion asks it for `anchor_axis` and `factors`, and hands the likely anchors to `decode`.
    """

    algo: Annotated[str, one_of(*FORMATS)]
    input_size: Annotated[Extent | None, optional(several(whole(1), 2))] = field(
        default=None, kw_only=True
    )
    """The model's width and height, for `yolox_raw`. A pipeline fills it in from its model."""

    # Subclasses declare these as fields, each in the order of its own arguments.
    confidence_threshold = 0.25
    max_boxes_pre_nms = 30000
    num_classes = 1
    use_multi_label = False

    @property
    @abstractmethod
    def extra_columns(self) -> int:
        """How many columns follow the scores, and pass through."""

    @property
    def keypoint_cols(self) -> tuple[int, ...]:
        """The columns of its rows that hold a keypoint's x."""
        return ()

    @cached_property
    def format(self) -> Format:
        return FORMATS[self.algo]

    @cached_property
    def width(self) -> int:
        scores = 2 if self.format.end_to_end else self.format.objectness + self.num_classes
        return 4 + scores + self.extra_columns

    @cached_property
    def factors(self) -> tuple[range, ...]:
        """An anchor's best score is the product of its largest value in each of these ranges."""
        if self.format.end_to_end:
            return (range(4, 5),)
        if self.format.objectness:
            return range(4, 5), range(5, 5 + self.num_classes)
        return (range(4, 4 + self.num_classes),)

    def anchor_axis(self, shape: tuple[int, ...]) -> int:
        """-1 or -2. When both would fit, the order in which the algorithm's models export wins."""
        if len(shape) < 2 or math.prod(shape[:-2]) != 1:
            raise ValueError(
                f"{self.kind()} takes one image's anchors, not a tensor of shape {shape}"
            )
        for axis in (-1, -2) if self.format == Format() else (-2, -1):
            if shape[-3 - axis] == self.width:
                return axis
        extras = f" and {self.extra_columns} further columns" if self.extra_columns else ""
        raise ValueError(
            f"algo={self.algo!r} with num_classes={self.num_classes}{extras} means {self.width} "
            f"values for each anchor, but the model gives shape {shape}; "
            "correct algo or num_classes"
        )

    def __call__(self, raw: Array, *others: Array) -> Any:
        raw = np.asarray(raw, np.float32)
        axis = self.anchor_axis(raw.shape)
        rows = raw.reshape(raw.shape[-2:]) if axis == -2 else raw.reshape(raw.shape[-2:]).T
        best = reduce(np.multiply, (rows[:, f.start : f.stop].max(axis=1) for f in self.factors))
        if np.isnan(best).any():
            raise ValueError("the model's scores hold NaN; check its input")
        anchors = np.flatnonzero(best >= np.float32(self.confidence_threshold))
        return self.decode(rows[anchors], anchors, len(rows), *others)

    def decode(self, rows: Array, anchors: Array, count: int, *others: Array) -> Any:
        """Decode the `rows` of some of the `count` anchors, which include all that survive."""
        if others:
            raise ValueError(
                f"{self.kind()} takes one tensor, but got {1 + len(others)}; "
                "choose one with op.itemgetter"
            )
        if frame := current_frame.get():
            frame.keypoint_cols = self.keypoint_cols
        kept, scores, classes = self._select(rows)
        found = np.empty((len(kept), 6 + self.extra_columns), np.float32)
        found[:, :4] = self._corners(rows[kept, :4], anchors[kept], count)
        found[:, 4], found[:, 5] = scores, classes
        if self.extra_columns:
            found[:, 6:] = rows[kept, -self.extra_columns :]
        return found

    def infer(self, raw: TensorType, *others: TensorType) -> tuple[TensorType, ...]:
        if raw.is_static:
            self.anchor_axis(raw.dims)
        return (tensor(np.float32, None, 6 + self.extra_columns),)

    def _select(self, rows: Array) -> tuple[Array, Array, Array]:
        """The row, score and class of each detection."""
        threshold = np.float32(self.confidence_threshold)
        scores = rows[:, self.factors[-1].start : self.factors[-1].stop]
        if self.format.objectness:
            scores = scores * rows[:, 4:5]
        if self.use_multi_label:
            kept, classes = np.nonzero(scores >= threshold)
        else:
            classes = scores.argmax(axis=1)
            (kept,) = (scores[np.arange(len(rows)), classes] >= threshold).nonzero()
            classes = classes[kept]
        scores = scores[kept, classes]
        if self.format.end_to_end:
            classes = rows[kept, 5]
            if ((classes != np.rint(classes)) | (classes >= self.num_classes)).any():
                raise ValueError(
                    f"algo={self.algo!r} expects a class below {self.num_classes} in column 5, "
                    f"but found {classes.max():g}; correct algo or num_classes"
                )
        if len(kept) > self.max_boxes_pre_nms:
            best = np.sort(np.argsort(-scores, kind="stable")[: self.max_boxes_pre_nms])
            return kept[best], scores[best], classes[best]
        return kept, scores, classes

    def _corners(self, boxes: Array, anchors: Array, count: int) -> Array:
        if self.format.end_to_end:
            return boxes
        centres, sizes = boxes[:, :2], boxes[:, 2:]
        if self.format.needs_grid:
            geometry = current_geometry()
            grid = _grid(self.input_size or (geometry.extent if geometry else None), count)[anchors]
            centres, sizes = (centres + grid[:, :2]) * grid[:, 2:], np.exp(sizes) * grid[:, 2:]
        halves = sizes / 2
        return np.concatenate([centres - halves, centres + halves], axis=1)


class DecodeDetections(Decoder, wire_name="decode_detections"):
    """With `use_multi_label`, an anchor gives one row for each class that reaches the threshold."""

    num_classes: Count = field()
    confidence_threshold: Fraction = 0.25
    max_boxes_pre_nms: Count = 30000
    use_multi_label: Flag = False

    def __post_init__(self) -> None:
        if self.use_multi_label and self.format.end_to_end:
            raise ValueError(f"{self.algo} gives one class a box, so it has no use_multi_label")

    @property
    def extra_columns(self) -> int:
        return 0


class DecodePose(Decoder, wire_name="decode_pose"):
    """Each row ends with `x y confidence` for each keypoint."""

    num_keypoints: Count
    confidence_threshold: Fraction = 0.25
    max_boxes_pre_nms: Count = 30000
    num_classes: Count = field(default=1, kw_only=True)

    @property
    def extra_columns(self) -> int:
        return 3 * self.num_keypoints

    @property
    def keypoint_cols(self) -> tuple[int, ...]:
        return tuple(range(6, 6 + self.extra_columns, 3))


class DecodeSegmentation(Decoder, wire_name="decode_segmentation"):
    """Gives rows that end with mask coefficients, and the mask prototypes."""

    num_classes: Count = field()
    num_mask_coeffs: Count = 32
    confidence_threshold: Fraction = 0.25
    max_boxes_pre_nms: Count = 30000

    @property
    def extra_columns(self) -> int:
        return self.num_mask_coeffs

    def decode(self, rows: Array, anchors: Array, count: int, *others: Array) -> Any:
        shapes = [np.shape(x) for x in others]
        if [shape[:-2] for shape in shapes] not in (
            [(1, self.extra_columns)],
            [(self.extra_columns,)],
        ):
            raise ValueError(
                f"decode_segmentation takes anchors and then {self.extra_columns} prototypes, but "
                f"the further outputs have shapes {shapes}; correct num_mask_coeffs or the model"
            )
        return super().decode(rows, anchors, count), others[0].reshape(shapes[0][-3:])

    def infer(self, raw: TensorType, *others: TensorType) -> tuple[TensorType, ...]:
        return (*super().infer(raw), tensor(np.float32, self.num_mask_coeffs, None, None))


@lru_cache(maxsize=16)
def _grid(size: Extent | None, count: int) -> Array:
    """Each anchor's column, row and stride. With no size given, the model is taken as square."""
    width, height = size or (math.isqrt(count // 21) * _GRID_STRIDES[-1],) * 2
    cells = [
        (x, y, stride)
        for stride in _GRID_STRIDES
        for y in range(math.ceil(height / stride))
        for x in range(math.ceil(width / stride))
    ]
    if len(cells) != count:
        raise ValueError(
            f"yolox_raw: {count} anchors don't fill a {width}x{height} input at strides "
            f"{_GRID_STRIDES}; pass input_size=(width, height)"
        )
    return np.array(cells, np.float32)
