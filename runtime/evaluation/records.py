"""Results and labels as COCO's records, in pixels, with their masks, keypoints and corners."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import cv2
import numpy as np
from pycocotools import mask as rle

from axfuse.ir.dialects.vision.coordinates import BBox
from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.types import Array
from axfuse.runtime.datasets.labels import Instance
from axfuse.runtime.evaluation.pieces import WHOLE, Piece
from axfuse.runtime.results.objects import class_number

Record: TypeAlias = dict[str, Any]
"""One object, with the fields of a COCO annotation."""

_LONGEST_MASK_SIDE = 1024
"""Scaling keeps overlaps as they are, so large photos cost no more than this."""
_VISIBLE = 0.5
_SHARE_OF_BOX = 0.53
"""How much of its box a person fills, on average in COCO. Ultralytics assumes the same."""


class Shape(NamedTuple):
    """What must overlap for two objects to match."""

    prefix: str
    """Of its figures' names."""
    key: str
    """In a record."""
    coco_name: str


BOX = Shape("", "bbox", "bbox")
MASK = Shape("mask_", "segmentation", "segm")
KEYPOINTS = Shape("keypoint_", "keypoints", "keypoints")
ORIENTED = Shape("oriented_", "corners", "bbox")
SHAPES = BOX, MASK, KEYPOINTS, ORIENTED


def box_record(box: Sequence[float], score: float, label: int) -> Record:
    x0, y0, x1, y1 = map(float, box)
    return {
        "category_id": label,
        "bbox": [x0, y0, x1 - x0, y1 - y0],
        "area": (x1 - x0) * (y1 - y0),
        "score": score,
        "iscrowd": False,
    }


def found_records(piece: Piece, extent: Extent) -> Iterator[Record]:
    for found in piece.value:
        is_oriented = hasattr(found, "xywhr")
        shares = _turned(found, piece, extent) if is_oriented else BBox(*found.bbox).corners
        corners = piece.in_pixels(shares, extent)
        box = BBox.around(corners.tolist())
        record = box_record(box, float(found.score), class_number(found.class_id))
        if is_oriented:
            record[ORIENTED.key] = corners.astype(np.float32)
        if hasattr(found, "full_mask"):
            record[MASK.key] = _found_mask(found, piece, _mask_extent(extent))
        if len(getattr(found, "keypoints", ())):
            points = np.array(found.keypoints, float)
            record |= _keypoints(piece.in_pixels(points[:, :2], extent), points[:, 2] >= _VISIBLE)
        yield record


def has_shape(label: Instance, shape: Shape, keypoints: int) -> bool:
    """`keypoints` is how many the model gives. A plain box is an oriented one that is upright."""
    if shape is KEYPOINTS:
        return label.keypoints is not None and len(label.keypoints) == keypoints
    return shape is not MASK or bool(label.polygons or label.run_lengths)


def true_record(label: Instance, shape: Shape, extent: Extent, keypoints: int) -> Record:
    """An object that was labelled without this shape counts neither for nor against."""
    record = box_record(np.multiply(label.box, extent * 2).tolist(), 1, label.label)
    record["iscrowd"] = label.is_crowd or not has_shape(label, shape, keypoints)
    x0, y0, x1, y1 = label.box
    polygons = label.polygons or [np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])]
    if shape is MASK:
        record[MASK.key] = _true_mask(label, polygons, _mask_extent(extent))
    if shape is KEYPOINTS:
        points = label.keypoints
        if points is None or len(points) != keypoints:
            points = np.zeros((keypoints, 3))
        record |= _keypoints(points[:, :2] * extent, points[:, 2] > 0)
        area = label.area or _SHARE_OF_BOX * (x1 - x0) * (y1 - y0)
        record["area"] = area * extent[0] * extent[1]
    if shape is ORIENTED:
        points = (np.concatenate(polygons) * extent).astype(np.float32)
        record[ORIENTED.key] = cv2.boxPoints(cv2.minAreaRect(points))
    return record


def is_blank(record: Record, shape: Shape) -> bool:
    """An empty mask, or a pose with nothing visible, matches nothing, not even its twin."""
    if shape.key not in record:
        return True
    if shape is MASK:
        return not rle.area(record[MASK.key])
    return shape is KEYPOINTS and not record["num_keypoints"]


def _keypoints(points: Array, visible: Array) -> Record:
    rows = np.column_stack([points, visible])
    return {KEYPOINTS.key: rows.ravel().tolist(), "num_keypoints": int(visible.sum())}


def _mask_extent(extent: Extent) -> Extent:
    scale = min(1, _LONGEST_MASK_SIDE / max(extent))
    return max(round(extent[0] * scale), 1), max(round(extent[1] * scale), 1)


def _crop_extent(piece: Piece, extent: Extent) -> Array:
    origin, *ends = piece.in_pixels([(0, 0), (1, 0), (0, 1)], extent)
    return np.asarray(np.maximum(np.linalg.norm(ends - origin, axis=1), 1))


def _turned(found: Any, piece: Piece, extent: Extent) -> Array:
    """An oriented box's corners in 0..1 of its region. It turns in pixels, or it would shear."""
    (cx, cy, w, h, angle), size = found.xywhr, _crop_extent(piece, extent)
    return np.asarray(cv2.boxPoints(((cx, cy) * size, (w, h) * size, math.degrees(angle))) / size)


def _found_mask(found: Any, piece: Piece, extent: Extent) -> Any:
    if piece.placement == WHOLE:
        return _encoded(found.full_mask(*extent))
    size = _crop_extent(piece, extent).round().astype(int)
    pixels = np.array([(0, 0), (1, 0), (0, 1)], np.float32)
    # OpenCV counts from the middle of the first pixel.
    places = piece.in_pixels((pixels + 0.5) / size, extent) - 0.5
    warp = cv2.getAffineTransform(pixels, places.astype(np.float32))
    mask = np.asarray(found.full_mask(*size.tolist()), np.uint8)
    return _encoded(cv2.warpAffine(mask, warp, extent, flags=cv2.INTER_NEAREST))


def _true_mask(label: Instance, polygons: Sequence[Array], extent: Extent) -> Any:
    if not (given := label.run_lengths):
        outlines = [(points * extent).ravel().tolist() for points in polygons]
        return rle.merge(rle.frPyObjects(outlines, *extent[::-1]))
    runs = rle.frPyObjects(given, *given["size"]) if isinstance(given["counts"], list) else given
    if tuple(given["size"]) == extent[::-1]:
        return runs
    return _encoded(cv2.resize(rle.decode(runs), extent, interpolation=cv2.INTER_NEAREST_EXACT))


def _encoded(mask: Array) -> Any:
    return rle.encode(np.asfortranarray(mask, np.uint8))
