"""`axfuse eval`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from axfuse.cli.eval.tasks import Detection, Ranking, task_of, with_model
from axfuse.cli.options import AsJson, CompiledFile, Plugin, PresetOption, Trust
from axfuse.cli.plugins import load_plugins
from axfuse.cli.presets import load_pipeline
from axfuse.cli.source import Source, editing
from axfuse.cli.terminal import say, say_json, with_progress
from axfuse.runtime.image_files import find_images, read_image
from axfuse.runtime.pipeline.base import Pipeline


def evaluate(
    file: CompiledFile,
    images: Annotated[
        Path,
        typer.Option(metavar="DIR", help="Photos; for a classifier, a subfolder for each class."),
    ],
    labels: Annotated[
        Path | None,
        typer.Option(help="A COCO .json file, or a folder of YOLO .txt files if not in labels/."),
    ] = None,
    against: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="The float .onnx or .pt2, to measure agreement with."),
    ] = None,
    as_json: AsJson = False,
    preset: PresetOption = None,
    trust: Trust = False,
    plugin: Plugin = None,
) -> None:
    """Measure accuracy against labels, or agreement with the float model."""
    if not (photos := find_images(images)):
        raise FileNotFoundError(f"there is no image in {images}; --images takes a folder of photos")
    if labels and not labels.exists():
        raise FileNotFoundError(f"there are no labels at {labels}")
    fusions = load_plugins(plugin).fusions
    pipeline = load_pipeline(file, preset, trust)
    task = task_of(pipeline, is_compared=against is not None)
    known = task.labels(labels, images, photos)
    if not known and not against:
        raise ValueError(
            f"found no labels for the photos in {images}; pass {task.wanted}, or --against "
            "MODEL.onnx to compare with the float model"
        )
    pipelines = {"model": pipeline}
    if against:
        pipelines["float"] = with_model(pipeline, Source(against, editing(plugin)).operator)
    photos = sorted(known.truth) if known else photos
    answers = {
        name: _answers(x.optimized(extra=fusions), photos, task, name)
        for name, x in pipelines.items()
    }

    report: dict[str, Any] = {"task": task.name, "images": len(photos), "notes": task.notes}
    if known:
        truth = [known.truth[photo] for photo in photos]
        report |= {"labels": known.source, "notes": task.notes + known.notes}
        report["scores"] = {name: task.scores(truth, found) for name, found in answers.items()}
    if against:
        report |= task.agreement(answers["float"], answers["model"])
    if as_json:
        say_json(report)
    else:
        say(*_as_lines(report, {"model": file, "float": against}))


def _answers(
    pipeline: Pipeline, photos: Sequence[Path], task: Detection | Ranking, title: str
) -> list[Any]:
    with pipeline.stream(map(read_image, photos)) as stream:
        pairs = with_progress(stream, title, len(photos))
        return [task.answer(results, image.extent) for image, results in pairs]


def _as_lines(report: Mapping[str, Any], files: Mapping[str, Any]) -> list[str]:
    lines = [f"{report['images']} photos, {report.get('labels', 'no labels')}"]
    for name, scores in report.get("scores", {}).items():
        figures = "  ".join(f"{metric} {value:5.1f}" for metric, value in scores.items())
        lines.append(f"  {figures}  {files[name].name}")
    for key in (key for key in report if key.endswith("agreement")):
        lines.append(f"  {key.replace('_', ' ')} {report[key]:.1f} with {files['float'].name}")
    return lines + [f"note: {note}" for note in report["notes"]]
