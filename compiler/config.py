"""The compiler's settings."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from axfuse.compiler.selection import EFFORTS
from axfuse.ir.errors import CompileError
from axfuse.ir.types import Array
from axfuse.passes.manager import Pass
from axfuse.runtime.backends.registry import backend_names, get_backend, is_backend

_PACKAGING = ("model_name", "model_metadata", "output_axm_format")
_ALLOTMENT = ("aipu_cores_used", "resources_used")


@dataclass(frozen=True, kw_only=True)
class CompilerConfig:
    """Every field is checked here. docs/compiling.md describes them."""

    model_name: str = ""
    target: str = "emulator"
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    sample_inputs: Sequence[str | os.PathLike[str] | Array] = ()
    keep_on_host: Sequence[str] = ()
    effort: str = "default"
    passes: Sequence[Pass] = ()
    model_metadata: Mapping[str, str] = field(default_factory=dict)
    output_axm_format: bool = True
    aipu_cores_used: int = 1
    resources_used: float = 1.0

    def __post_init__(self) -> None:
        for key, (is_valid, wanted) in self._rules().items():
            if not is_valid(getattr(self, key)):
                raise CompileError(f"{key} must be {wanted}, not {getattr(self, key)!r}")

    def _rules(self) -> dict[str, tuple[Any, str]]:
        known = is_backend(self.target)
        cores = get_backend(self.target).target.cores if known else 0
        return {
            "model_name": (_is_file_name, "a name with no folder in it"),
            "target": (is_backend, "" if known else " or ".join(map(repr, backend_names()))),
            "input_shapes": (
                lambda x: _is_mapping(x, lambda shape: _is_list(shape, _is_size)),
                "a mapping from input names to shapes of positive sizes",
            ),
            "sample_inputs": (
                lambda x: _is_list(x, lambda s: isinstance(s, str | os.PathLike) or _is_array(s)),
                "a list of .npy paths or arrays",
            ),
            "keep_on_host": (lambda x: _is_list(x, _is_text), "a list of node names or globs"),
            "effort": (lambda x: _is_text(x) and x in EFFORTS, " or ".join(map(repr, EFFORTS))),
            "passes": (lambda x: _is_list(x, callable), "a list of rules or Graph functions"),
            "model_metadata": (lambda x: _is_mapping(x, _is_text), "a mapping from text to text"),
            "output_axm_format": (lambda x: isinstance(x, bool), "True or False"),
            "aipu_cores_used": (
                lambda x: _is_size(x) and x <= cores,
                f"a whole number from 1 to {cores}",
            ),
            "resources_used": (
                lambda x: isinstance(x, Real) and 0 < float(x) <= 1,
                "a share above 0 and up to 1",
            ),
        }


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


def _is_text(x: object) -> bool:
    return isinstance(x, str)


def _is_array(x: object) -> bool:
    """NumPy's or PyTorch's."""
    return hasattr(x, "__array__")


def _is_size(x: object) -> bool:
    return isinstance(x, Integral) and not isinstance(x, bool) and int(x) > 0


def _is_file_name(x: object) -> bool:
    return isinstance(x, str) and not set(x) & set("/\\\0")


def _is_list(x: object, is_item: Any) -> bool:
    return isinstance(x, list | tuple) and all(map(is_item, x))


def _is_mapping(x: object, is_value: Any) -> bool:
    return isinstance(x, Mapping) and all(map(_is_text, x)) and all(map(is_value, x.values()))
