"""`axfuse compile`."""

import math
import re
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import tee
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tomli_w
import typer

from axfuse import compiler
from axfuse.cli import options, presets
from axfuse.cli.detectors.evidence import tail_of
from axfuse.cli.model_summary import describe_model, partition_line, range_lines
from axfuse.cli.presets import CUT_KEY, PIPELINE_KEY, PRESET_KEY, Preset
from axfuse.cli.recipe import Recipe, read_recipe
from axfuse.cli.results import as_data
from axfuse.cli.source import Source, editing
from axfuse.cli.terminal import announce, say, say_json, waiting
from axfuse.compiler.api import QuantizedModel
from axfuse.compiler.calibration.samples import list_samples, read_file
from axfuse.ir.types import Array
from axfuse.runtime import op
from axfuse.runtime.datasets.arrays import is_array_file
from axfuse.runtime.datasets.data_yaml import is_data_yaml
from axfuse.runtime.formats import axm
from axfuse.runtime.formats.manifest import parse_toml
from axfuse.runtime.image_files import read_image
from axfuse.runtime.models import CompiledModel
from axfuse.runtime.results.objects import DetectedObject

_DRY_RUN_PHOTOS, _CROWD = 8, 50


def compile_model(
    model: options.SourceModel,
    images: Annotated[
        Path,
        typer.Option(
            metavar="DIR|data.yaml", help="Some tens of typical photos, or .npy or .npz inputs."
        ),
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="An .axe for the whole pipeline, or an .axm."),
    ],
    preset: options.PresetOption = None,
    pipeline: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="The steps around the model, in place of a preset."),
    ] = None,
    input_shape: options.InputShapes = None,
    keep_on_host: options.KeepOnHost = None,
    effort: Annotated[
        str, typer.Option(metavar="default|high", help="High gives more tensors 16 bits.")
    ] = "default",
    target: options.Target = "emulator",
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Also write a page that compares it with float."),
    ] = None,
    as_json: options.AsJson = False,
    plugin: options.Plugin = None,
    outputs: options.Outputs = None,
    dump_ir: options.DumpIr = None,
    explain: options.Explain = False,
    anchors: Annotated[
        str | None,
        typer.Option(metavar="FILE.npy|W,H,...", help="An SSD's priors, or YOLOv5's anchors."),
    ] = None,
    input_value: options.InputValues = None,
    precision: options.Precisions = None,
    min_snr: Annotated[
        float | None,
        typer.Option(metavar="DB", help="Spend time until each output has this signal to noise."),
    ] = None,
) -> None:
    """Compile a model for the accelerator.

    An Ultralytics export says its own task, size and class names. Most other models need --preset
    or --pipeline, since preprocessing is never guessed.

    \b
    axfuse compile yolov8n.onnx --images photos -o yolov8n.axe
    axfuse compile resnet18.pt2 --images photos -o resnet18.axe --preset imagenet
    """
    if preset and pipeline:
        raise ValueError("--preset and --pipeline both say how to prepare photos; keep one")
    if anchors is not None and preset not in (Preset.ssd, Preset.yolov5):
        raise ValueError("--anchors goes with --preset ssd or --preset yolov5")
    _check_writable(output, (".axm", ".axe"))
    if report:
        _check_writable(report, (".html", ".htm"))
    if not (images.is_dir() or is_data_yaml(images)):
        raise ValueError(f"there is no folder {images}; --images takes a folder of typical photos")
    is_package = output.suffix.lower() == ".axe"
    samples = list_samples(images)
    has_photos = not is_array_file(samples[0])
    source = Source(model, editing(plugin, outputs, input_value), one_photo=has_photos)
    shapes = options.parse_shapes(input_shape or (), source.inputs)
    config = replace(
        source.config,
        dump_ir=dump_ir,
        input_shapes=shapes,
        keep_on_host=keep_on_host or (),
        effort=effort,
        target=target,
        min_snr_db=min_snr,
        **options.parse_precisions(precision or ()),
    )
    if has_photos:
        photos = list(map(read_image, samples[:: math.ceil(len(samples) / _DRY_RUN_PHOTOS)]))
        sizes = None if anchors is None else _read_anchors(anchors)
        recipe, notes = _plan(source, shapes, preset, pipeline, photos, sizes)
        _dry_run(recipe, source, photos, is_package)
        config = replace(config, model_metadata=notes)
        prepared = f"the steps of {pipeline}" if pipeline else f"the {notes[PRESET_KEY]} preset"
    elif is_package or preset or pipeline:
        raise ValueError(
            f"{images} holds {samples[0].suffix} inputs, which are used as they are; an .axe, "
            "--preset and --pipeline need a folder of photos"
        )
    else:
        recipe, prepared = None, "no preprocessing"

    announce(f"Compiling {model}")
    prepare = recipe.before.optimized() if recipe else None
    quantized = compiler.quantize(source.model, samples, config, prepare)
    if recipe and is_package:
        compiled = CompiledModel(quantized.model, file=f"{output.stem}.axm")
        recipe.around(compiled).save_axe(output, name=output.stem)
    else:
        axm.write(quantized.model, output)
    summary: dict[str, Any] = {
        "output": output,
        "report": report,
        "samples": len(samples),
        "prepared": prepared,
    }
    summary |= _summary(quantized)
    if explain and quantized.placement:
        summary["rules"] = quantized.placement.explain().split("\n")
    if not as_json:
        say(*_as_lines(summary))  # The model is ready, however long its report takes.
    if report:
        from axfuse.cli.report.page import write_report  # Most runs don't need it.

        with waiting(f"Measuring each layer's error for {report}"):
            write_report(report, source, quantized, recipe, samples)
    if as_json:
        say_json(summary)
    elif report:
        say(f"wrote {report}")


def _check_writable(path: Path, suffixes: tuple[str, str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{path} must end in {' or '.join(suffixes)}")
    if path.is_dir():
        raise ValueError(f"{path} is a folder; choose another name")
    try:
        tempfile.TemporaryFile(dir=next(x for x in path.absolute().parents if x.exists())).close()
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}; choose another place") from error


def _plan(
    source: Source,
    shapes: Mapping[str, tuple[int, ...]],
    preset: Preset | None,
    pipeline: Path | None,
    photos: Sequence[Array],
    anchors: Array | None,
) -> tuple[Recipe, dict[str, str]]:
    """The steps around the model, and the metadata by which an .axm remembers them."""
    if pipeline:
        file = parse_toml(pipeline.read_bytes(), str(pipeline))
        return read_recipe(file, str(pipeline)), {PIPELINE_KEY: tomli_w.dumps(file)}
    inputs = [x.with_shape(shapes.get(name, x.shape)) for name, x in source.inputs.items()]
    if source.config.outputs:
        preset = presets.choose_preset(preset, source.metadata)
        before = presets.preprocessing(preset, *presets.input_size(inputs, source.metadata))
        return Recipe(before, []), {PRESET_KEY: preset.value, CUT_KEY: "true"}
    tail = frozenset() if isinstance(source.model, Path) else tail_of(source.model.proto)
    planner = presets.Planner(source.operator, inputs, source.metadata, photos, tail, anchors)
    plan = planner.plan(preset)
    return plan.recipe, plan.notes


def _read_anchors(given: str) -> Array:
    """An .npy file, or numbers with any brackets and separators."""
    if given.lower().endswith(".npy"):
        return np.asarray(read_file(given))
    try:
        return np.array(re.sub(r"[][(),;]", " ", given).split(), np.float32)
    except ValueError:
        raise ValueError(
            f"--anchors takes an .npy file, or numbers such as 10,13,16,30, not {given!r}"
        ) from None


def _dry_run(recipe: Recipe, source: Source, photos: Sequence[Array], is_package: bool) -> None:
    """Find steps that don't suit the model, or cannot be saved, before compiling."""
    pipeline = recipe.around(source.operator)
    results, again = tee(pipeline(photo) for photo in photos)
    tried, remedy = f"the {len(photos)} photo(s) tried", "--preset or --pipeline prepares them"
    if all(as_data(x, photo) == [] for x, photo in zip(results, photos, strict=True)):
        warnings.warn(
            f"the float model finds nothing in {tried}; check that they show its classes, and "
            f"that {remedy} as in training",
            stacklevel=1,
        )
    elif all(map(_is_saturated, again)):
        warnings.warn(
            f"the float model is certain of over {_CROWD} objects in each of {tried}, as when its "
            f"input is far too large; check that {remedy} as in training",
            stacklevel=1,
        )
    if is_package:
        with tempfile.TemporaryDirectory() as scratch:
            op.seq(recipe.before, *recipe.after).save_axe(Path(scratch, "trial.axe"))


def _is_saturated(results: Any) -> bool:
    found = results if isinstance(results, list) else []
    return sum(isinstance(x, DetectedObject) and x.score > 0.999 for x in found) > _CROWD


def _summary(quantized: QuantizedModel) -> dict[str, Any]:
    model, groups = describe_model(quantized.model), quantized.report.groups
    worst = min(groups, key=lambda x: (not x.collapsed, x.snr_db), default=None)
    return {
        "partition": model["partition"],
        "input_ranges": model["input_ranges"],
        "int16_mac_share": quantized.report.int16_mac_share,
        "widenings": list(map(asdict, quantized.report.widenings)),
        "worst_error": worst
        and {"where": worst.label, "snr_db": worst.snr_db, "largest": worst.largest_error},
    }


def _as_lines(summary: Mapping[str, Any]) -> list[str]:
    lines = [
        f"calibrated on {summary['samples']} sample(s), with {summary['prepared']}",
        *range_lines(summary["input_ranges"]),
        partition_line(summary["partition"]),
    ]
    if share := summary["int16_mac_share"]:
        lines.append(f"16 bits in {share:.1%} of the device's multiply-accumulates")
    if worst := summary["worst_error"]:
        lines.append(
            f"worst error: {worst['snr_db']:.1f} dB signal to noise, at most "
            f"{worst['largest']:.3g} from float, in {worst['where']}"
        )
    return [*summary.get("rules", ()), *lines, f"wrote {summary['output']}"]
