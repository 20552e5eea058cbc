"""How a model's input is prepared and its output read. Nothing here is guessed from shapes."""

import ast
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any

from axfuse.ir.types import TensorType
from axfuse.runtime import op
from axfuse.runtime.models import CompiledModel
from axfuse.runtime.pipeline.base import Pipeline

PRESET_KEY = "axfuse.preset"
"""The metadata entry in which `axfuse compile` records its preset."""


class Preset(StrEnum):
    ultralytics = "ultralytics"
    yolox = "yolox"


def choose_preset(given: Preset | None, metadata: Mapping[str, str]) -> Preset:
    if given or metadata.get(PRESET_KEY) in list(Preset):
        return given or Preset(metadata[PRESET_KEY])
    if metadata.get("task") in ("detect", "segment", "pose", "obb") and "imgsz" in metadata:
        return Preset.ultralytics
    raise ValueError(
        "the model's metadata doesn't say how to prepare its images; pass --preset ultralytics "
        "(RGB, 0..1) or --preset yolox (BGR, 0..255), or use the Python interface"
    )


def input_size(inputs: Sequence[TensorType], metadata: Mapping[str, str]) -> tuple[int, int]:
    """Width and height."""
    match [x.shape for x in inputs], _literal(metadata, "imgsz"):
        case [(1 | None, 3, int(height), int(width))], _:
            return width, height
        case [(1 | None, 3, None, None)], [int(height), int(width)]:
            return width, height
    raise ValueError(
        f"a preset feeds one input of 1x3xHxW, but the model takes {', '.join(map(str, inputs))}; "
        "use the Python interface"
    )


def preprocessing(preset: Preset, width: int, height: int) -> op.Seq:
    fit = op.letterbox(width, height)
    if preset is Preset.yolox:
        return op.seq(op.color_convert("BGR", src="BGR"), fit, op.to_image_tensor(), op.to_dtype())
    return op.seq(op.color_convert("RGB", src="BGR"), fit, op.to_tensor())


def load_pipeline(file: Path, preset: Preset | None = None, trust: bool = False) -> Pipeline:
    """From a photo to result objects, unfused, for an .axe or an .axm."""
    loaded = op.load(file, trust=trust)
    return detector(loaded, preset) if isinstance(loaded, CompiledModel) else loaded


def load_compiled(file: Path) -> CompiledModel:
    if not isinstance(loaded := op.load(file), CompiledModel):
        raise ValueError(f"{file} is a package; run it with op.load, or give an .axm")
    return loaded


def detector(compiled: CompiledModel, given: Preset | None = None) -> op.Seq:
    """From a photo to its detections."""
    graph, metadata = compiled.model.graph, compiled.model.metadata
    preset = choose_preset(given, metadata)
    shapes = [output.type.shape or () for output in graph.outputs]
    if (task := metadata.get("task", "detect")) != "detect" or list(map(len, shapes)) != [3]:
        raise ValueError(
            f"only detectors with one output run from the command line, and this is a {task} "
            f"model with outputs {shapes}; use the Python interface"
        )
    _check_calibrated_for(preset, compiled.model.compilation.get("input_ranges", {}))
    return op.seq(
        preprocessing(preset, *input_size([x.type for x in graph.inputs], metadata)),
        compiled,
        *_decoding(preset, metadata, [size or 0 for size in shapes[0]]),
        op.to_image_space(),
        op.ax_detection(),
    )


def _check_calibrated_for(preset: Preset, ranges: Mapping[str, Sequence[float]]) -> None:
    """Inputs outside the calibrated range are clipped, and the model would quietly find nothing."""
    floor, top = (1, 255) if preset is Preset.yolox else (0, 1)
    for low, high in ranges.values():
        if low < 0 or not floor < high <= top:
            raise ValueError(
                f"the model was calibrated on inputs in {low:.3g}..{high:.3g}, but the {preset} "
                f"preset gives 0..{top}; choose another --preset, or use the Python interface"
            )


def _decoding(
    preset: Preset, metadata: Mapping[str, str], shape: Sequence[int]
) -> list[op.Operator]:
    """From the model's output to its best rows."""
    named, (_, rows, columns) = len(class_names(metadata)), shape
    if preset is Preset.yolox:
        algo, classes = "yolox_raw", columns - 5
    elif _literal(metadata, "end2end") is True:
        # The model has chosen its boxes, and those that overlap are different objects.
        return [op.decode_detections("yolo26", named or rows, name="decode")]
    elif named or rows <= columns:
        algo, classes = "yolov8", rows - 4
    else:
        raise ValueError(
            f"the ultralytics preset reads 1 x (4 + classes) x anchors, but the model gives "
            f"{tuple(shape)}; use the Python interface, and name the algo in decode_detections"
        )
    return [op.decode_detections(algo, named or classes, name="decode"), op.nms(name="nms")]


def class_names(metadata: Mapping[str, str]) -> dict[int, str]:
    names = _literal(metadata, "names")
    if isinstance(names, list):
        names = dict(enumerate(names))
    return {number: str(name) for number, name in names.items()} if isinstance(names, dict) else {}


def _literal(metadata: Mapping[str, str], key: str) -> Any:
    """Ultralytics writes Python literals. They are parsed as data, and never run."""
    try:
        return ast.literal_eval(metadata.get(key, "None"))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
