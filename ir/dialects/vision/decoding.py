"""From a detector's raw tensor to rows of `x0 y0 x1 y1 score class`, and any further columns."""

import math
import warnings
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Annotated, Any, TypeAlias

import numpy as np

from axfuse.ir.dialects.vision.geometry import Extent, current_frame, current_geometry
from axfuse.ir.dialects.vision.heads.anchors import find_strides, grid
from axfuse.ir.dialects.vision.heads.codings import ANCHORED, corners, sigmoid, softmax
from axfuse.ir.dialects.vision.heads.layout import arrange
from axfuse.ir.operator import Operator, kind_of
from axfuse.ir.parameters import LATER, Count, Flag, Fraction, one_of, optional, several, whole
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
# A box that is e^12 cells wide, or lies 12 cells from its anchor, is no offset.
_LARGEST_OFFSET = 12

InputSize: TypeAlias = Annotated[Extent | None, optional(several(whole(1), 2))]


class Decoder(Operator):
    """Keeps the anchors whose score reaches `confidence_threshold`, in anchor order.

    A subclass declares which elements decide that: `table` arranges the model's outputs, and
    `factors` and `score` make scores of its columns. `coordinates` then decodes the survivors.
    Fusion needs no more, so it serves users' decoders as it does these.
    """

    # A subclass declares as fields those that it lets users set.
    confidence_threshold = 0.25
    max_boxes_pre_nms = 30000
    num_classes = 1
    use_multi_label = False
    box_format = "xyxy"

    @property
    @abstractmethod
    def width(self) -> int:
        """How many values the model gives for each anchor."""

    @property
    @abstractmethod
    def factors(self) -> tuple[range, ...]:
        """The columns that make a score. The last range has a column for each class, and
        each other one, such as an objectness, counts with its largest value."""

    @abstractmethod
    def coordinates(self, rows: Array, anchors: Array, count: int) -> Array:
        """`x0 y0 x1 y1` and the `extra_columns`, for the `rows` of some of the `count` anchors."""

    def table(self, *outputs: Array) -> Array:
        """A row for each anchor. It may move and drop elements, but not compute with them."""
        if (rows := arrange(outputs, [self.width])) is None:
            raise ValueError(
                f"{kind_of(type(self))} takes {self.width} values for each anchor, but the model "
                f"gives {', '.join(str(x.shape) for x in outputs)}"
            )
        return rows

    def score(self, *factors: Array) -> Array:
        """Elementwise, from one value of each factor. It never falls when one of them rises."""
        return reduce(np.multiply, factors)

    @property
    def rival_column(self) -> int | None:
        """The logit of "no object", if the scores are a softmax over it and the only factor."""
        return None

    @property
    def label_column(self) -> int | None:
        """The column that holds the class, if the model has chosen one."""
        return None

    @property
    def extra_columns(self) -> int:
        """How many columns follow the class in each result."""
        return 0

    @property
    def keypoint_cols(self) -> tuple[int, ...]:
        """The columns of its results that hold a keypoint's x."""
        return ()

    @property
    def needs_size(self) -> bool:
        """Whether a pipeline fills in its `input_size` from the model."""
        return "input_size" in self.parameters()

    def model_size(self) -> Extent | None:
        """The `input_size`, or else that of the image in a `frame_context`."""
        geometry = current_geometry()
        return getattr(self, "input_size", None) or (geometry.extent if geometry else None)

    def count_tabled(self, inputs: int) -> int:
        """How many of its inputs go to `table`. `decode` gets the others."""
        return inputs

    @property
    def floor(self) -> np.float32:
        """What a bound on a survivor's score reaches, though `exp` rounds either way."""
        return np.float32(self.confidence_threshold * (1 - 1e-5))

    def __call__(self, *outputs: Array) -> Any:
        tabled = self.count_tabled(len(outputs))
        rows = self.table(*(np.asarray(x, np.float32) for x in outputs[:tabled]))
        best = [rows[:, factor.start : factor.stop].max(axis=1) for factor in self.factors]
        rival = self.rival_column
        bound = self.score(*best) if rival is None else sigmoid(best[0] - rows[:, rival])
        if np.isnan(bound).any():
            raise ValueError("the model's scores hold NaN; check its input")
        anchors = np.flatnonzero(bound >= self.floor)
        return self.decode(rows[anchors], anchors, len(rows), *outputs[tabled:])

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
        placed = self.coordinates(rows[kept], anchors[kept], count)
        if np.shape(placed) != (len(kept), 4 + self.extra_columns):
            raise ValueError(
                f"{type(self).__name__}.coordinates must give {4 + self.extra_columns} columns "
                f"for each of {len(kept)} rows, not {np.shape(placed)}; correct extra_columns"
            )
        found = np.empty((len(kept), 6 + self.extra_columns), np.float32)
        found[:, :4], found[:, 6:] = placed[:, :4], placed[:, 4:]
        found[:, 4], found[:, 5] = scores, classes
        return found

    def infer(self, *outputs: TensorType) -> tuple[TensorType, ...]:
        return (tensor(np.float32, None, 6 + self.extra_columns),)

    def class_scores(self, rows: Array) -> Array:
        """A column for each class."""
        *others, classes = (rows[:, factor.start : factor.stop] for factor in self.factors)
        if self.rival_column is not None:
            return softmax(np.column_stack([classes, rows[:, self.rival_column]]))[:, :-1]
        return self.score(*(x.max(axis=1, keepdims=True) for x in others), classes)

    def _select(self, rows: Array) -> tuple[Array, Array, Array]:
        """The row, score and class of each detection."""
        threshold, scores = np.float32(self.confidence_threshold), self.class_scores(rows)
        if self.use_multi_label:
            kept, classes = np.nonzero(scores >= threshold)
        else:
            classes = scores.argmax(axis=1)
            (kept,) = (scores[np.arange(len(rows)), classes] >= threshold).nonzero()
            classes = classes[kept]
        scores = scores[kept, classes]
        if self.label_column is not None:
            classes = rows[kept, self.label_column]
            if ((classes != np.rint(classes)) | (classes >= self.num_classes)).any():
                raise ValueError(
                    f"{self.kind()} expects a class below {self.num_classes} in column "
                    f"{self.label_column}, but found {classes.max():g}; correct its parameters"
                )
        if len(kept) > self.max_boxes_pre_nms:
            best = np.sort(np.argsort(-scores, kind="stable")[: self.max_boxes_pre_nms])
            return kept[best], scores[best], classes[best]
        return kept, scores, classes


class YoloDecoder(Decoder):
    """Reads one tensor, whose columns after the scores pass through."""

    algo: Annotated[str, one_of(*FORMATS)]
    input_size: InputSize = field(default=None, kw_only=True)
    """The model's width and height, for `yolox_raw`. A pipeline fills it in from its model."""
    input_format: Annotated[str, one_of("auto", "xyxy", "cxcywh"), LATER] = field(
        default="auto", kw_only=True
    )
    """Whether the model's boxes are corners, or a centre and a size. By default `algo` says."""

    def __post_init__(self) -> None:
        if self.use_multi_label and self.format.end_to_end:
            raise ValueError(f"{self.algo} gives one class a box, so it has no use_multi_label")
        if self.input_format != "auto" and self.format.needs_grid:
            raise ValueError(f"{self.algo} gives offsets from a grid, so it has no input_format")

    @property
    @abstractmethod
    def extra_columns(self) -> int: ...

    @cached_property
    def format(self) -> Format:
        return FORMATS[self.algo]

    @cached_property
    def width(self) -> int:
        return self._first_extra + self.extra_columns

    @cached_property
    def factors(self) -> tuple[range, ...]:
        if self.format.end_to_end:
            return (range(4, 5),)
        if self.format.objectness:
            return range(4, 5), range(5, 5 + self.num_classes)
        return (range(4, 4 + self.num_classes),)

    @property
    def label_column(self) -> int | None:
        return 5 if self.format.end_to_end else None

    @property
    def needs_size(self) -> bool:
        return self.format.needs_grid

    def count_tabled(self, inputs: int) -> int:
        return 1

    def table(self, raw: Array) -> Array:
        axis = self._anchor_axis(raw.shape)
        return raw.reshape(raw.shape[-2:]) if axis == -2 else raw.reshape(raw.shape[-2:]).T

    def coordinates(self, rows: Array, anchors: Array, count: int) -> Array:
        boxes = rows[:, :4]
        if self.format.needs_grid:
            boxes = self._from_grid(boxes, anchors, count)
        elif self.input_format == "cxcywh" or (
            self.input_format == "auto" and not self.format.end_to_end
        ):
            boxes = corners(boxes[:, :2], boxes[:, 2:])
        return np.concatenate([boxes, rows[:, self._first_extra :]], axis=1)

    def infer(self, raw: TensorType, *others: TensorType) -> tuple[TensorType, ...]:
        if raw.is_static:
            self._anchor_axis(raw.dims)
        return super().infer()

    @cached_property
    def _first_extra(self) -> int:
        return 6 if self.format.end_to_end else self.factors[-1].stop

    def _anchor_axis(self, shape: tuple[int, ...]) -> int:
        """-1 or -2. When both would fit, the order in which the algorithm's models export wins."""
        if len(shape) < 2 or math.prod(shape[:-2]) != 1:
            raise ValueError(
                f"{self.kind()} takes one image's anchors, not a tensor of shape {shape}"
            )
        for axis in (-1, -2) if self.format == Format() else (-2, -1):
            if shape[-3 - axis] == self.width:
                return axis
        further = self.width - self._first_extra
        extras = f" and {further} further columns" if further else ""
        raise ValueError(
            f"algo={self.algo!r} with num_classes={self.num_classes}{extras} means {self.width} "
            f"values for each anchor, but the model gives shape {shape}; "
            "correct algo or num_classes"
        )

    def _from_grid(self, boxes: Array, anchors: Array, count: int) -> Array:
        # With no size given, the model is taken as square, with strides 8, 16 and 32.
        side = math.isqrt(count // 21) * 32
        size = self.model_size() or (side, side)
        if not (strides := find_strides(size, count)):
            raise ValueError(
                f"yolox_raw: {count} anchors don't fill the grids of a {size[0]}x{size[1]} input; "
                "pass input_size=(width, height)"
            )
        if np.abs(boxes).max(initial=0) > _LARGEST_OFFSET:
            warnings.warn(
                "yolox_raw reads offsets from a grid, but these boxes seem to be in pixels; "
                "if the export has decoded them, use algo='yolox'",
                stacklevel=1,
            )
        return ANCHORED["offsets"](boxes, grid(size, strides)[anchors], size)


class DecodeDetections(YoloDecoder, wire_name="decode_detections"):
    """With `use_multi_label`, an anchor gives one row for each class that reaches the threshold."""

    num_classes: Count = field()
    confidence_threshold: Fraction = 0.25
    max_boxes_pre_nms: Count = 30000
    use_multi_label: Flag = False

    @property
    def extra_columns(self) -> int:
        return 0


class DecodePose(YoloDecoder, wire_name="decode_pose"):
    """Each row ends with `x y confidence` for each keypoint.

    If the model gives only `x y`, which `keypoint_values=2` says, the confidence is 1.
    """

    num_keypoints: Count
    confidence_threshold: Fraction = 0.25
    max_boxes_pre_nms: Count = 30000
    num_classes: Count = field(default=1, kw_only=True)
    keypoint_values: Annotated[int | None, optional(whole(2, 3))] = field(
        default=None, kw_only=True
    )

    @cached_property
    def width(self) -> int:
        return self._first_extra + (self.keypoint_values or 3) * self.num_keypoints

    def coordinates(self, rows: Array, anchors: Array, count: int) -> Array:
        placed = super().coordinates(rows, anchors, count)
        if self.keypoint_values == 2:
            return np.insert(placed, range(6, placed.shape[1] + 1, 2), 1, axis=1)
        return placed

    @property
    def extra_columns(self) -> int:
        return 3 * self.num_keypoints

    @property
    def keypoint_cols(self) -> tuple[int, ...]:
        return tuple(range(6, 6 + self.extra_columns, 3))


class DecodeSegmentation(YoloDecoder, wire_name="decode_segmentation"):
    """Gives rows that end with mask coefficients, and the mask prototypes."""

    num_classes: Count = field()
    num_mask_coeffs: Count = 32
    confidence_threshold: Fraction = 0.25
    max_boxes_pre_nms: Count = 30000
    use_multi_label: Annotated[Flag, LATER] = False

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


class DecodeObb(YoloDecoder, wire_name="decode_obb"):
    """Oriented boxes, as rows of `cx cy w h score class angle`. The angle is in radians."""

    num_classes: Count = field()
    confidence_threshold: Fraction = 0.25
    max_boxes_pre_nms: Count = 30000
    algo: Annotated[str, one_of("yolov8", "yolo11", "yolo26")] = field(
        default="yolov8", kw_only=True
    )
    input_size: InputSize = field(default=None, init=False)
    input_format: str = field(default="auto", init=False)

    box_format = "xywhr"

    @property
    def extra_columns(self) -> int:
        return 1

    def coordinates(self, rows: Array, anchors: Array, count: int) -> Array:
        return rows[:, [0, 1, 2, 3, -1]]
