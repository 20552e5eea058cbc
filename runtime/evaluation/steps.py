"""What evaluation reads from a pipeline's steps, and what it sets in them."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from axfuse.ir.dialects.vision.geometry import ImageOperator
from axfuse.ir.operator import Operator
from axfuse.runtime import op
from axfuse.runtime.datasets.labels import Classes
from axfuse.runtime.evaluation.metrics import CONFIDENCE, OVERLAP
from axfuse.runtime.evaluation.reference import models_of, output_types
from axfuse.runtime.models.base import ModelOperator
from axfuse.runtime.models.compiled import CompiledModel
from axfuse.runtime.models.metadata import class_names
from axfuse.runtime.pipeline.base import Pipeline
from axfuse.runtime.results.ending import ending_for

_BEST_CLASSES = 5


def takes_photos(pipeline: Pipeline) -> bool:
    return any(isinstance(step, ImageOperator) for step in pipeline.walk())


def for_arrays(pipeline: Pipeline) -> Pipeline:
    """The model without its image operators. A pipeline that has none runs whole."""
    if not takes_photos(pipeline):
        return pipeline
    if len(models := models_of(pipeline)) != 1:
        raise ValueError(f"arrays feed one model, but the pipeline has {len(models)}; give photos")
    return models[0]


def finished(pipeline: Pipeline) -> Pipeline:
    """One that stops at a decoder's rows, or at the best classes, goes on to result objects.

    Compared as arrays, rows in another order would count as all wrong.
    """
    steps = _in_a_row(pipeline)
    if steps and isinstance(steps[-1], op.TopK):
        return op.seq(pipeline, op.ax_classification())
    decoders = [i for i, x in enumerate(steps) if isinstance(x, op.Decoder)]
    if not decoders or not takes_photos(pipeline):
        return pipeline
    decoder, *after = (x for x in steps[decoders[-1] :] if not isinstance(x, op.Nms))
    ending = ending_for(decoder)
    done, rest = ending[: len(after)], ending[len(after) :]
    is_begun = list(map(type, after)) == list(map(type, done))
    return op.seq(pipeline, *rest) if rest and is_begun else pipeline


def retune(pipeline: Pipeline) -> list[str]:
    """mAP counts faint detections too, and top-5 needs five classes. It says what it did."""
    steps = list(pipeline.walk())
    for step, following in pairwise(steps):
        if isinstance(step, op.TopK) and isinstance(following, op.AxClassification):
            step.k = max(step.k, _BEST_CLASSES)
    decoders: list[Any] = [x for x in steps if "confidence_threshold" in x.parameters()]
    if decoders and any(isinstance(x, op.ForEach) or x.stateful for x in steps):
        # Hundreds of faint objects would each be cropped or tracked.
        return ["scored at the pipeline's own thresholds, which lowers mAP"]
    for decoder in decoders:
        decoder.confidence_threshold = CONFIDENCE
    suppressions = [x for x in steps if isinstance(x, op.Nms)]
    for nms in suppressions:
        nms.iou_threshold = OVERLAP
    confidence = f"confidence {CONFIDENCE}" if decoders else "the decoder's own confidence"
    overlap = f" and NMS overlap {OVERLAP}" if suppressions else ""
    return [f"scored at {confidence}{overlap}"] if decoders or suppressions else []


def stage_steps(pipeline: Pipeline, stage: str) -> list[Operator]:
    """Those that make the results of this name, less any later stage of a cascade."""
    named = (x for x in pipeline.walk() if isinstance(x, Pipeline) and x.name)
    scopes = {x.name: x for x in named if not isinstance(x, ModelOperator)}
    scope = next((scopes[x] for x in reversed(stage.split(".")) if x in scopes), pipeline)
    return [scope, *_outside_loops(scope)]


def cascaded(pipeline: Pipeline, prefix: str = "") -> Iterator[str]:
    """The stages that run on crops, which a photo with no object doesn't show."""
    for part in pipeline.parts():
        is_loop = isinstance(part, op.ForEach)
        names_it = is_loop or (isinstance(pipeline, op.Par) and all(x.name for x in pipeline.steps))
        if is_loop:
            yield prefix + part.name
        if isinstance(part, Pipeline):
            yield from cascaded(part, f"{prefix}{part.name}." if names_it else prefix)


def classes_of(steps: list[Operator], is_classifier: bool) -> Classes:
    """The model's own names come first, since an enum may have had to respell them."""
    models = [x for x in steps if isinstance(x, ModelOperator)]
    named = [class_names(x.model.metadata) for x in models if isinstance(x, CompiledModel)]
    enums: list[Any] = [
        kind for x in steps if (kind := getattr(x, "class_id_type", int)) is not int
    ]
    names = next(filter(None, named), {x.value: x.name for enum in enums for x in enum})
    count = declared(steps, "num_classes")
    if is_classifier and models:
        sizes = [size for x in output_types(models[-1]) for size in x.shape or () if size]
        count = max(sizes, default=0) if max(sizes, default=0) > 1 else 0
    return Classes(count or (max(names) + 1 if names else None), names)


def declared(steps: list[Operator], parameter: str) -> int:
    """The first step's value for it, or 0."""
    values = (step.parameters().get(parameter) for step in steps)
    return next((x for x in values if isinstance(x, int) and x), 0)


def output_names(pipeline: Pipeline) -> tuple[str, ...]:
    """Those of the compiled model in which the pipeline ends, if it does."""
    last = _in_a_row(pipeline)[-1:]
    return next((x.model.output_names for x in last if isinstance(x, CompiledModel)), ())


def _in_a_row(step: Operator) -> list[Operator]:
    return [y for x in step.steps for y in _in_a_row(x)] if isinstance(step, op.Seq) else [step]


def _outside_loops(pipeline: Pipeline) -> Iterator[Operator]:
    for part in pipeline.parts():
        if not isinstance(part, op.ForEach):
            yield part
            yield from _outside_loops(part) if isinstance(part, Pipeline) else ()
