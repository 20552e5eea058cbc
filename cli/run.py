"""`axfuse run`."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
import typer

from axfuse.cli import options
from axfuse.cli.plugins import load_plugins
from axfuse.cli.presets import whole_pipeline
from axfuse.cli.results import array_line, as_data, as_lines
from axfuse.cli.saving import ResultFolder
from axfuse.cli.terminal import say, say_json, with_progress
from axfuse.compiler.calibration.samples import read_file
from axfuse.ir.dialects.vision.decoding import Decoder
from axfuse.ir.dialects.vision.geometry import ImageOperator
from axfuse.ir.operator import is_built_in
from axfuse.ir.parameters import checked, one_of, optional
from axfuse.ir.types import Array
from axfuse.runtime import cv, op
from axfuse.runtime.datasets.arrays import find_arrays, is_array_file
from axfuse.runtime.image_files import STILL_SUFFIXES, find_images, read_image
from axfuse.runtime.models.base import ModelOperator
from axfuse.runtime.pipeline.base import Pipeline
from axfuse.runtime.results.objects import as_plain
from axfuse.runtime.tracking.algorithms import ALGORITHMS
from axfuse.runtime.video.inputs import locate

_Item = TypeVar("_Item")

_TASKS_WITH_BOXES = ("detection", "obb", "pose", "segmentation")


def run_model(
    file: options.CompiledFile,
    sources: Annotated[
        list[str],
        typer.Argument(help="Photos, videos, .npy arrays, folders, cameras or addresses."),
    ],
    save: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write annotated pictures and videos, and raw outputs."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="One JSON line for each photo, frame or array.")
    ] = False,
    confidence: Annotated[
        float | None, typer.Option(min=0, max=1, help="The lowest score of an object to keep.")
    ] = None,
    track: Annotated[
        bool, typer.Option("--track", help="Follow objects from frame to frame, and number them.")
    ] = False,
    tracker: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"Track with one of {', '.join(ALGORITHMS)}."),
    ] = None,
    preset: options.PresetOption = None,
    trust: options.Trust = False,
    plugin: options.Plugin = None,
) -> None:
    """Run a file on photos, videos or .npy arrays.

    Photos and videos go through the whole pipeline, fused. Arrays go straight into the model, one
    for each of its inputs, and give its raw outputs. A folder gives its photos, or else its arrays.
    """
    inputs = [found for source in sources for found in _inputs(source, save)]
    paths = [x for x in inputs if isinstance(x, Path)]
    arrays, track = list(filter(is_array_file, paths)), track or tracker is not None
    if arrays and (len(arrays) < len(inputs) or preset or track or confidence is not None):
        raise ValueError(
            ".npy arrays go straight into the model; run them with no photos, videos, --preset, "
            "--track or --confidence"
        )
    fusions = load_plugins(plugin).fusions
    loaded = op.load(file, trust=trust)
    pipeline = _for_arrays(loaded) if arrays else whole_pipeline(loaded, preset)
    if confidence is not None:
        _set_confidence(pipeline, confidence)
    if track:
        pipeline = _with_tracker(pipeline, tracker)
    fused = pipeline.optimized(extra=fusions)
    folder = ResultFolder(save, [Path(locate(x).name) for x in inputs]) if save else None
    run = _Run(fused, folder, as_json)
    if arrays:
        run.arrays(arrays)
        return
    for given in _progress(inputs, "Running") if len(inputs) > 1 else inputs:
        if isinstance(given, Path) and given.suffix.lower() in STILL_SUFFIXES:
            run.photo(given)
        else:
            run.video(given, alone=len(inputs) == 1)


@dataclass
class _Run:
    pipeline: Pipeline
    folder: ResultFolder | None
    as_json: bool
    _sequence: Path | None = None
    """The folder of the last photo. To a tracker, a folder's photos are one video."""

    def photo(self, path: Path) -> None:
        if path.parent != self._sequence:
            self._sequence = path.parent
            for tracker in _trackers(self.pipeline):
                tracker.reset()
        image = read_image(path)
        results = self.pipeline(image)
        self._print(str(path), {"image": str(path)}, image, results)
        if self.folder:
            self.folder.photo(path, image, results)

    def video(self, given: Path | str | int, *, alone: bool) -> None:
        name = (found := locate(given)).name  # It holds no password.
        with (
            cv.create_source(given, buffer_size=2, backend="opencv") as source,
            self.folder.video(found, source.fps) if self.folder else nullcontext() as add,
            self.pipeline.stream(source) as stream,
        ):
            frames = _progress(stream, Path(name).name) if alone else stream
            try:
                for number, (image, results) in enumerate(frames):
                    place = {"video": name, "frame": number}
                    self._print(f"{name}, frame {number}", place, image, results)
                    if add:
                        add(number, image, results)
            finally:
                if dropped := stream.dropped:
                    warnings.warn(f"there was no time for {dropped} frames of {name}", stacklevel=1)

    def arrays(self, paths: Sequence[Path]) -> None:
        model = self.pipeline
        count = len(model.signature.names) if isinstance(model, ModelOperator) else 1
        count = 1 if paths[0].suffix.lower() == ".npz" else count  # It holds all the inputs.
        if len(paths) % count:
            raise ValueError(
                f"the model takes {count} inputs, but there are {len(paths)} .npy files; "
                "give one for each input, in the order that axfuse inspect shows"
            )
        for start in _progress(range(0, len(paths), count), "Running"):
            self._one_input(paths[start : start + count])

    def _one_input(self, paths: Sequence[Path]) -> None:
        title, given = ", ".join(map(str, paths)), list(map(read_file, paths))
        try:
            result = self.pipeline(*(given[0] if isinstance(given[0], tuple) else given))
        except ValueError as error:
            raise ValueError(f"{title}: {error}") from error
        outputs = list(map(np.asarray, result if isinstance(result, tuple) else [result]))
        if self.as_json:
            say_json({"inputs": paths, "outputs": as_plain(outputs)})
        else:
            say(f"{title}:", *(f"  output {i}: {array_line(x)}" for i, x in enumerate(outputs)))
        if self.folder:
            self.folder.data(paths[0].stem, outputs)

    def _print(self, title: str, place: dict[str, Any], image: Array, results: Any) -> None:
        has_objects = isinstance(results, list) and self.pipeline.info()["task"] != "classification"
        if self.as_json:
            say_json(place | {"detections" if has_objects else "results": as_data(results, image)})
        else:
            count = f" {len(results)} found" if has_objects else ""
            say(f"{title}:{count}", *as_lines(results, image))


def _progress(items: Iterable[_Item], title: str) -> Iterable[_Item]:
    """No bar is needed while results are printed to a terminal."""
    return items if sys.stdout.isatty() else with_progress(items, title)


def _inputs(source: str, save: Path | None) -> Sequence[Path | str | int]:
    """Files are paths. Anything else is a camera or an address."""
    if source.isdecimal() and not Path(source).exists():
        return [int(source)]
    try:
        found = locate(source)
    except FileNotFoundError:
        raise FileNotFoundError(f"there is no image at {source}, nor a video or an array") from None
    return [source] if found.is_live or found.kind == "address" else _files(Path(source), save)


def _files(source: Path, save: Path | None) -> list[Path]:
    """A subfolder that is saved to holds an earlier run's results, which are not run again."""
    if not source.is_dir():
        return [source]
    results = save.resolve() if save and save.resolve() != source.resolve() else None
    for find in (find_images, find_arrays):
        if found := [path for path in find(source) if path.parent.resolve() != results]:
            return found
    raise ValueError(f"{source} has no photos or arrays; for a video, name the file itself")


def _for_arrays(loaded: Pipeline) -> Pipeline:
    """The model without its image operators. A package that has none runs whole."""
    steps = [step for step in loaded.walk() if not isinstance(step, op.Seq)]
    models = [step for step in steps if isinstance(step, ModelOperator)]
    if len(steps) > 1 and not any(isinstance(step, ImageOperator) for step in steps):
        return loaded
    if len(models) != 1:
        raise ValueError(f"an .npy feeds one model, but the package has {len(models)}; give photos")
    return models[0]


def _trackers(pipeline: Pipeline) -> list[op.Tracker]:
    return [step for step in pipeline.walk() if isinstance(step, op.Tracker)]


def _with_tracker(pipeline: Pipeline, algo: str | None) -> Pipeline:
    algo = checked("--tracker", algo, optional(one_of(*ALGORITHMS)))
    if own := _trackers(pipeline):
        if algo not in (None, own[0].algo):
            raise ValueError(f"the package tracks with {own[0].algo}; leave out --tracker")
        return pipeline
    steps = list(pipeline.walk())
    if any(isinstance(step, op.ForEach) for step in steps):
        raise ValueError("--track cannot tell which boxes of a cascade to follow; add op.tracker")
    # An operator of the user's own may give boxes too.
    if pipeline.info()["task"] not in _TASKS_WITH_BOXES and is_built_in(type(steps[-1])):
        raise ValueError("--track follows objects with boxes, and this pipeline gives none")
    return op.seq(pipeline, op.tracker(algo) if algo else op.tracker())


def _set_confidence(pipeline: Pipeline, confidence: float) -> None:
    if not (decoders := [step for step in pipeline.walk() if isinstance(step, Decoder)]):
        raise ValueError("--confidence applies to boxes, and this pipeline decodes none")
    for decoder in decoders:
        decoder.confidence_threshold = confidence
