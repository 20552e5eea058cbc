"""Reads calibration data, one sample at a time."""

import math
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import length_hint
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from axfuse.ir.dialects.pipeline.signature import Signature
from axfuse.ir.errors import CompileError
from axfuse.ir.operator import Operator
from axfuse.ir.types import Array
from axfuse.runtime.datasets.arrays import find_arrays, is_array_file, read_arrays
from axfuse.runtime.datasets.data_yaml import DataYaml, is_data_yaml
from axfuse.runtime.image_files import find_images, read_image

Calibration: TypeAlias = str | os.PathLike[str] | Iterable[Any]
Preprocess: TypeAlias = Callable[[Any], Any]

_MOST_FROM_A_SPLIT = 256


@dataclass(frozen=True, eq=False)
class Sample:
    label: str
    """How messages refer to it."""
    data: Any

    def bind(self, signature: Signature) -> list[Array]:
        """One checked array for each input: a copy, since a loader may reuse its buffers."""
        spread = isinstance(self.data, tuple) or (
            isinstance(self.data, list) and all(hasattr(x, "shape") for x in self.data)
        )
        try:
            arrays = signature.bind(*self.data) if spread else signature.bind(self.data)
        except ValueError as error:
            is_long = spread and len(self.data) > len(signature.names)
            hint = " Drop labels with a preprocessing function." if is_long else ""
            raise CompileError(f"{self.label} doesn't fit: {error}{hint}") from error
        for name, x in zip(signature.names, arrays, strict=True):
            if x.dtype.kind == "f" and not np.isfinite(x).all():
                raise CompileError(
                    f"{self.label} holds NaN or Inf in input {name!r}; repair it or leave it out"
                )
        return [np.array(x, order="C") for x in arrays]


def read_example(sample_inputs: Sequence[str | os.PathLike[str] | Array]) -> Sample | None:
    arrays = (read_file(x) if isinstance(x, str | os.PathLike) else x for x in sample_inputs)
    return Sample("sample_inputs", tuple(arrays)) if sample_inputs else None


def read_samples(
    source: Calibration | None, preprocess: Preprocess | None
) -> Generator[Sample, None, None]:
    """At least one sample, preprocessed, while a terminal shows the progress."""
    if preprocess is not None and not callable(preprocess):
        raise CompileError(f"the preprocessing must be a pipeline or function, not {preprocess!r}")
    # A plain function gets the user's own items as they are, since it may open the files itself.
    opens_files = preprocess is None or isinstance(preprocess, Operator)
    items: Any = source
    if isinstance(source, str | os.PathLike):
        items, opens_files = list_samples(Path(source)), True
    elif not hasattr(source, "__getitem__") and not isinstance(source, Iterable):
        raise CompileError(f"calibration needs a folder or an iterable of samples, not {source!r}")
    elif isinstance(source, Mapping):
        raise CompileError("calibration takes many samples; put this dict of arrays in a list")
    elif preprocess is not None and _is_one_image(source):
        raise CompileError(
            "calibration takes many samples, and this is one image; put it in a list"
        )
    index = -1
    for index, item in enumerate(_with_progress(items)):
        label = f"calibration sample {index}"
        if isinstance(item, str | os.PathLike):
            label += f" ({item})"
            item = read_file(item) if opens_files else item
        yield Sample(label, item if preprocess is None else _apply(preprocess, item, label))
    if index < 0:
        raise CompileError("the calibration set is empty; give it some typical inputs")


def in_batches(samples: Iterable[Sample], signature: Signature) -> Iterator[Sample]:
    """Stacks single samples for a model that takes several at once. Others pass through."""
    batch, *others = {x.dims[0] if x.dims else 1 for x in signature.types} or {1}
    if others or batch <= 1:
        yield from samples
        return
    single = replace(
        signature, types=tuple(x.with_shape((1, *x.dims[1:])) for x in signature.types)
    )
    waiting: list[Sample] = []
    for sample in samples:
        try:
            waiting.append(replace(sample, data=sample.bind(single)))
        except CompileError:
            yield sample
        if len(waiting) == batch:
            yield _stack(waiting)
            waiting = []
    if waiting:
        yield _stack((waiting * batch)[:batch])


def read_file(file: str | os.PathLike[str]) -> Any:
    """The arrays in an `.npy` or `.npz` file, or else an image."""
    path = Path(file)
    try:
        return read_arrays(path) if is_array_file(path) else read_image(path)
    except (OSError, ValueError) as error:
        named = str(error) if path.name in str(error) else f"cannot read {path}: {error}"
        raise CompileError(named) from error


def _is_one_image(source: object) -> bool:
    """Iterating over it would give its rows, and each of them passes for a grey image."""
    match getattr(source, "shape", None):
        case (_, _, 1 | 3 | 4):
            return str(getattr(source, "dtype", "")).endswith("uint8")
    return False


def list_samples(source: Path) -> list[Path]:
    """A folder's images or arrays, or photos from all over a `data.yaml`'s training split."""
    if is_data_yaml(source):
        try:
            photos = DataYaml(source).calibration_photos()
        except (OSError, ValueError) as error:
            raise CompileError(str(error)) from error
        return photos[:: math.ceil(len(photos) / _MOST_FROM_A_SPLIT)]
    if not source.is_dir():
        raise CompileError(f"there is no folder {source}; calibration needs one, or a data.yaml")
    arrays, images = find_arrays(source), find_images(source)
    # Ultralytics' trainer may cache each photo beside itself as an array.
    caches = {x.with_suffix(".npy") for x in images}
    if images and any(x.suffix.lower() == ".npy" and x not in caches for x in arrays):
        raise CompileError(f"{source} mixes images and .npy files; keep one kind for calibration")
    if not arrays and not images:
        raise CompileError(
            f"the calibration set is empty: {source} has no images, .npy or .npz files"
        )
    return images or [x for x in arrays if x.suffix.lower() == ".npy"] or arrays


def _apply(preprocess: Preprocess, item: Any, label: str) -> Any:
    try:
        return preprocess(item)
    except Exception as error:
        raise CompileError(f"preprocessing failed on {label}: {error}") from error


def _stack(samples: list[Sample]) -> Sample:
    columns = zip(*(sample.data for sample in samples), strict=True)
    return Sample(f"the batch from {samples[0].label}", tuple(map(np.concatenate, columns)))


def _with_progress(items: Iterable[Any]) -> Iterable[Any]:
    if not (sys.stderr and sys.stderr.isatty()):
        return items
    from rich.console import Console
    from rich.progress import track

    total = length_hint(items) or None
    return track(items, "Calibrating", total, console=Console(stderr=True), transient=True)
