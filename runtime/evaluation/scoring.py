"""From what was seen on every sample to the figures of an `Evaluation`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from axfuse.ir.dialects.vision.coordinates import require_image_space
from axfuse.runtime.datasets.labels import Instance
from axfuse.runtime.evaluation import differences, metrics
from axfuse.runtime.evaluation.metrics import TRUTH_FROM, Score
from axfuse.runtime.evaluation.observing import FLOAT, MODEL, Observation, Seen
from axfuse.runtime.evaluation.records import (
    BOX,
    KEYPOINTS,
    MASK,
    SHAPES,
    Record,
    Shape,
    has_shape,
    true_record,
)
from axfuse.runtime.evaluation.report import Evaluation

_MOST_POSES = 20
"""COCO's limit for each photo, where it allows 100 boxes or masks."""


class Scoring:
    """Fills in an evaluation. `stage` is the one that the labels and the classes' table are for."""

    def __init__(self, evaluation: Evaluation, observed: Sequence[Observation], stage: str) -> None:
        self._evaluation, self._observed, self._stage = evaluation, observed, stage
        self._rows: dict[int, dict[str, Any]] = defaultdict(dict)
        self._counts: Counter[int] = Counter()

    def against_classes(self, truth: Sequence[int], sides: Sequence[str]) -> None:
        self._counts.update(truth)
        for side in sides:
            ranked = [seen.rankings.get(side, []) for seen in self._seen(self._stage)]
            for k in (1, 5):
                self._add_score(side, f"top-{k}", metrics.top_k(zip(truth, ranked, strict=True), k))

    def against_objects(self, truth: Sequence[Sequence[Instance]], sides: Sequence[str]) -> None:
        labels = [x for photo in truth for x in photo if not x.is_crowd]
        self._counts.update(x.label for x in labels)
        found = {side: self._objects(self._stage, side) for side in sides}
        self._require_image_space(found[MODEL])
        records = [x for photos in found.values() for photo in photos for x in photo]
        points = next((len(x[KEYPOINTS.key]) // 3 for x in records if KEYPOINTS.key in x), 0)
        for shape in _shapes(records):
            lacking = sum(not has_shape(x, shape, points) for x in labels)
            what = "mask" if shape is MASK else f"set of {points} keypoints"
            if lacking == len(labels):
                self._note(f"the labels hold no {what}, so mAP is for boxes")
                continue
            if lacking:
                self._note(f"objects labelled with no {what} count for boxes alone ({lacking})")
            expected = [
                [true_record(x, shape, observation.extent, points) for x in photo]
                for photo, observation in zip(truth, self._observed, strict=True)
            ]
            most = _MOST_POSES if shape is KEYPOINTS else 100
            for side, photos in found.items():
                given = [[x for x in photo if shape.key in x] for photo in photos]
                for name, score in metrics.average_precision(expected, given, shape, most).items():
                    self._add_score(side, shape.prefix + name, score)

    def against_float(self) -> None:
        """The plain names go to the labelled stage, and else to the worst of the plain values."""
        evaluation = self._evaluation
        for stage in dict.fromkeys(name for x in self._observed for name in x.stages):
            seen = self._seen(stage)
            if found := [x for one in seen for x in one.differences]:
                self._compare_values(stage, found)
            elif answers := [x for one in seen for x in one.answers]:
                score = metrics.top_k(answers, 1)
                self._add_agreement(stage, "", score, Counter(label for label, _ in answers))
            elif any(x.objects for x in seen):
                self._compare_objects(stage)
            else:
                self._note(
                    f"{stage or 'the result'} never came from both models, so it has no figure"
                )
        if evaluation.task == "outputs" and evaluation.outputs:
            worst = min(x["agreement"] for x in evaluation.outputs.values())
            evaluation.agreements = {"agreement": worst} | evaluation.agreements

    def tabulate(self, names: Mapping[int, str]) -> None:
        self._evaluation.classes = [
            {"class_id": n, "label": names.get(n, str(n)), "count": self._counts[n]} | row
            for n, row in sorted(self._rows.items())
        ]

    def _compare_objects(self, stage: str) -> None:
        floats, found = self._objects(stage, FLOAT), self._objects(stage, MODEL)
        sure = [x for photo in floats for x in photo if x["score"] > TRUTH_FROM]
        if not sure:
            self._note(
                f"the float model finds nothing above {TRUTH_FROM} in these photos"
                f"{'' if stage == self._stage else f' for {stage}'}, so there is "
                "nothing to agree with; use photos that show its classes"
            )
        for shape in _shapes(sure):
            if score := metrics.object_agreement(floats, found, shape):
                counts = Counter(x["category_id"] for x in sure)
                self._add_agreement(stage, shape.prefix, score, counts)

    def _compare_values(self, stage: str, found: Sequence[differences.Difference]) -> None:
        name, unlike = stage or "result", [x.shapes for x in found if not x.is_comparable]
        self._evaluation.outputs[name] = differences.figures(found)
        if unlike:
            self._note(
                f"{name} has another shape than in float, such as {unlike[0][1]} for "
                f"{unlike[0][0]}, which counts as all wrong ({len(unlike)})"
            )
        if not self._rows and (score := differences.mean_iou(found)):
            self._counts = sum((x.either for x in found), Counter[int]())
            self._rows.update({n: {"agreement": x} for n, x in score.by_class.items()})

    def _add_score(self, side: str, name: str, score: Score) -> None:
        self._evaluation.scores.setdefault(side, {})[name] = score.total
        for label, figure in score.by_class.items():
            self._rows[label].setdefault("scores", {}).setdefault(side, {})[name] = figure

    def _add_agreement(self, stage: str, prefix: str, score: Score, counts: Counter[int]) -> None:
        if stage != self._stage:
            self._evaluation.agreements[f"{stage}_{prefix}agreement"] = score.total
            return
        self._evaluation.agreements[name := f"{prefix}agreement"] = score.total
        self._counts = self._counts or counts
        for label, figure in score.by_class.items():
            self._rows[label][name] = figure

    def _require_image_space(self, photos: Sequence[list[Record]]) -> None:
        for photo, observation in zip(photos, self._observed, strict=True):
            extent = np.tile(observation.extent, 2)
            for x, y, width, height in (x["bbox"] for x in photo if x["score"] > TRUTH_FROM):
                require_image_space(np.array([x, y, x + width, y + height]) / extent)

    def _seen(self, stage: str) -> list[Seen]:
        return [x.stages.get(stage, Seen()) for x in self._observed]

    def _objects(self, stage: str, side: str) -> list[list[Record]]:
        return [seen.objects.get(side, []) for seen in self._seen(stage)]

    def _note(self, note: str) -> None:
        self._evaluation.notes.append(note)


def _shapes(records: Sequence[Record]) -> list[Shape]:
    return [x for x in SHAPES if x is BOX or any(x.key in record for record in records)]
