"""What differs between scoring a detector and scoring a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from axfuse.cli.eval import metrics
from axfuse.cli.eval.coco import read_coco
from axfuse.cli.eval.details import DETAILS, as_rows
from axfuse.cli.eval.folders import read_class_folders
from axfuse.cli.eval.labels import Classes, Labels, some
from axfuse.cli.eval.yolo import find_yolo, read_yolo
from axfuse.ir.dialects.vision.boxes import Nms
from axfuse.ir.dialects.vision.decoding import DecodeDetections, DecodePose, Decoder
from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.dialects.vision.ranking import TopK
from axfuse.ir.types import Array
from axfuse.runtime import op
from axfuse.runtime.models.base import ModelOperator
from axfuse.runtime.models.compiled import CompiledModel
from axfuse.runtime.models.metadata import class_names
from axfuse.runtime.pipeline.base import Pipeline
from axfuse.runtime.results.labelling import AxClassification, Labelling
from axfuse.runtime.results.objects import Classification, DetectedObject, class_number

_Kind = TypeVar("_Kind")


@dataclass(frozen=True)
class _Found:
    boxes: Array
    details: list[metrics.Record]


class Detection:
    name = "detection"
    wanted = "--labels with a COCO .json file or a folder of YOLO .txt files"

    def __init__(self, pipeline: Pipeline, is_compared: bool) -> None:
        """Retunes the pipeline, since mAP counts faint detections too."""
        decoder, suppressions = _steps(pipeline, Decoder)[0], _steps(pipeline, Nms)
        decoder.confidence_threshold = metrics.CONFIDENCE
        for nms in suppressions:
            nms.iou_threshold = metrics.OVERLAP
        overlap = f" and NMS overlap {metrics.OVERLAP}" if suppressions else ""
        self.notes = [f"scored at confidence {metrics.CONFIDENCE}{overlap}"]
        if not isinstance(decoder, DecodeDetections):
            self.notes.append("mAP is for boxes; masks and keypoints count only in --against")
        details = (detail for kind, detail in DETAILS.items() if _steps(pipeline, kind))
        self._detail = next(details, None) if is_compared else None
        self._classes = Classes(decoder.num_classes, _names(pipeline))
        self._keypoints = decoder.num_keypoints if isinstance(decoder, DecodePose) else 0

    def labels(self, given: Path | None, images: Path, photos: Sequence[Path]) -> Labels | None:
        if given and not given.is_dir():
            return read_coco(given, images, photos, self._classes)
        if not (folder := given or find_yolo(images, photos)):
            return None
        return read_yolo(folder, images, photos, self._classes, self._keypoints)

    def answer(self, results: Any, extent: Extent) -> _Found:
        found = _listed(results, DetectedObject)
        details = self._detail.records(found, extent) if self._detail else ()
        return _Found(as_rows(found), list(details))

    def scores(self, truth: Sequence[Array], found: Sequence[_Found]) -> dict[str, float]:
        return metrics.box_scores(truth, [x.boxes for x in found])

    def agreement(self, floats: Sequence[_Found], found: Sequence[_Found]) -> dict[str, float]:
        truth, boxes = ([metrics.box_records(x.boxes) for x in side] for side in (floats, found))
        figures = {"agreement": metrics.agreement(truth, boxes, "bbox")}
        truth, details = ([x.details for x in side] for side in (floats, found))
        if self._detail and any(x["score"] > metrics.TRUTH_FROM for y in truth for x in y):
            figure = metrics.agreement(truth, details, self._detail.coco_name)
            figures[f"{self._detail.name}_agreement"] = figure
        return figures


class Ranking:
    name = "classification"
    scores = staticmethod(metrics.class_scores)

    def __init__(self, pipeline: Pipeline) -> None:
        """Retunes the pipeline to keep five classes."""
        (model,) = _steps(pipeline, ModelOperator)
        count = max(size or 1 for x in op.seq(model).graph.outputs for size in x.type.shape or [1])
        for top in _steps(pipeline, TopK):
            top.k = max(top.k, 5)
        self.notes: list[str] = []
        self._classes = Classes(count, names := _names(pipeline))
        called = f" or one of {some(names.values())}" if names else ""
        self.wanted = f"--images with a folder for each class, called by its number from 0{called}"

    def labels(self, given: Path | None, images: Path, photos: Sequence[Path]) -> Labels | None:
        if given and not given.samefile(images):
            raise ValueError(f"a classifier takes no --labels; pass {self.wanted}")
        return read_class_folders(images, photos, self._classes)

    def answer(self, results: Any, _: Extent) -> Array:
        ranked = sorted(_listed(results, Classification), key=lambda x: -x.score)
        return np.array([class_number(x.class_id) for x in ranked[:5]])

    def agreement(self, floats: Sequence[Array], ranked: Sequence[Array]) -> dict[str, float]:
        return {"agreement": self.scores([best[0] for best in floats], ranked)["top-1"]}


def task_of(pipeline: Pipeline, is_compared: bool) -> Detection | Ranking:
    if len(_steps(pipeline, ModelOperator)) == 1:
        if len(_steps(pipeline, Decoder)) == 1 and _steps(pipeline, op.ToImageSpace):
            return Detection(pipeline, is_compared)
        if _steps(pipeline, AxClassification):
            return Ranking(pipeline)
    raise ValueError(
        "eval scores a pipeline with one model, and then either one decoder and to_image_space, "
        "or ax_classification; score each model of a cascade by itself"
    )


def with_model(pipeline: Pipeline, model: ModelOperator) -> Pipeline:
    """The same steps around another model."""
    if isinstance(pipeline, ModelOperator):
        return model
    parts = (with_model(x, model) if isinstance(x, Pipeline) else x for x in pipeline.parts())
    return pipeline.with_parts(tuple(parts))


def _steps(pipeline: Pipeline, kind: Any) -> list[Any]:
    return [step for step in pipeline.walk() if isinstance(step, kind)]


def _names(pipeline: Pipeline) -> dict[int, str]:
    """The model's own names come first, since an enum may have had to respell them."""
    for compiled in _steps(pipeline, CompiledModel):
        if names := class_names(compiled.model.metadata):
            return names
    enums = [x.class_id_type for x in _steps(pipeline, Labelling) if x.class_id_type is not int]
    return {member.value: member.name for enum in enums for member in enum}


def _listed(results: Any, kind: type[_Kind]) -> list[_Kind]:
    if not isinstance(results, list) or not all(isinstance(x, kind) for x in results):
        raise ValueError(
            f"eval needs a list of {kind.__name__} for each photo, but the pipeline gives "
            f"{type(results).__name__}; end it with one of the ax_ operators"
        )
    return results
