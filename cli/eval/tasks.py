"""What differs between scoring a detector and scoring a classifier."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from axfuse.cli.eval import metrics
from axfuse.cli.eval.coco import read_coco
from axfuse.cli.eval.folders import read_class_folders
from axfuse.cli.eval.labels import Classes, Labels
from axfuse.cli.eval.yolo import find_yolo, read_yolo
from axfuse.cli.metadata import class_names
from axfuse.ir.types import Array
from axfuse.ir.vision.boxes import Nms
from axfuse.ir.vision.decoding import DecodeDetections, DecodePose, Decoder
from axfuse.ir.vision.labelling import AxClassification, Labelling
from axfuse.ir.vision.ranking import TopK
from axfuse.ir.vision.results import Classification, DetectedObject
from axfuse.runtime import op
from axfuse.runtime.models.base import ModelOperator
from axfuse.runtime.models.compiled import CompiledModel
from axfuse.runtime.pipeline.base import Pipeline

_Kind = TypeVar("_Kind")


class Detection:
    name = "detection"
    wanted = "--labels with a COCO .json file or a folder of YOLO .txt files"
    scores = staticmethod(metrics.box_scores)
    agreement = staticmethod(metrics.box_agreement)

    def __init__(self, pipeline: Pipeline) -> None:
        """Retunes the pipeline, since mAP counts faint detections too."""
        decoder, suppressions = _steps(pipeline, Decoder)[0], _steps(pipeline, Nms)
        decoder.confidence_threshold = metrics.CONFIDENCE
        for nms in suppressions:
            nms.iou_threshold = metrics.OVERLAP
        overlap = f" and NMS overlap {metrics.OVERLAP}" if suppressions else ""
        self.notes = [f"scored at confidence {metrics.CONFIDENCE}{overlap}"]
        if not isinstance(decoder, DecodeDetections):
            self.notes.append("only boxes are scored, not keypoints or masks")
        self._classes = Classes(decoder.num_classes, _names(pipeline))
        self._keypoints = decoder.num_keypoints if isinstance(decoder, DecodePose) else 0

    def labels(self, given: Path | None, images: Path, photos: Sequence[Path]) -> Labels | None:
        if given and not given.is_dir():
            return read_coco(given, images, photos, self._classes)
        if not (folder := given or find_yolo(images, photos)):
            return None
        return read_yolo(folder, images, photos, self._classes, self._keypoints)

    def answer(self, results: Any) -> Array:
        found = _listed(results, DetectedObject)
        return np.reshape([(*x.bbox, x.score, _number(x.class_id)) for x in found], (-1, 6))


class Ranking:
    name = "classification"
    wanted = "--images with a folder for each class"
    scores = staticmethod(metrics.class_scores)
    agreement = staticmethod(metrics.class_agreement)

    def __init__(self, pipeline: Pipeline) -> None:
        """Retunes the pipeline to keep five classes."""
        (model,) = _steps(pipeline, ModelOperator)
        count = max(size or 1 for x in op.seq(model).graph.outputs for size in x.type.shape or [1])
        for top in _steps(pipeline, TopK):
            top.k = max(top.k, 5)
        self.notes: list[str] = []
        self._classes = Classes(count, _names(pipeline))

    def labels(self, given: Path | None, images: Path, photos: Sequence[Path]) -> Labels | None:
        if given and not given.samefile(images):
            raise ValueError(f"a classifier takes no --labels; pass {self.wanted}")
        return read_class_folders(images, photos, self._classes)

    def answer(self, results: Any) -> Array:
        ranked = sorted(_listed(results, Classification), key=lambda x: -x.score)
        return np.array([_number(x.class_id) for x in ranked[:5]])


def task_of(pipeline: Pipeline) -> Detection | Ranking:
    if len(_steps(pipeline, ModelOperator)) == 1:
        if len(_steps(pipeline, Decoder)) == 1 and _steps(pipeline, op.ToImageSpace):
            return Detection(pipeline)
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


def _number(class_id: Any) -> int:
    return int(getattr(class_id, "value", class_id))


def _listed(results: Any, kind: type[_Kind]) -> list[_Kind]:
    if not isinstance(results, list) or not all(isinstance(x, kind) for x in results):
        raise ValueError(
            f"eval needs a list of {kind.__name__} for each photo, but the pipeline gives "
            f"{type(results).__name__}; end it with one of the ax_ operators"
        )
    return results
