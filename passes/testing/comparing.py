"""Finds the first difference between two results."""

import dataclasses
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np

from axfuse.ir.types import Array, TensorType


def difference(expected: Any, actual: Any, atol: float = 0, where: str = "result") -> str | None:
    """Where and how two results differ, or `None`. NaN equals NaN, and `atol` bounds numbers."""
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        return _between_arrays(expected, actual, atol, where)
    if type(expected) is not type(actual):
        return f"{where} has type {type(actual).__name__}, not {type(expected).__name__}"
    if isinstance(expected, float | complex | np.number):
        return _between_arrays(np.asarray(expected), np.asarray(actual), atol, where)
    wanted, given = _parts(expected), _parts(actual)
    if wanted is None or given is None:
        return None if expected == actual else f"{where} is {actual!r}, not {expected!r}"
    if len(wanted) != len(given):
        return f"{where} has {len(given)} items, not {len(wanted)}"
    if missing := [key for key in wanted if key not in given]:
        return f"{where}{missing[0]} is missing"
    found = (difference(wanted[key], given[key], atol, where + key) for key in wanted)
    return next(filter(None, found), None)


def _parts(x: Any) -> dict[str, Any] | None:
    """What a container or result object holds, by the text that reaches each part."""
    if isinstance(x, type | Enum) or callable(x):
        return None
    if dataclasses.is_dataclass(x):
        return {f".{field.name}": getattr(x, field.name) for field in dataclasses.fields(x)}
    if isinstance(x, Mapping):
        return {f"[{key!r}]": value for key, value in x.items()}
    if isinstance(x, tuple) and hasattr(x, "_fields"):
        return {f".{key}": value for key, value in zip(x._fields, x, strict=True)}
    if isinstance(x, tuple | list):
        return {f"[{index}]": value for index, value in enumerate(x)}
    if hasattr(x, "__array__") and not isinstance(x, np.generic):
        return {"": np.asarray(x)}
    if getattr(x, "__dict__", None):
        return {f".{key}": value for key, value in vars(x).items()}
    return None


def _between_arrays(expected: Array, actual: Array, atol: float, where: str) -> str | None:
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return f"{where} is {TensorType.of(actual)}, not {TensorType.of(expected)}"
    # The next operator would read the pixels differently.
    wanted, given = (getattr(x, "color", "") for x in (expected, actual))
    if wanted and given and wanted != given:
        return f"{where} is {given}, not {wanted}"
    if expected.dtype.kind not in "uifc":
        return difference(expected.tolist(), actual.tolist(), atol, where)
    same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    if atol:
        with np.errstate(all="ignore"):
            same |= abs(expected * np.float64(1) - actual) <= atol
    if same.all():
        return None
    index = np.unravel_index(np.argmin(same), same.shape)
    place = f"[{', '.join(map(str, index))}]" if index else ""
    share = f" ({np.sum(~same)} of {same.size} elements differ)" if index else ""
    return f"{where}{place} is {actual[index]!s}, not {expected[index]!s}{share}"
