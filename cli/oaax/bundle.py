"""The toolchain's input: an ONNX file, or a ZIP that adds calibration data and settings."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tomli_w
from onnx.external_data_helper import ExternalDataInfo

from axfuse.cli import presets
from axfuse.cli.presets import PIPELINE_KEY, PRESET_KEY, Preset
from axfuse.cli.recipe import read_recipe
from axfuse.compiler.calibration.samples import Preprocess, read_file
from axfuse.compiler.config import CompilerConfig
from axfuse.ir.dialects.onnx.protos import external_tensors
from axfuse.ir.dialects.onnx.reader import inputs_of
from axfuse.ir.errors import FormatError
from axfuse.ir.operator import Operator
from axfuse.ir.types import Array
from axfuse.runtime.formats import archive
from axfuse.runtime.formats.axe.schema import KIND, LOAD
from axfuse.runtime.formats.manifest import parse_toml
from axfuse.runtime.formats.onnx_files import load_onnx
from axfuse.runtime.formats.validation import Table, check_keys, convert, format_errors
from axfuse.runtime.image_files import SUFFIXES

_PYTHON_ONLY = {"passes", "sample_inputs", "output_axm_format", "output_dir"}
_SETTINGS = {field.name for field in fields(CompilerConfig)} - _PYTHON_ONLY
_PREPARATION = ("preset", "steps")


@dataclass(frozen=True)
class Bundle:
    model: onnx.ModelProto
    config: CompilerConfig
    samples: Sequence[Any] = ()
    preprocess: Preprocess | None = None
    """Turns an entry of `samples` into the model's inputs."""


def open_bundle(source: Path, scratch: Path) -> Bundle:
    """A ZIP is unpacked into `scratch`, which must outlive the result."""
    if source.suffix.lower() != ".zip":
        return Bundle(load_onnx(source), CompilerConfig())
    files = _extract(source, scratch)
    models, configs = _ending_in(files, ".onnx"), _ending_in(files, ".toml")
    if len(models) != 1 or len(configs) > 1:
        found = ", ".join(path.name for path in models + configs) or "neither"
        raise FormatError(f"{source} needs one .onnx and at most one .toml, but it has {found}")
    place = configs[0].name if configs else "a config.toml"
    settings = parse_toml(configs[0].read_bytes(), place) if configs else {}
    check_keys(settings, [*_SETTINGS, *_PREPARATION], place)
    with format_errors(place):
        config = CompilerConfig(**{k: v for k, v in settings.items() if k in _SETTINGS})
    bundle = Bundle(load_onnx(models[0]), config)
    used = {*models, *configs, *_side_files(models[0])}
    return _with_samples(bundle, [path for path in files if path not in used], settings, place)


def _extract(source: Path, folder: Path) -> list[Path]:
    """The files, less hidden ones. `unpack` refuses links, and paths that lead outside."""
    with source.open("rb") as file:
        try:
            members = archive.unpack(file)
        except FormatError as error:
            raise FormatError(f"cannot read {source}: {error}") from error
    for name, content in members.items():
        if not (path := folder / name).is_relative_to(folder):  # "C:name", on Windows.
            raise FormatError(f"the member {name!r} has a path that leaves the archive")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return sorted(folder / name for name in members if "/." not in f"/{name}")


def _ending_in(files: Sequence[Path], *suffixes: str) -> list[Path]:
    return [path for path in files if path.suffix.lower() in suffixes]


def _side_files(model: Path) -> Iterator[Path]:
    for tensor in external_tensors(onnx.load_model_from_string(model.read_bytes())):
        yield model.parent / ExternalDataInfo(tensor).location


def _with_samples(bundle: Bundle, files: Sequence[Path], settings: Table, place: str) -> Bundle:
    kinds = [_ending_in(files, *suffixes) for suffixes in (SUFFIXES, [".npy"], [".npz"])]
    images, arrays, named_arrays = kinds
    if unused := sorted(set(files).difference(*kinds)):
        warnings.warn(
            f"passed over {len(unused)} file(s) that are not images, .npy, .npz or .toml, such as "
            + ", ".join(path.name for path in unused[:5]),
            stacklevel=2,
        )
    if len(examples := [kind[0].name for kind in kinds if kind]) > 1:
        raise FormatError(f"the ZIP mixes samples such as {' and '.join(examples)}; keep one kind")
    if images:
        prepare, notes = _preparation(bundle, settings, place)
        config = replace(bundle.config, model_metadata={**bundle.config.model_metadata, **notes})
        return replace(bundle, config=config, samples=images, preprocess=prepare)
    for key in settings.keys() & _PREPARATION:
        raise FormatError(
            f"{place} has {key!r}, but the ZIP has no images; add some, or remove the key"
        )
    if named_arrays:
        return replace(bundle, samples=named_arrays, preprocess=_read_named)
    names = [name for name, _ in inputs_of(bundle.model)]
    if arrays and len(names) > 1:
        return replace(bundle, samples=_paired(arrays, names), preprocess=_read_each)
    return replace(bundle, samples=arrays)


def _preparation(bundle: Bundle, settings: Table, place: str) -> tuple[Operator, dict[str, str]]:
    """The steps before the model, and the metadata by which `axfuse run` repeats them."""
    if "steps" in settings:
        if "preset" in settings:
            raise FormatError(f"{place} has both preset and steps; keep one")
        steps = convert(settings["steps"], list[Table], f"{place}: steps")
        has_model = any(step.get(KIND) == LOAD for step in steps)  # By default, it runs last.
        file = {"steps": steps if has_model else [*steps, {KIND: LOAD}]}
        return read_recipe(file, place).before, {PIPELINE_KEY: tomli_w.dumps(file)}
    metadata = {x.key: x.value for x in bundle.model.metadata_props}
    metadata |= bundle.config.model_metadata
    preset = _preset(settings.get("preset"), metadata, place)
    return _preset_steps(preset, bundle, metadata), {PRESET_KEY: preset.value}


def _preset(given: Any, metadata: dict[str, str], place: str) -> Preset:
    try:
        return presets.choose_preset(None if given is None else Preset(given), metadata)
    except ValueError:
        cause = (
            "the model's metadata doesn't say how to prepare its images"
            if given is None
            else f"no preset is called {given!r}"
        )
        raise FormatError(
            f'{cause}; in {place}, write the [[steps]], or preset = "NAME" with {presets.CHOICES}'
        ) from None


def _preset_steps(preset: Preset, bundle: Bundle, metadata: dict[str, str]) -> Operator:
    shapes = bundle.config.input_shapes
    inputs = [
        declared.with_shape(tuple(shapes[name])) if name in shapes else declared
        for name, declared in inputs_of(bundle.model)
    ]
    try:
        return presets.preprocessing(preset, *presets.input_size(inputs, metadata))
    except ValueError:
        raise FormatError(
            f"a preset feeds one input of 1x3xHxW, but the model takes "
            f"{', '.join(map(str, inputs))}; set input_shapes, or give [[steps]] or .npy samples"
        ) from None


def _paired(arrays: Sequence[Path], names: Sequence[str]) -> list[list[Path]]:
    """Each input has a folder of its name, and files of one name in them make a sample."""
    longest_first = sorted(names, key=len, reverse=True)  # A name may hold slashes.
    samples: dict[tuple[str, str], dict[str, Path]] = {}
    for path in arrays:
        folder = path.parent.as_posix()
        name = next((x for x in longest_first if folder.endswith(f"/{x.strip('/')}")), None)
        if name is None:
            raise FormatError(
                f"{path} belongs to no input; put each .npy in a folder named after its input "
                f"({', '.join(names)}), or give one .npz for each sample"
            )
        samples.setdefault((folder.removesuffix(name.strip("/")), path.name), {})[name] = path
    for (_, file), sample in samples.items():
        if missing := [name for name in names if name not in sample]:
            raise FormatError(f"the sample {file} lacks the input {missing[0]!r}; add its file")
    return [[sample[name] for name in names] for sample in samples.values()]


def _read_each(files: Sequence[Path]) -> tuple[Array, ...]:
    return tuple(map(read_file, files))


def _read_named(file: Path) -> dict[str, Array]:
    with np.load(file, allow_pickle=False) as arrays:
        return dict(arrays)
