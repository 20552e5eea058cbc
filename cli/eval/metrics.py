"""Scores in per cent. Boxes are each photo's rows of `x0 y0 x1 y1 score class`, in any one unit."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from axfuse.ir.types import Array

CONFIDENCE, OVERLAP = 0.001, 0.65
"""The decoder's and the suppression's thresholds at which detectors are scored."""
TRUTH_FROM = 0.25
"""The float model's detections above this score are the truth for agreement."""
CROWD = 0
"""In place of a true box's score: a region in which detections are neither right nor wrong."""


def box_scores(truth: Sequence[Array], found: Sequence[Array]) -> dict[str, float]:
    """COCO's mAP over overlaps from 0.5 to 0.95, and at 0.5 alone."""
    from pycocotools.cocoeval import COCOeval

    if not any((rows[:, 4] != CROWD).any() for rows in truth):
        raise ValueError("the labels of these photos hold no object, so there is no mAP")
    classes = {int(number) for rows in truth for number in rows[:, 5]}
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_data_set(truth, classes), _data_set(found, classes), "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = [[0, np.inf]], [100]
        evaluation.evaluate()
        evaluation.accumulate()
    # Overlaps come first. A class that has only crowds is marked -1.
    precision = np.ma.masked_less(evaluation.eval["precision"], 0)
    return {"mAP": 100 * float(precision.mean()), "mAP50": 100 * float(precision[0].mean())}


def box_agreement(floats: Sequence[Array], found: Sequence[Array]) -> float:
    truth = [rows[rows[:, 4] > TRUTH_FROM] for rows in floats]
    if not any(map(len, truth)):
        raise ValueError(
            f"the float model finds nothing above {TRUTH_FROM} in these photos, so there is "
            "nothing to agree with; use photos that show its classes"
        )
    return box_scores(truth, found)["mAP"]


def class_scores(truth: Sequence[int], ranked: Sequence[Array]) -> dict[str, float]:
    """`ranked` holds each photo's classes, best first."""
    pairs = list(zip(truth, ranked, strict=True))
    return {f"top-{k}": 100 * sum(x in best[:k] for x, best in pairs) / len(pairs) for k in (1, 5)}


def class_agreement(floats: Sequence[Array], ranked: Sequence[Array]) -> float:
    return class_scores([best[0] for best in floats], ranked)["top-1"]


def _data_set(photos: Sequence[Array], classes: set[int]) -> Any:
    from pycocotools.coco import COCO

    rows = [(photo, *row) for photo, rows in enumerate(photos) for row in rows.tolist()]
    coco: Any = COCO()
    coco.dataset = {
        "images": [{"id": photo} for photo in range(len(photos))],
        "categories": [{"id": number} for number in classes],
        "annotations": [
            {
                "id": number,
                "image_id": photo,
                "category_id": int(label),
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "area": (x1 - x0) * (y1 - y0),
                "score": score,
                "iscrowd": score == CROWD,
            }
            for number, (photo, x0, y0, x1, y1, score, label) in enumerate(rows, 1)
        ],
    }
    coco.createIndex()
    return coco
