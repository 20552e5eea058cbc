"""Scores of objects and of classes, in per cent."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from axfuse.ir.types import Array
from axfuse.runtime.evaluation.records import (
    BOX,
    KEYPOINTS,
    ORIENTED,
    Record,
    Shape,
    box_record,
    is_blank,
)

CONFIDENCE, OVERLAP = 0.001, 0.65
"""The decoder's and the suppression's thresholds at which detectors are scored."""
TRUTH_FROM = 0.25
"""The float model's detections above this score are the truth for agreement."""

Photos = Sequence[list[Record]]


class Score(NamedTuple):
    total: float
    by_class: dict[int, float]


def average_precision(
    truth: Photos, found: Photos, shape: Shape, most: int = 100
) -> dict[str, Score]:
    """COCO's mAP over overlaps from 0.5 to 0.95, and at 0.5 alone, of each class's `most` best.

    It is empty if the truth holds no object that counts.
    """
    counted = [x for photo in truth for x in photo if not x["iscrowd"]]
    if shape is KEYPOINTS:
        counted = [x for x in counted if x["num_keypoints"]]
    if not (classes := sorted({x["category_id"] for x in counted})):
        return {}
    with contextlib.redirect_stdout(io.StringIO()):
        kind = _OrientedEval if shape is ORIENTED else COCOeval
        evaluation = kind(_data_set(truth, classes), _data_set(found, classes), shape.coco_name)
        settings = evaluation.params
        settings.areaRng, settings.maxDets = [[-np.inf, np.inf]], [most]
        if shape is KEYPOINTS:
            # COCO's tolerances are for its 17 joints. Other skeletons get their mean.
            sigmas, count = settings.kpt_oks_sigmas, len(counted[0][shape.key]) // 3
            if count != len(sigmas):
                settings.kpt_oks_sigmas = np.full(count, sigmas.mean())
        evaluation.evaluate()
        evaluation.accumulate()
    by_overlap = 100 * evaluation.eval["precision"].mean(axis=(1, 3, 4))
    return {
        name: Score(float(row.mean()), dict(zip(classes, row.tolist(), strict=True)))
        for name, row in (("mAP", by_overlap.mean(axis=0)), ("mAP50", by_overlap[0]))
    }


def object_agreement(floats: Photos, found: Photos, shape: Shape) -> Score | None:
    """None if the float model finds nothing to agree with."""
    floats, found = ([[x for x in y if not is_blank(x, shape)] for y in z] for z in (floats, found))
    truth = [[x for x in objects if x["score"] > TRUTH_FROM] for objects in floats]
    # A crowded photo may hold more of one class than COCO looks at.
    return average_precision(truth, found, shape, max(100, *map(len, truth))).get("mAP")


def box_scores(truth: Sequence[Array], found: Sequence[Array]) -> dict[str, float]:
    """From each photo's rows of `x0 y0 x1 y1 score class`, in any one unit."""
    sides = (
        [[box_record(x[:4], x[4], int(x[5])) for x in rows.tolist()] for rows in side]
        for side in (truth, found)
    )
    scores = average_precision(next(sides), next(sides), BOX)
    return {name: score.total for name, score in scores.items()}


def top_k(answers: Iterable[tuple[int, Sequence[int]]], k: int) -> Score:
    """Each answer is the true class, and those that were given, best first."""
    hits = defaultdict(list)
    for label, ranked in answers:
        hits[label].append(100 * (label in ranked[:k]))
    total = np.concatenate(list(hits.values())).mean()
    return Score(float(total), {label: float(np.mean(x)) for label, x in hits.items()})


class _OrientedEval(COCOeval):  # type: ignore[misc]
    """Matches objects by the exact overlap of their turned rectangles."""

    def computeIoU(self, image: int, label: int) -> Any:
        truth = self._gts[image, label]
        found = sorted(self._dts[image, label], key=lambda x: -x["score"])
        found = found[: self.params.maxDets[-1]]
        return np.array([[_turned_overlap(x, y) for y in truth] for x in found]) if truth else []


def _turned_overlap(found: Record, true: Record) -> float:
    a, b = found[ORIENTED.key], true[ORIENTED.key]
    areas = cv2.contourArea(a), cv2.contourArea(b)
    # OpenCV's intersection of rectangles, unlike that of polygons, bears shared edges.
    _, points = cv2.rotatedRectangleIntersection(cv2.minAreaRect(a), cv2.minAreaRect(b))
    if points is None or not min(areas):
        return 0
    shared = min(cv2.contourArea(cv2.convexHull(points)), *areas)
    return float(shared / (areas[0] if true["iscrowd"] else sum(areas) - shared))


def _data_set(photos: Photos, classes: Sequence[int]) -> Any:
    placed = [x | {"image_id": photo} for photo, objects in enumerate(photos) for x in objects]
    coco: Any = COCO()
    coco.dataset = {
        # Each mask has its own size, but these keys are read all the same.
        "images": [{"id": photo, "width": 0, "height": 0} for photo in range(len(photos))],
        "categories": [{"id": number} for number in classes],
        "annotations": [x | {"id": number} for number, x in enumerate(placed, 1)],
    }
    coco.createIndex()
    return coco
