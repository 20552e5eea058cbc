"""The compiler's settings."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from axfuse.compiler.calibration.reservoir import EFFORTS
from axfuse.ir.errors import CompileError
from axfuse.ir.operator import Operator
from axfuse.ir.parameters import (
    Convert,
    finite,
    flag,
    fraction,
    nonzero,
    one_of,
    optional,
    text,
    whole,
)
from axfuse.ir.types import Array
from axfuse.passes.manager import Pass
from axfuse.passes.rule import Rule
from axfuse.runtime.backends.registry import backend_names, get_backend, is_backend

_PACKAGING = ("model_name", "model_metadata", "output_axm_format", "output_dir")
_PRECISIONS = ("int8", "int16")
# float32 itself is no better.
_HIGHEST_DB = 140
_ALLOTMENT = ("aipu_cores_used", "resources_used")


@dataclass(frozen=True, kw_only=True)
class CompilerConfig:
    """Every field is checked and copied here. docs/compiling.md describes them."""

    model_name: str = ""
    target: str = "emulator"
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    sample_inputs: Sequence[str | os.PathLike[str] | Array] = ()
    keep_on_host: Sequence[str] = ()
    input_values: Mapping[str, Any] = field(default_factory=dict)
    effort: str = "default"
    precision: str = "auto"
    precision_overrides: Mapping[str, str] = field(default_factory=dict)
    min_snr_db: float | None = None
    onnx_passes: Sequence[Callable[[Any], Any]] = ()
    outputs: Sequence[str] = ()
    passes: Sequence[Pass] = ()
    dump_ir: str | os.PathLike[str] | None = None
    model_metadata: Mapping[str, str] = field(default_factory=dict)
    output_axm_format: bool = True
    output_dir: str | os.PathLike[str] = "."
    aipu_cores_used: int = 1
    resources_used: float = 1.0

    def __post_init__(self) -> None:
        self._check("target", _backend)
        checks: dict[str, Convert] = {
            "model_name": _such_that(_is_file_name, "a name with no folder in it"),
            "input_shapes": _mapping(
                "names to shapes of positive sizes", _list("positive sizes", whole(1))
            ),
            "sample_inputs": _list(".npy paths or arrays", _such_that(_is_sample)),
            "keep_on_host": _list("node names or globs", text),
            "input_values": _mapping("input names to numbers or arrays", _numbers),
            "effort": one_of(*EFFORTS),
            "precision": one_of("auto", *_PRECISIONS),
            "precision_overrides": _mapping(
                'node names or globs to "int8" or "int16"', one_of(*_PRECISIONS)
            ),
            "min_snr_db": optional(_decibels),
            "onnx_passes": _list(
                "functions on a graphsurgeon Graph (@fusion rules go in passes)",
                _such_that(lambda x: _is_pass(x) and not isinstance(x, Rule)),
            ),
            "outputs": _distinct(_list("tensor names", text)),
            "passes": _list("rules or Graph functions", _such_that(_is_pass)),
            "dump_ir": _such_that(lambda x: isinstance(x, str | os.PathLike | None), "a folder"),
            "model_metadata": _mapping("text to text", text),
            "output_axm_format": flag,
            "output_dir": _such_that(lambda x: isinstance(x, str | os.PathLike), "a folder"),
            "aipu_cores_used": whole(1, get_backend(self.target).target.cores),
            "resources_used": lambda share: nonzero(fraction(share)),
        }
        for key, convert in checks.items():
            self._check(key, convert)
        is_narrow = "int16" not in get_backend(self.target).target.precisions
        if is_narrow and (setting := self.widening_setting):
            raise CompileError(
                f"{setting} needs 16 bits, and the target {self.target!r} has only int8; "
                "name sensitive nodes in keep_on_host instead"
            )

    @property
    def widening_setting(self) -> str | None:
        """The setting, if any, by which the user asks for more than int8."""
        asks = {
            "precision": self.precision == "int16",
            "precision_overrides": "int16" in self.precision_overrides.values(),
            "min_snr_db": self.min_snr_db is not None,
        }
        return next(filter(asks.get, asks), None)

    def _check(self, key: str, convert: Convert) -> None:
        value = getattr(self, key)
        try:
            object.__setattr__(self, key, convert(value))
        except ValueError as error:
            raise CompileError(f"{key} {error}, not {value!r}") from None


def checked(config: CompilerConfig | None) -> CompilerConfig:
    if not isinstance(config, CompilerConfig | None):
        raise CompileError(f"config must be a CompilerConfig, not {config!r}")
    return config or CompilerConfig()


def amended(quantized_with: CompilerConfig, config: CompilerConfig) -> CompilerConfig:
    """The first settings with those that `config` chooses, unless they come too late."""
    default, chosen = CompilerConfig(), {}
    for key in (declared.name for declared in fields(config)):
        value = getattr(config, key)
        if any(_same(value, getattr(other, key)) for other in (default, quantized_with)):
            continue
        if key not in _PACKAGING + _ALLOTMENT:
            raise CompileError(
                f"{key} cannot change once the model is quantized; give it to quantize"
            )
        chosen[key] = value
    return replace(quantized_with, **chosen)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Mapping):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(np.array_equal(a, b))


def _backend(name: Any) -> Any:
    # Listing the names would search every installed package, so a known one skips that.
    return name if is_backend(name) else one_of(*backend_names())(name)


def _such_that(is_valid: Callable[[Any], bool], wanted: str = "") -> Convert:
    def convert(value: Any) -> Any:
        if not is_valid(value):
            raise ValueError(f"must be {wanted}")
        return value

    return convert


def _decibels(value: Any) -> float:
    with suppress(ValueError):
        if 0 < finite(value) <= _HIGHEST_DB:
            return float(value)
    raise ValueError(f"must be a number of decibels above 0, up to {_HIGHEST_DB}")


def _numbers(value: Any) -> Array:
    if (array := np.array(value)).dtype.kind not in "biuf":
        raise ValueError
    return array


def _is_pass(x: object) -> bool:
    return callable(x) and not isinstance(x, Operator | type)


def _distinct(convert: Convert) -> Convert:
    is_distinct = _such_that(lambda xs: len(set(xs)) == len(xs), "a list with no name twice")
    return lambda value: is_distinct(convert(value))


def _is_sample(x: object) -> bool:
    """A path, or an array of NumPy's or PyTorch's."""
    return isinstance(x, str | os.PathLike) or hasattr(x, "__array__")


def _is_file_name(x: object) -> bool:
    return isinstance(x, str) and not set(x) & set("/\\\0")


def _list(entries: str, convert: Convert) -> Convert:
    def convert_all(value: Any) -> tuple[Any, ...]:
        with suppress(ValueError):
            if isinstance(value, list | tuple):
                return tuple(map(convert, value))
        raise ValueError(f"must be a list of {entries}")

    return convert_all


def _mapping(entries: str, convert: Convert) -> Convert:
    def convert_all(value: Any) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(value, Mapping):
                return {text(key): convert(entry) for key, entry in value.items()}
        raise ValueError(f"must be a mapping from {entries}")

    return convert_all
