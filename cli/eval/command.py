"""`axfuse eval`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import track

from axfuse.cli.eval.tasks import task_of, with_model
from axfuse.cli.options import AsJson, CompiledFile, PresetOption, Trust
from axfuse.cli.presets import load_pipeline
from axfuse.cli.terminal import say, say_json
from axfuse.ir.types import Array
from axfuse.ir.vision.image import find_images, read_image
from axfuse.runtime import op
from axfuse.runtime.pipeline.base import Pipeline


def evaluate(
    file: CompiledFile,
    images: Annotated[
        Path, typer.Option(help="A folder of photos; for a classifier, a subfolder for each class.")
    ],
    labels: Annotated[
        Path | None,
        typer.Option(help="A COCO .json file, or a folder of YOLO .txt files if not in labels/."),
    ] = None,
    against: Annotated[
        Path | None, typer.Option(help="The float ONNX model, to measure agreement with.")
    ] = None,
    as_json: AsJson = False,
    preset: PresetOption = None,
    trust: Trust = False,
) -> None:
    """Measure accuracy against labels, or agreement with the float model."""
    if not (photos := find_images(images)):
        raise FileNotFoundError(f"there is no image in {images}; --images takes a folder of photos")
    if labels and not labels.exists():
        raise FileNotFoundError(f"there are no labels at {labels}")
    pipeline = load_pipeline(file, preset, trust)
    task = task_of(pipeline)
    known = task.labels(labels, images, photos)
    if not known and not against:
        raise ValueError(
            f"found no labels for the photos in {images}; pass {task.wanted}, or --against "
            "MODEL.onnx to compare with the float model"
        )
    pipelines = {"model": pipeline}
    if against:
        pipelines["float"] = with_model(pipeline, op.onnx_model(against))
    photos = sorted(known.truth) if known else photos
    answers = {name: _answers(x, photos, task.answer, name) for name, x in pipelines.items()}

    report: dict[str, Any] = {"task": task.name, "images": len(photos), "notes": task.notes}
    if known:
        truth = [known.truth[photo] for photo in photos]
        report |= {"labels": known.source, "notes": task.notes + known.notes}
        report["scores"] = {name: task.scores(truth, found) for name, found in answers.items()}
    if against:
        report["agreement"] = task.agreement(answers["float"], answers["model"])
    if as_json:
        say_json(report)
    else:
        say(*_as_lines(report, {"model": file, "float": against}))


def _answers(
    pipeline: Pipeline, photos: Sequence[Path], answer: Callable[[Any], Array], title: str
) -> list[Array]:
    console = Console(stderr=True)
    with pipeline.optimized().stream(map(read_image, photos)) as stream:
        pairs = track(
            stream,
            title,
            total=len(photos),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        return [answer(results) for _, results in pairs]


def _as_lines(report: Mapping[str, Any], files: Mapping[str, Any]) -> list[str]:
    lines = [f"{report['images']} photos, {report.get('labels', 'no labels')}"]
    for name, scores in report.get("scores", {}).items():
        figures = "  ".join(f"{metric} {value:5.1f}" for metric, value in scores.items())
        lines.append(f"  {figures}  {files[name].name}")
    if "agreement" in report:
        lines.append(f"  agreement {report['agreement']:.1f} with {files['float'].name}")
    return lines + [f"note: {note}" for note in report["notes"]]
