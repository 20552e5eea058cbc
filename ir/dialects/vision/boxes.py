"""Operators on decoded rows: `x0 y0 x1 y1 score class`, and further columns that pass through."""

from typing import Annotated, Any

import numpy as np

from axfuse.ir.dialects.vision.geometry import current_frame, split_geometry
from axfuse.ir.interpreter import as_result
from axfuse.ir.operator import Operator
from axfuse.ir.parameters import Count, Flag, Fraction, optional, several, whole
from axfuse.ir.types import UNKNOWN, Array, TensorType


class Masks(list[Any]):
    """One mask for each row of the array that is passed along with it."""


def as_rows(step: Operator, rows: Any, columns: int = 6) -> Array:
    rows = np.asarray(rows)
    if rows.ndim != 2 or rows.shape[1] < columns or rows.dtype.kind not in "uif":
        raise ValueError(
            f"{step.kind()} takes rows of x0 y0 x1 y1 score class, with {columns} or more columns, "
            f"not {TensorType.of(rows)}; put a decoder such as decode_detections before it"
        )
    return np.asarray(rows if rows.dtype.kind == "f" else rows.astype(np.float64))


class Nms(Operator, wire_name="nms"):
    """Greedy non-maximum suppression, best score first.

    An overlap equal to the threshold survives, and equal scores keep their order.
    Further arguments, such as prototypes, pass through.
    """

    iou_threshold: Fraction = 0.45
    class_agnostic: Flag = False
    max_boxes: Count = 300

    def __call__(self, rows: Array, *others: Any) -> Any:
        return self.beside(self.suppress(rows), others)

    def beside(self, kept: Array, others: tuple[Any, ...]) -> Any:
        """The kept rows, followed by the arguments that pass through."""
        if any(isinstance(other, Masks) for other in others):
            raise ValueError("nms would part rows from their masks; put it before proto_to_mask")
        return as_result((kept, *others))

    def suppress(self, rows: Array) -> Array:
        rows = self.ranked(rows)
        x0, y0, x1, y1 = rows[:, :4].T.astype(np.float64)
        areas = (x1 - x0) * (y1 - y0)
        kept: list[int] = []
        rest = np.arange(len(rows))
        while len(rest) and len(kept) < self.max_boxes:
            best, rest = rest[0], rest[1:]
            kept.append(best)
            width = np.minimum(x1[rest], x1[best]) - np.maximum(x0[rest], x0[best])
            height = np.minimum(y1[rest], y1[best]) - np.maximum(y0[rest], y0[best])
            with np.errstate(all="ignore"):
                overlap = width * height / (areas[rest] + areas[best] - width * height)
            suppressed = (width > 0) & (height > 0) & (overlap > self.iou_threshold)
            if not self.class_agnostic:
                suppressed &= rows[rest, 5] == rows[best, 5]
            rest = rest[~suppressed]
        return rows[kept]

    def ranked(self, rows: Array) -> Array:
        rows = as_rows(self, rows, 5 if self.class_agnostic else 6)
        return np.asarray(rows[(-rows[:, 4]).argsort(kind="stable")])

    def infer(self, rows: TensorType, *others: TensorType) -> tuple[TensorType, ...]:
        return (rows.with_shape((None, *rows.shape[1:])) if rows.shape else UNKNOWN, *others)


class ToImageSpace(Operator, wire_name="to_image_space"):
    """From the model's pixels to 0..1 of the frame. Boxes are clipped to it; keypoints are not.

    `keypoint_cols` lists the columns that hold an x, with its y in the next. By default they are
    those of `decode_pose`, if the rows come from it. Further arguments pass through.
    """

    keypoint_cols: Annotated[tuple[int, ...] | None, optional(several(whole(4)))] = None

    def __call__(self, *arguments: Any) -> Any:
        (rows, *others), geometry = split_geometry(arguments)
        if geometry is None:
            raise ValueError(
                "to_image_space needs to know how the image was prepared; put the built-in "
                "image operators in the same pipeline, or call them "
                "all inside `with op.frame_context(image):`"
            )
        keypoints = self._keypoints(as_rows(self, rows, 4))
        rows = as_rows(self, rows, max(keypoints, default=2) + 2).astype(np.float32)
        (width, height), (sx, sy), (ox, oy) = geometry.frame, geometry.scale, geometry.offset
        scale, offset = (sx / width, sy / height), (ox / width, oy / height)
        boxes = rows[:, :4] * (*scale, *scale) + (*offset, *offset)
        rows[:, :4] = np.minimum(np.maximum(boxes, 0), 1)
        if keypoints:
            columns = np.add.outer(keypoints, (0, 1))
            rows[:, columns] = rows[:, columns] * scale + offset
        return as_result((rows, *others))

    def _keypoints(self, rows: Array) -> tuple[int, ...]:
        if self.keypoint_cols is not None:
            return self.keypoint_cols
        frame = current_frame.get()
        decoded = frame.keypoint_cols if frame else ()
        return decoded if rows.shape[1] >= 6 + 3 * len(decoded) else ()

    def infer(self, rows: TensorType, *geometry: TensorType) -> tuple[TensorType, ...]:
        return (rows.with_dtype(np.float32),)
