"""Scores in per cent. Boxes are each photo's rows of `x0 y0 x1 y1 score class`, in any one unit."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from axfuse.ir.types import Array

CONFIDENCE, OVERLAP = 0.001, 0.65
"""The decoder's and the suppression's thresholds at which detectors are scored."""
TRUTH_FROM = 0.25
"""The float model's detections above this score are the truth for agreement."""
CROWD = 0
"""In place of a true box's score: a region in which detections are neither right nor wrong."""


Record: TypeAlias = dict[str, Any]
"""One object, with the fields of a COCO annotation."""


def box_scores(truth: Sequence[Array], found: Sequence[Array]) -> dict[str, float]:
    """COCO's mAP over overlaps from 0.5 to 0.95, and at 0.5 alone."""
    if not any((rows[:, 4] != CROWD).any() for rows in truth):
        raise ValueError("the labels of these photos hold no object, so there is no mAP")
    return _scores(list(map(box_records, truth)), list(map(box_records, found)), "bbox")


def agreement(floats: Sequence[list[Record]], found: Sequence[list[Record]], kind: str) -> float:
    """`kind` is COCO's name for what must overlap: bbox, segm or keypoints."""
    truth = [[x for x in objects if x["score"] > TRUTH_FROM] for objects in floats]
    if not any(truth):
        raise ValueError(
            f"the float model finds nothing above {TRUTH_FROM} in these photos, so there is "
            "nothing to agree with; use photos that show its classes"
        )
    return _scores(truth, found, kind)["mAP"]


def box_records(rows: Array) -> list[Record]:
    return [
        {
            "category_id": int(label),
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "area": (x1 - x0) * (y1 - y0),
            "score": score,
            "iscrowd": score == CROWD,
        }
        for x0, y0, x1, y1, score, label in rows.tolist()
    ]


def class_scores(truth: Sequence[int], ranked: Sequence[Array]) -> dict[str, float]:
    """`ranked` holds each photo's classes, best first."""
    pairs = list(zip(truth, ranked, strict=True))
    return {f"top-{k}": 100 * sum(x in best[:k] for x, best in pairs) / len(pairs) for k in (1, 5)}


def _scores(
    truth: Sequence[list[Record]], found: Sequence[list[Record]], kind: str
) -> dict[str, float]:
    from pycocotools.cocoeval import COCOeval

    objects = [x for photo in truth for x in photo]
    classes = {x["category_id"] for x in objects}
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_data_set(truth, classes), _data_set(found, classes), kind)
        settings = evaluation.params
        settings.areaRng, settings.maxDets = [[0, np.inf]], [100]
        if kind == "keypoints":
            # COCO's tolerances are for its 17 joints. Other skeletons get their mean.
            sigmas, count = settings.kpt_oks_sigmas, len(objects[0]["keypoints"]) // 3
            if count != len(sigmas):
                settings.kpt_oks_sigmas = np.full(count, sigmas.mean())
        evaluation.evaluate()
        evaluation.accumulate()
    # Overlaps come first. A class that has only crowds is marked -1.
    precision = np.ma.masked_less(evaluation.eval["precision"], 0)
    return {"mAP": 100 * float(precision.mean()), "mAP50": 100 * float(precision[0].mean())}


def _data_set(photos: Sequence[list[Record]], classes: set[int]) -> Any:
    from pycocotools.coco import COCO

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
