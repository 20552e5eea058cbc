"""Operators on decoded rows: `x0 y0 x1 y1 score class`, and further columns that pass through.

The rows of oriented boxes, whose `box_format` is `xywhr`, are `cx cy w h score class angle`.
"""

import math
from dataclasses import KW_ONLY
from typing import Annotated, Any, TypeAlias

import numpy as np

from axfuse.ir.dialects.vision.geometry import Geometry, current_frame, split_geometry
from axfuse.ir.dialects.vision.overlap import box_iou, oriented_iou, probiou
from axfuse.ir.interpreter import as_result
from axfuse.ir.operator import Operator
from axfuse.ir.parameters import (
    LATER,
    Count,
    Flag,
    Fraction,
    finite,
    one_of,
    optional,
    several,
    whole,
)
from axfuse.ir.types import UNKNOWN, Array, TensorType

BoxFormat: TypeAlias = Annotated[str, one_of("xyxy", "xywhr"), LATER]

_XYWHR = [0, 1, 2, 3, 6]
_BLOCK = 128
"""How many candidates fast suppression judges at once, which bounds its memory."""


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
    """Non-maximum suppression, best score first. Equal scores keep their order.

    An IoU equal to the threshold survives, but a ProbIoU does not, as in Ultralytics.
    Further arguments, such as prototypes, pass through.
    """

    iou_threshold: Fraction = 0.45
    class_agnostic: Flag = False
    max_boxes: Count = 300
    algo: Annotated[str | None, optional(one_of("greedy", "fast"))] = None
    """In `fast`, a suppressed box still suppresses others."""
    top_k: Annotated[int, whole(0), LATER] = 0
    """How many candidates of each class `fast` looks at, or 0 for all."""
    min_score: Annotated[float | None, optional(finite)] = None
    """Rows of this score or less are dropped first."""
    backend: Annotated[str, one_of("native", "opencv", "torch"), LATER] = "native"
    """Voyager's choice of library. Each stands for the one implementation here."""
    box_format: BoxFormat = "xyxy"
    iou_metric: Annotated[str, one_of("iou", "probiou"), LATER] = "iou"

    def __post_init__(self) -> None:
        if self.iou_metric == "probiou" and self.box_format != "xywhr":
            raise ValueError("nms: probiou compares oriented boxes; pass box_format='xywhr'")
        if self.top_k and (self.effective_algo, self.box_format) != ("fast", "xyxy"):
            raise ValueError("nms: top_k needs algo='fast' and box_format='xyxy'")

    @property
    def effective_algo(self) -> str:
        return self.algo or ("fast" if self.iou_metric == "probiou" else "greedy")

    def __call__(self, rows: Array, *others: Any) -> Any:
        return self.beside(self.suppress(rows), others)

    def beside(self, kept: Array, others: tuple[Any, ...]) -> Any:
        """The kept rows, followed by the arguments that pass through."""
        if any(isinstance(other, Masks) for other in others):
            raise ValueError("nms would part rows from their masks; put it before proto_to_mask")
        return as_result((kept, *others))

    def suppress(self, rows: Array) -> Array:
        rows, choose = (
            self.ranked(rows),
            self._fast if self.effective_algo == "fast" else self._greedy,
        )
        with np.errstate(all="ignore"):
            return rows[choose(rows[:, :7].astype(np.float64))]

    def ranked(self, rows: Array) -> Array:
        """The candidates, best first."""
        rows = as_rows(self, rows, 7 if self.box_format == "xywhr" else 6 - self.class_agnostic)
        if self.min_score is not None:
            rows = rows[rows[:, 4] > self.min_score]
        rows = rows[(-rows[:, 4]).argsort(kind="stable")]
        if self.top_k:
            classes = np.zeros(len(rows)) if self.class_agnostic else rows[:, 5]
            best = (np.flatnonzero(classes == x)[: self.top_k] for x in np.unique(classes))
            rows = rows[sorted(index for indices in best for index in indices)]
        return np.asarray(rows)

    def _greedy(self, rows: Array) -> list[int]:
        kept: list[int] = []
        rest = np.arange(len(rows))
        while len(rest) and len(kept) < self.max_boxes:
            kept.append(rest[0])
            rest = rest[1:][~self._clashes(rows[rest[:1]], rows[rest[1:]])[0]]
        return kept

    def _fast(self, rows: Array) -> list[int]:
        kept: list[int] = []
        for start in range(0, len(rows), _BLOCK):
            clashes = self._clashes(rows[start : start + _BLOCK], rows[: start + _BLOCK])
            kept.extend(start + np.flatnonzero(~np.tril(clashes, start - 1).any(axis=1)))
            if len(kept) >= self.max_boxes:
                break
        return kept[: self.max_boxes]

    def _clashes(self, some: Array, others: Array) -> Array:
        """For each of some rows and each of the others, whether only one of the two may stay."""
        rivals, limit = self.class_agnostic or some[:, 5:6] == others[:, 5], self.iou_threshold
        if self.box_format == "xyxy":
            return np.asarray(rivals & (box_iou(some, others) > limit))
        # Most pairs lie too far apart for their diagonals to reach the threshold, at any angles.
        some, others, is_exact = some[:, _XYWHR], others[:, _XYWHR], self.iou_metric == "iou"
        reach = 0.5 if is_exact else 1e-6 - np.log(limit * (2 - limit)) / 3
        (ax, ay, aw, ah), (bx, by, bw, bh) = some.T[:4, :, None], others.T[:4]
        diagonals = (aw**2 + ah**2) + (bw**2 + bh**2)
        clashes = np.asarray(rivals & ((ax - bx) ** 2 + (ay - by) ** 2 <= reach * diagonals))
        near = np.nonzero(clashes)
        pairs = some[near[0]], others[near[1]]
        clashes[near] = oriented_iou(*pairs) > limit if is_exact else probiou(*pairs) >= limit
        return clashes

    def infer(self, rows: TensorType, *others: TensorType) -> tuple[TensorType, ...]:
        return (rows.with_shape((None, *rows.shape[1:])) if rows.shape else UNKNOWN, *others)


class ToImageSpace(Operator, wire_name="to_image_space"):
    """From the model's pixels to 0..1 of the frame. Only upright boxes are clipped to it.

    `keypoint_cols` lists the columns that hold an x, with its y in the next. By default they are
    those of `decode_pose`, if the rows come from it. Further arguments pass through.
    """

    keypoint_cols: Annotated[tuple[int, ...] | None, optional(several(whole(4)))] = None
    _: KW_ONLY
    box_cols: Annotated[tuple[int, ...], several(whole(0), 2), LATER] = (0, 4)
    """The box's first column, and the one after its last."""
    box_format: BoxFormat = "xyxy"

    def __post_init__(self) -> None:
        if self.box_cols[1] - self.box_cols[0] != 4:
            raise ValueError("to_image_space: box_cols must span four columns, as (0, 4) does")

    def __call__(self, *arguments: Any) -> Any:
        (rows, *others), geometry = split_geometry(arguments)
        if geometry is None:
            raise ValueError(
                "to_image_space needs to know how the image was prepared; put the built-in "
                "image operators in the same pipeline, or call them "
                "all inside `with op.frame_context(image):`"
            )
        (start, stop), is_oriented = self.box_cols, self.box_format == "xywhr"
        keypoints = self._keypoints(as_rows(self, rows, max(stop, 7 * is_oriented)))
        rows = as_rows(self, rows, max(keypoints, default=2) + 2).astype(np.float32)
        (width, height), (sx, sy), (ox, oy) = geometry.frame, geometry.scale, geometry.offset
        scale, offset = (sx / width, sy / height), (ox / width, oy / height)
        boxes = rows[:, start:stop]
        if is_oriented:
            _unstretch(boxes[:, 2:], rows[:, 6], geometry)
            boxes[...] = boxes * (*scale, *scale) + (*offset, 0, 0)
        else:
            boxes[...] = np.minimum(np.maximum(boxes * (*scale, *scale) + (*offset, *offset), 0), 1)
        if keypoints:
            columns = np.add.outer(keypoints, (0, 1))
            rows[:, columns] = rows[:, columns] * scale + offset
        return as_result((rows, *others))

    def _keypoints(self, rows: Array) -> tuple[int, ...]:
        if self.keypoint_cols is not None:
            return self.keypoint_cols
        frame = current_frame.get()
        decoded = frame.keypoint_cols if frame else ()
        return decoded if rows.shape[1] >= max(decoded, default=0) + 2 else ()

    def infer(self, rows: TensorType, *geometry: TensorType) -> tuple[TensorType, ...]:
        return (rows.with_dtype(np.float32),)


def _unstretch(sizes: Array, angles: Array, geometry: Geometry) -> None:
    """Prepare oriented boxes, in place, for a scale that differs between the axes.

    That makes a rectangle a parallelogram. The box keeps its area, and its longer sides.
    """
    sx, sy = geometry.scale
    if math.isclose(sx, sy, rel_tol=1 / min(geometry.extent)):  # A letterbox's rounding.
        return
    is_wide = sizes[:, 0] >= sizes[:, 1]
    before = np.exp(1j * angles.astype(np.float64)) * np.where(is_wide, 1, 1j)
    after = before.real * sx + 1j * before.imag * sy
    growth = np.where(is_wide, abs(after), sx * sy / abs(after)) / sx
    sizes *= np.column_stack([growth, 1 / growth])
    angles += np.angle(after / before)
