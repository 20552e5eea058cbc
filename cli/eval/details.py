"""Masks and keypoints as COCO records, by which two models are compared beyond their boxes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from axfuse.cli.eval.metrics import Record, box_records
from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.types import Array
from axfuse.runtime.results.labelling import AxPose, AxSegmentation
from axfuse.runtime.results.objects import DetectedObject, PoseObject, SegmentedObject, class_number

# Scaling keeps overlaps as they are, so photos of any size cost the same.
_MASK_SIDE = 320
_VISIBLE = 0.5


class Detail(NamedTuple):
    """What an object has besides its box."""

    name: str
    coco_name: str
    records: Callable[[Sequence[Any], Extent], Iterator[Record]]


def as_rows(objects: Sequence[DetectedObject]) -> Array:
    return np.reshape([(*x.bbox, x.score, class_number(x.class_id)) for x in objects], (-1, 6))


def _mask_records(objects: Sequence[SegmentedObject], _: Extent) -> Iterator[Record]:
    """An empty mask overlaps nothing, not even its twin, so it is left out."""
    from pycocotools.mask import encode

    for found, record in zip(objects, box_records(as_rows(objects)), strict=True):
        if (mask := found.full_mask(_MASK_SIDE, _MASK_SIDE)).any():
            yield record | {"segmentation": encode(np.asfortranarray(mask, np.uint8))}


def _keypoint_records(objects: Sequence[PoseObject], extent: Extent) -> Iterator[Record]:
    """In pixels, since distances count. An object with no visible keypoint is left out."""
    rows = as_rows(objects) * (*extent, *extent, 1, 1)
    for found, record in zip(objects, box_records(rows), strict=True):
        points = np.multiply(found.keypoints, (*extent, 1))
        points[:, 2] = points[:, 2] >= _VISIBLE
        if count := int(points[:, 2].sum()):
            yield record | {"keypoints": points.ravel().tolist(), "num_keypoints": count}


DETAILS = {
    AxSegmentation: Detail("mask", "segm", _mask_records),
    AxPose: Detail("keypoint", "keypoints", _keypoint_records),
}
