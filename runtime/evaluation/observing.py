"""Runs one sample through both pipelines, and keeps only what scoring needs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.dialects.vision.image import as_image
from axfuse.runtime.datasets.arrays import is_array_file, read_arrays
from axfuse.runtime.evaluation.differences import Difference, difference
from axfuse.runtime.evaluation.pieces import Piece, paired, split
from axfuse.runtime.evaluation.records import Record, box_record, found_records
from axfuse.runtime.evaluation.reference import models_of
from axfuse.runtime.evaluation.steps import output_names, takes_photos
from axfuse.runtime.image_files import read_image
from axfuse.runtime.pipeline.base import Pipeline
from axfuse.runtime.results.objects import class_number

MODEL, FLOAT = "model", "float"
_NO_PHOTO = (640, 640)
"""The size at which objects are compared when their input was no photo."""


@dataclass
class Seen:
    """What one stage gave for one sample. The dicts have an entry for each side."""

    objects: dict[str, list[Record]] = field(default_factory=lambda: defaultdict(list))
    """A crop's best class counts as an object too, with the crop's box."""
    rankings: dict[str, list[int]] = field(default_factory=dict)
    """The whole photo's classes, best first."""
    answers: list[tuple[int, list[int]]] = field(default_factory=list)
    """For each photo or crop, the float model's best class and the model's ranking."""
    differences: list[Difference] = field(default_factory=list)


@dataclass
class Observation:
    extent: Extent
    stages: dict[str, Seen] = field(default_factory=lambda: defaultdict(Seen))


class Observer:
    def __init__(self, pipelines: Mapping[str, Pipeline]) -> None:
        self._pipelines = pipelines
        self._output_names = output_names(pipelines[MODEL])
        self._takes_photos = takes_photos(pipelines[MODEL])
        models = models_of(pipelines[MODEL])
        self._input_names = models[0].signature.names if models else ()

    def __call__(self, sample: Any) -> Observation:
        inputs, extent = self._read(sample)
        sides: dict[str, dict[str, list[Piece]]] = {}
        observation = Observation(extent)
        for side in self._pipelines:
            sides[side] = defaultdict(list)
            for piece in self._pieces(side, inputs, sample):
                sides[side][piece.stage].append(piece)
                _keep(observation.stages[piece.stage], side, piece, extent)
        for stage, floats in sides.get(FLOAT, {}).items():
            for expected, actual in paired(floats, sides[MODEL][stage]):
                _compare(observation.stages[stage], expected, actual)
        return observation

    def _read(self, sample: Any) -> tuple[tuple[Any, ...], Extent]:
        if isinstance(sample, Path):
            if not is_array_file(sample):
                return (image := read_image(sample),), image.extent
            sample = read_arrays(sample)
        if self._takes_photos:
            return (sample,), as_image(sample).extent
        # The float model may call its inputs otherwise, and the file hold more than they.
        if (
            isinstance(sample, Mapping)
            and self._input_names
            and sample.keys() >= {*self._input_names}
        ):
            sample = tuple(sample[name] for name in self._input_names)
        return sample if isinstance(sample, tuple) else (sample,), _NO_PHOTO

    def _pieces(self, side: str, inputs: tuple[Any, ...], sample: Any) -> list[Piece]:
        try:
            results = self._pipelines[side](*inputs)
        except Exception as error:
            on = f" on {sample}" if isinstance(sample, Path) else ""
            error.add_note(f"in the {'float ' * (side == FLOAT)}model{on}")
            raise
        outputs = results if isinstance(results, tuple) else (results,)
        if len(outputs) == len(self._output_names):
            results = dict(zip(self._output_names, outputs, strict=True))
        elif self._output_names and side == FLOAT:
            raise ValueError(
                f"the float model has {len(outputs)} output(s), but the compiled one has "
                f"{', '.join(self._output_names)}; compare with the model that was compiled"
            )
        return list(split(Piece(results)))


def _keep(seen: Seen, side: str, piece: Piece, extent: Extent) -> None:
    if piece.holds_objects:
        seen.objects[side] += found_records(piece, extent)
    elif piece.holds_classes:
        seen.rankings[side] = ranked = _ranked(piece)
        box = np.multiply(piece.region, extent * 2).tolist()
        seen.objects[side].append(box_record(box, piece.score, ranked[0]))


def _compare(seen: Seen, expected: Piece, actual: Piece) -> None:
    if expected.holds_classes:
        seen.answers.append((_ranked(expected)[0], _ranked(actual)))
    elif not (expected.holds_objects and actual.holds_objects) and not actual.holds_classes:
        is_class_map = expected.stage.endswith("class_map")
        seen.differences.append(difference(expected.value, actual.value, is_class_map))


def _ranked(piece: Piece) -> list[int]:
    best = sorted(piece.value if piece.holds_classes else (), key=lambda x: -x.score)
    return [class_number(x.class_id) for x in best[:5]]
