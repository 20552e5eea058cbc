"""Chooses the steps around a model. Preparation is never guessed."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from axfuse.cli.demo.scenes import draw_scene
from axfuse.cli.detectors.choice import MisfitError, Samples, choose, fitting
from axfuse.cli.detectors.readings import READINGS, Facts
from axfuse.cli.postprocessing import classifying, decoding, reporting
from axfuse.cli.preparation import Preset, preprocessing
from axfuse.cli.recipe import Recipe, read_recipe, read_steps, write_steps
from axfuse.ir.types import Array, TensorType
from axfuse.runtime import op
from axfuse.runtime.formats.manifest import parse_toml
from axfuse.runtime.models import CompiledModel
from axfuse.runtime.models.base import ModelOperator
from axfuse.runtime.models.metadata import literal
from axfuse.runtime.pipeline.base import Pipeline

__all__ = ["Preset", "preprocessing"]

PRESET_KEY, PIPELINE_KEY = "axfuse.preset", "axfuse.pipeline"
"""The metadata entries in which `axfuse compile` records its preset, or its pipeline file."""
DECODING_KEY = "axfuse.decoding"
"""The decoder and the NMS that it has chosen for the preset."""
CUT_KEY = "axfuse.cut"
"""Says that the outputs which the preset decodes were cut off."""

CHOICES = ", ".join(Preset)
_UNSAID = "the model's metadata doesn't say how to prepare its images"
_OR_A_FILE = "or compile with --pipeline FILE.toml"
# Only their own trainers write these layouts with such tails, which says how to prepare photos.
_UNMISTAKABLE = {Preset.yunet: {"Sigmoid"}, Preset.fastestdet: {"Sigmoid", "Softmax", "Concat"}}


class UnknownPreparationError(ValueError):
    """Neither the model nor the user has said how photos become its input."""


@dataclass(frozen=True)
class Plan:
    preset: Preset
    recipe: Recipe
    notes: dict[str, str]
    """The metadata by which an .axm remembers it."""


@dataclass(frozen=True)
class Planner:
    """Chooses the steps around a model, by running it on some photos."""

    model: ModelOperator
    inputs: Sequence[TensorType]
    metadata: Mapping[str, str]
    photos: Sequence[Array]
    tail: frozenset[str] = frozenset()
    anchors: Array | None = None
    _samples: dict[Preset, Samples] = field(default_factory=dict)

    def plan(self, given: Preset | None) -> Plan:
        try:
            preset = choose_preset(given, self.metadata)
        except UnknownPreparationError:
            preset = self._recognize()
        if preset not in READINGS:
            return self._classifier(preset)
        if (task := self.metadata.get("task", "detect")) not in (
            "detect",
            "segment",
            "pose",
            "obb",
        ):
            warnings.warn(f"no decoder reads the task {task!r}; the outputs stay raw", stacklevel=2)
            return Plan(preset, Recipe(self._before(preset), []), {PRESET_KEY: preset.value})
        try:
            return self._detector(preset)
        except MisfitError as misfit:
            others = self._presets_that_fit(preset)
            # Ultralytics gives its RT-DETR the same metadata, but stretches the photos for it.
            if (
                preset is Preset.ultralytics
                and "task" in self.metadata
                and Preset.rt_detr in others
            ):
                return self._detector(Preset.rt_detr)
            raise ValueError(
                f"the {preset} preset cannot decode this model: {misfit}; "
                f"{self._advice(preset, others)}"
            ) from None

    def _before(self, preset: Preset) -> op.Seq:
        return preprocessing(preset, *input_size(self.inputs, self.metadata))

    def _outputs(self, preset: Preset) -> Samples:
        if preset not in self._samples:
            results = map(op.seq(self._before(preset), self.model), self.photos)
            self._samples[preset] = [x if isinstance(x, tuple) else (x,) for x in results]
        return self._samples[preset]

    def _facts(self, preset: Preset) -> Facts:
        size, shapes = (
            input_size(self.inputs, self.metadata)[:2],
            map(np.shape, self._outputs(preset)[0]),
        )
        return Facts(size, list(shapes), self.metadata, self.anchors)

    def _classifier(self, preset: Preset) -> Plan:
        usual = op.ImagenetClasses if preset is Preset.imagenet else int
        after = classifying(self.metadata, self._outputs(preset)[0], usual)
        return Plan(preset, Recipe(self._before(preset), after), {PRESET_KEY: preset.value})

    def _detector(self, preset: Preset) -> Plan:
        reading = choose(preset, self._facts(preset), self._outputs(preset), self.tail)
        if reading.caveat:
            warnings.warn(reading.caveat, stacklevel=1)
        steps = decoding(reading)
        recipe = Recipe(self._before(preset), [*steps, *reporting(steps[0], preset, self.metadata)])
        return Plan(preset, recipe, {PRESET_KEY: preset.value, DECODING_KEY: write_steps(steps)})

    def _presets_that_fit(self, tried: Preset) -> list[Preset]:
        """Each runs the model its own way, but only if the shapes that `tried` gave suit it."""
        found, facts = [], self._facts(tried)
        for preset in map(Preset, READINGS):
            with suppress(ValueError):
                if fitting(preset, facts, self._outputs(tried)):
                    choose(preset, facts, self._outputs(preset), self.tail)
                    found.append(preset)
        return found

    def _advice(self, tried: Preset, others: Sequence[Preset]) -> str:
        if others:
            return f"its outputs fit --preset {' or '.join(others)}, {_OR_A_FILE}"
        if tried is Preset.ssd and self.anchors is None:
            return f"if its boxes count from priors, pass those as --anchors, {_OR_A_FILE}"
        return "no preset fits, so compile it with --pipeline FILE.toml"

    def _recognize(self) -> Preset:
        fits = []
        with suppress(ValueError):  # It takes no photo that a preset could prepare.
            fits = self._presets_that_fit(Preset.ultralytics)
        if self.metadata.keys() >= {"stride", "names"} and Preset.yolov5 in fits:
            return Preset.yolov5
        for preset, tail in _UNMISTAKABLE.items():
            if fits == [preset] and self.tail >= tail:
                return preset
        wanted = f"{' or '.join(fits)}, which its outputs fit" if fits else f"with one of {CHOICES}"
        raise UnknownPreparationError(f"{_UNSAID}; pass --preset {wanted}, {_OR_A_FILE}")


def load_pipeline(file: Path, preset: Preset | None = None, trust: bool = False) -> Pipeline:
    """From a photo to result objects, unfused, for an .axe or an .axm."""
    return whole_pipeline(op.load(file, trust=trust), preset)


def whole_pipeline(loaded: Pipeline, given: Preset | None = None) -> Pipeline:
    """A package as it is, or a compiled model inside the steps that it was compiled for."""
    if not isinstance(loaded, CompiledModel):
        if given:
            raise ValueError("a package has its own steps; leave out --preset")
        return loaded
    metadata = loaded.model.metadata
    if PIPELINE_KEY in metadata:
        if given:
            raise ValueError("the model was compiled with a pipeline file; leave out --preset")
        file = parse_toml(metadata[PIPELINE_KEY].encode(), PIPELINE_KEY)
        return read_recipe(file, PIPELINE_KEY).around(loaded)
    preset = choose_preset(given, metadata)
    before = preprocessing(preset, *input_size(loaded.signature.types, metadata))
    _check_calibrated_for(preset, loaded.model.compilation.get("input_ranges", {}))
    if CUT_KEY in metadata:
        return Recipe(before, []).around(loaded)
    if DECODING_KEY in metadata and preset == metadata.get(PRESET_KEY):
        steps = read_steps(metadata[DECODING_KEY], DECODING_KEY)
        return Recipe(before, [*steps, *reporting(steps[0], preset, metadata)]).around(loaded)
    planner = Planner(loaded, loaded.signature.types, metadata, [draw_scene(0).image])
    return planner.plan(preset).recipe.around(loaded)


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
            f"{_UNSAID}; pass --preset with one of {CHOICES}, {_OR_A_FILE}"
        )
    is_classifier = given is Preset.ultralytics and task == "classify"
    return Preset.ultralytics_classify if is_classifier else given


def input_size(inputs: Sequence[TensorType], metadata: Mapping[str, str]) -> tuple[int, int, int]:
    """Width, height and channels."""
    match [x.shape for x in inputs], literal(metadata, "imgsz"):
        case [(1 | None, 1 | 3 as channels, int(height), int(width))], _:
            return width, height, channels
        case [(1 | None, 1 | 3 as channels, None, None)], [int(height), int(width)]:
            return width, height, channels
    is_open = len(inputs) == 1 and not inputs[0].is_static
    fix = "--input-shape to fix its open sizes, or else with " if is_open else ""
    raise ValueError(
        f"a preset feeds one input of 1x3xHxW or 1x1xHxW, but the model takes "
        f"{', '.join(map(str, inputs))}; compile with {fix}--pipeline or .npy samples"
    )


def _check_calibrated_for(preset: Preset, ranges: Mapping[str, Sequence[float]]) -> None:
    """Inputs outside the calibrated range are clipped, and the model would quietly find nothing."""
    ends = [preprocessing(preset, 1, 1)(np.full((1, 1, 3), x, np.uint8)) for x in (0, 255)]
    bottom, top = float(ends[0].min()), float(ends[1].max())
    for low, high in ranges.values():
        is_narrower = (bottom, top) != (0, 1) and low >= 0 and high <= 1
        if low < bottom - 0.01 or high > top + 0.01 or is_narrower:
            raise ValueError(
                f"the model was calibrated on inputs in {low:.3g}..{high:.3g}, but the {preset} "
                f"preset gives {bottom:.3g}..{top:.3g}; "
                "choose another --preset, or compile it again"
            )
