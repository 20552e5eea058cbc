"""How a model's input is prepared and its output read. Preparation is never guessed."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path

import numpy as np

from axfuse.cli.postprocessing import Shapes, classifying, locating
from axfuse.cli.recipe import Recipe, read_recipe
from axfuse.ir.types import TensorType
from axfuse.runtime import op
from axfuse.runtime.formats.manifest import parse_toml
from axfuse.runtime.models import CompiledModel
from axfuse.runtime.models.base import ModelOperator
from axfuse.runtime.models.metadata import literal
from axfuse.runtime.pipeline.base import Pipeline

PRESET_KEY, PIPELINE_KEY = "axfuse.preset", "axfuse.pipeline"
"""The metadata entries in which `axfuse compile` records its preset, or its pipeline file."""
CUT_KEY = "axfuse.cut"
"""Says that the outputs which the preset decodes were cut off."""

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_IMAGENET_CROP = 224 / 256


class Preset(StrEnum):
    ultralytics = "ultralytics"
    ultralytics_classify = "ultralytics-classify"
    yolov5 = "yolov5"
    yolox = "yolox"
    imagenet = "imagenet"


CHOICES = (
    "ultralytics, ultralytics-classify or yolov5 (RGB, 0..1), yolox (BGR, 0..255) or imagenet "
    "(RGB, normalized)"
)
_ALGOS = {Preset.ultralytics: "yolov8", Preset.yolov5: "yolov5", Preset.yolox: "yolox_raw"}


class UnknownPreparationError(ValueError):
    """Neither the model nor the user has said how photos become its input."""


def load_pipeline(file: Path, preset: Preset | None = None, trust: bool = False) -> Pipeline:
    """From a photo to result objects, unfused, for an .axe or an .axm."""
    return whole_pipeline(op.load(file, trust=trust), preset)


def whole_pipeline(loaded: Pipeline, given: Preset | None = None) -> Pipeline:
    """A package as it is, or a compiled model inside the steps that it was compiled for."""
    if not isinstance(loaded, CompiledModel):
        if given:
            raise ValueError("a package has its own steps; leave out --preset")
        return loaded
    graph, metadata = loaded.model.graph, loaded.model.metadata
    if PIPELINE_KEY in metadata:
        if given:
            raise ValueError("the model was compiled with a pipeline file; leave out --preset")
        file = parse_toml(metadata[PIPELINE_KEY].encode(), PIPELINE_KEY)
        return read_recipe(file, PIPELINE_KEY).around(loaded)
    preset = choose_preset(given, metadata)
    _check_calibrated_for(preset, loaded.model.compilation.get("input_ranges", {}))
    size = input_size(loaded.signature.types, metadata)
    shapes = [tuple(side or 0 for side in x.type.shape or ()) for x in graph.outputs]
    after = [] if CUT_KEY in metadata else postprocessing(preset, loaded, size, metadata, shapes)
    return Recipe(preprocessing(preset, *size), after).around(loaded)


def fullest_pipeline(loaded: Pipeline, given: Preset | None = None) -> Pipeline:
    """The whole pipeline, or the model alone if nothing says what surrounds it."""
    try:
        return whole_pipeline(loaded, given)
    except UnknownPreparationError:
        return loaded


def choose_preset(given: Preset | None, metadata: Mapping[str, str]) -> Preset:
    if not given and metadata.get(PRESET_KEY) in list(Preset):
        return Preset(metadata[PRESET_KEY])
    task = metadata.get("task")
    if not given and task in ("detect", "segment", "pose", "obb", "classify"):
        given = Preset.ultralytics if "imgsz" in metadata else None
    if not given:
        raise UnknownPreparationError(
            f"the model's metadata doesn't say how to prepare its images; pass --preset {CHOICES}, "
            "or compile with --pipeline FILE.toml"
        )
    is_classifier = given is Preset.ultralytics and task == "classify"
    return Preset.ultralytics_classify if is_classifier else given


def input_size(inputs: Sequence[TensorType], metadata: Mapping[str, str]) -> tuple[int, int]:
    """Width and height."""
    match [x.shape for x in inputs], literal(metadata, "imgsz"):
        case [(1 | None, 3, int(height), int(width))], _:
            return width, height
        case [(1 | None, 3, None, None)], [int(height), int(width)]:
            return width, height
    raise ValueError(
        f"a preset feeds one input of 1x3xHxW, but the model takes {', '.join(map(str, inputs))}; "
        "compile with --input-shape to fix open sizes, or else with --pipeline or .npy samples"
    )


def preprocessing(preset: Preset, width: int, height: int) -> op.Seq:
    rgb, fit = op.color_convert("RGB", src="BGR"), op.letterbox(width, height)
    if preset is Preset.yolox:
        return op.seq(op.color_convert("BGR", src="BGR"), fit, op.to_image_tensor(), op.to_dtype())
    if preset in _ALGOS:
        return op.seq(rgb, fit, op.to_tensor())
    # Classifiers train on Pillow's smoothed downscales, to which "area" comes closest.
    share = _IMAGENET_CROP if preset is Preset.imagenet else 1
    shrink = op.resize(size=round(max(width, height) / share), interpolation="area")
    scaling = [op.normalize(_IMAGENET_MEAN, _IMAGENET_STD)] if preset is Preset.imagenet else []
    return op.seq(rgb, shrink, op.center_crop((height, width)), op.to_tensor(), *scaling)


def postprocessing(
    preset: Preset,
    model: ModelOperator,
    size: tuple[int, int],
    metadata: Mapping[str, str],
    shapes: Shapes,
) -> list[op.Operator]:
    if preset in _ALGOS:
        return locating(_ALGOS[preset], metadata, shapes)
    softmax = len(shapes) == 1 and not _gives_probabilities(model, *size)
    usual = op.ImagenetClasses if preset is Preset.imagenet else int
    return classifying(metadata, shapes, softmax=softmax, usual=usual)


def _gives_probabilities(model: ModelOperator, width: int, height: int) -> bool:
    """Some exports end in a softmax, and a second one would flatten every score."""
    scores = model(np.zeros((1, 3, height, width), np.float32))
    return bool(scores.min() >= 0 and abs(scores.sum() - 1) < 0.01)


def _check_calibrated_for(preset: Preset, ranges: Mapping[str, Sequence[float]]) -> None:
    """Inputs outside the calibrated range are clipped, and the model would quietly find nothing."""
    bottom, top = {Preset.yolox: (0, 255), Preset.imagenet: (-2.12, 2.65)}.get(preset, (0, 1))
    for low, high in ranges.values():
        is_narrower = preset in (Preset.yolox, Preset.imagenet) and low >= 0 and high <= 1
        if low < bottom or high > top or is_narrower:
            raise ValueError(
                f"the model was calibrated on inputs in {low:.3g}..{high:.3g}, but the {preset} "
                f"preset gives {bottom}..{top}; choose another --preset, or compile it again"
            )
