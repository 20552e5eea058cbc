"""`evaluate`, which `axfuse eval` runs too."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from axfuse.passes.manager import Pass
from axfuse.runtime import op
from axfuse.runtime.datasets.dataset import Dataset
from axfuse.runtime.datasets.labels import Classes, Labels, some
from axfuse.runtime.evaluation import steps
from axfuse.runtime.evaluation.observing import FLOAT, MODEL, Observer
from axfuse.runtime.evaluation.reference import Openable, opened, with_floats
from axfuse.runtime.evaluation.report import Evaluation
from axfuse.runtime.evaluation.scoring import Scoring
from axfuse.runtime.models.base import ModelOperator
from axfuse.runtime.pipeline.base import Pipeline
from axfuse.runtime.pipeline.workers import default_workers, run_batch

_DETECTION, _CLASSIFICATION, _OUTPUTS = "detection", "classification", "outputs"


def evaluate(
    pipeline: Openable,
    data: str | os.PathLike[str] | Iterable[Any] | Dataset,
    *,
    labels: str | os.PathLike[str] | None = None,
    against: Openable | Sequence[Openable] | None = None,
    split: str | None = None,
    stage: str | None = None,
    fusions: Iterable[Pass] = (),
    progress: Callable[[Sequence[Any]], Iterable[Any]] = iter,
) -> Evaluation:
    """Measure accuracy against labels, or agreement with the float model, or both.

    `data` is a folder of photos or arrays, a `data.yaml` with its `split`, or the samples
    themselves. `against` is the float model, or one for each model of a cascade, of which `stage`
    names the results that the labels are for. `progress`, such as `tqdm`, wraps the samples.
    """
    dataset, samples = _samples(data, split)
    if labels is not None and not Path(labels).exists():
        raise FileNotFoundError(f"there are no labels at {labels}")
    pipelines, notes = _pipelines(opened(pipeline), against, dataset)
    fusions = tuple(fusions)
    pipelines = {side: x.optimized(extra=fusions) for side, x in pipelines.items()}
    target = _Target.of(pipelines[MODEL], samples[0], stage)
    known = None
    try:
        known = target.labels(dataset, None if labels is None else Path(labels))
    except ValueError as error:
        if labels is not None or FLOAT not in pipelines:
            raise
        notes.append(f"the labels that were found don't fit, and are not scored: {error}")
    if not known and (labels is not None or FLOAT not in pipelines):
        raise ValueError(f"{target.missing(dataset)}, or compare with the float model (--against)")

    samples = sorted(known.truth) if known else samples
    observed = run_batch(
        Observer(pipelines), progress(samples), min(default_workers(), len(samples))
    )
    evaluation = Evaluation(target.task, len(samples), notes + (dataset.notes if dataset else []))
    scoring = Scoring(evaluation, observed, target.stage)
    if known:
        evaluation.labels, evaluation.notes = known.source, evaluation.notes + known.notes
        score = scoring.against_objects if target.task == _DETECTION else scoring.against_classes
        score([known.truth[x] for x in samples], list(pipelines))
    if FLOAT in pipelines:
        scoring.against_float()
        if evaluation.agreement is None and not known:
            raise ValueError(evaluation.notes[-1] if evaluation.notes else "there are no results")
    scoring.tabulate(target.classes.names or (known.names if known else {}))
    return evaluation


def _samples(data: Any, split: str | None) -> tuple[Dataset | None, Sequence[Any]]:
    """Samples that are not files have no labels."""
    if isinstance(data, str | os.PathLike):
        data = Dataset.open(Path(data), split)
    elif split:
        raise ValueError("only a data.yaml has splits")
    if isinstance(data, Dataset):
        return data, data.files
    if isinstance(data, Mapping) or not isinstance(data, Iterable) or not (samples := list(data)):
        raise ValueError("evaluate needs a folder, a data.yaml, or a list of one sample or more")
    if all(isinstance(x, str | os.PathLike) for x in samples):
        return _samples(Dataset.of(list(map(Path, samples))), None)
    return None, samples


def _pipelines(
    pipeline: Pipeline, against: Any, dataset: Dataset | None
) -> tuple[dict[str, Pipeline], list[str]]:
    """Copies of the pipeline and of its float twin, set up for scoring, and notes on them."""
    pipelines, notes = {MODEL: pipeline.copy()}, []
    if given := [against] if isinstance(against, str | os.PathLike | Pipeline) else against:
        pipelines[FLOAT], alone = with_floats(pipelines[MODEL], list(map(opened, given)))
        notes = [f"{some(alone)} had no float model, and ran the same on both sides"] * bool(alone)
    if dataset and dataset.holds_arrays:
        pipelines = {side: steps.for_arrays(x) for side, x in pipelines.items()}
    elif dataset and isinstance(pipeline, ModelOperator):
        raise ValueError(
            "a model alone takes arrays; for photos, pass an .axe or a pipeline that prepares them"
        )
    pipelines = {side: steps.finished(x) for side, x in pipelines.items()}
    tuned = [steps.retune(x) for x in pipelines.values()]
    return pipelines, tuned[0] + notes


@dataclass(frozen=True)
class _Target:
    """The stage that labels are compared with."""

    stage: str
    task: str
    classes: Classes
    keypoints: int

    @classmethod
    def of(cls, pipeline: Pipeline, sample: Any, wanted: str | None) -> "_Target":
        """A run tells, since a user's operator may give any result. By default it is the first."""
        seen = Observer({MODEL: pipeline.copy()})(sample).stages
        tasks = {
            name: _CLASSIFICATION if x.rankings else _DETECTION
            for name, x in seen.items()
            if x.objects
        }
        # The classes of a cascade's crops are labelled with their boxes.
        tasks |= dict.fromkeys(steps.cascaded(pipeline), _DETECTION)
        if wanted is not None and wanted not in tasks:
            raise ValueError(
                f"the pipeline has no stage {wanted!r} that gives objects or classes; "
                f"it has {some(list(filter(None, tasks))) or 'none with a name'}"
            )
        if not any(x.objects for x in seen.values()):
            return cls("", _OUTPUTS, steps.classes_of(steps.stage_steps(pipeline, ""), False), 0)
        stage = next(iter(tasks)) if wanted is None else wanted
        own = steps.stage_steps(pipeline, stage)
        ranks = any(isinstance(x, op.AxClassification) for x in own)
        task = _CLASSIFICATION if ranks and len(tasks) == 1 else tasks[stage]
        return cls(stage, task, steps.classes_of(own, ranks), steps.declared(own, "num_keypoints"))

    def labels(self, dataset: Dataset | None, given: Path | None) -> Labels | None:
        if not dataset or self.task == _OUTPUTS:
            return None
        if self.task == _CLASSIFICATION:
            return dataset.classes(given, self.classes)
        known = dataset.objects(given, self.classes, self.keypoints)
        if known and all(x.is_crowd for photo in known.truth.values() for x in photo):
            raise ValueError(f"the {known.source} hold no object, so there is no mAP")
        return known

    def missing(self, dataset: Dataset | None) -> str:
        if self.task == _OUTPUTS:
            return "labels are for objects or classes; end the pipeline in an ax_ operator for them"
        if not dataset:
            return "labels belong to files; pass a folder of photos"
        names = self.classes.names.values()
        remedy = (
            "pass --labels with a COCO .json file or a folder of YOLO .txt files"
            if self.task == _DETECTION
            else "give each class a folder, called by its number from 0"
            + (f" or one of {some(names)}" if names else "")
        )
        return f"found no labels for the photos in {dataset.folder}; {remedy}"
