"""Operators' parameters as TOML values, and back with the same types.

Numbers, strings, booleans and sequences are written plainly. Anything else is a table whose first
key says what it is.
"""

import base64
import reprlib
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import msgspec
import numpy as np

from axfuse.runtime.formats.axe import enums
from axfuse.runtime.formats.validation import check_keys

_TYPES = {cls.__name__: cls for cls in (bool, int, float, str)}
_CONTAINERS = {cls.__name__: cls for cls in (list, tuple, set, frozenset)} | {"pairs": dict}
_TAGS = (
    *_CONTAINERS,
    *("dict", "none", "range", "slice", "bytes", "path", "type"),
    *("member", "array", "scalar", "dtype", "enum"),
)
_FURTHER_KEYS = {"member": ["of"], "array": ["dtype", "shape"], "scalar": ["dtype"]}
_READABLE_SIZE = 256
"""Larger arrays are stored as their bytes."""


def encode(value: Any, sequence: type) -> Any:
    """`sequence` is the type, list or tuple, that a plain TOML array stands for."""
    kind = type(value)
    if kind in (bool, int, float, str):
        return value
    if kind in (list, tuple):
        entries = [encode(entry, sequence) for entry in value]
        return entries if kind is sequence else {kind.__name__: entries}
    if kind is dict and all(type(key) is str for key in value):
        return {"dict": {key: encode(entry, sequence) for key, entry in value.items()}}
    if kind is dict:
        return {"pairs": [[encode(x, sequence) for x in pair] for pair in value.items()]}
    if kind in (set, frozenset):
        return {kind.__name__: sorted((encode(entry, sequence) for entry in value), key=repr)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return _encode_numbers(value)
    return _encode_other(value)


def _encode_numbers(value: np.ndarray[Any, Any] | np.generic) -> dict[str, Any]:
    if isinstance(value, np.generic):
        return {"scalar": value.item(), "dtype": value.dtype.name}
    little = value.astype(value.dtype.newbyteorder("<"))
    small = value.size <= _READABLE_SIZE
    data = value.ravel().tolist() if small else base64.b64encode(little.tobytes()).decode()
    return {"array": data, "dtype": value.dtype.name, "shape": list(value.shape)}


def _encode_other(value: Any) -> dict[str, Any]:
    match value:
        case None:
            return {"none": True}
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case slice():
            return {"slice": encode((value.start, value.stop, value.step), tuple)}
        case bytes():
            return {"bytes": base64.b64encode(value).decode()}
        case PurePath():
            return {"path": value.as_posix()}
        case np.dtype() if value.kind in "biuf":
            return {"dtype": value.name}
        case Enum():
            return {"member": value.name, "of": enums.describe(type(value))}
        case type() if issubclass(value, Enum):
            return enums.describe(value)
        case type() if value in _TYPES.values() or issubclass(value, np.integer | np.floating):
            return {"type": value.__name__}
    raise ValueError(
        f"a {type(value).__name__} cannot be stored; use numbers, strings, enums, NumPy arrays, "
        "and lists, tuples or dicts of those"
    )


def decode(value: Any, sequence: type, place: str) -> Any:
    match value:
        case bool() | int() | float() | str():
            return value
        case list():
            return sequence(decode(entry, sequence, place) for entry in value)
        case {"enum": _}:
            return enums.find(value, place)
        case dict():
            tag = next((tag for tag in _TAGS if tag in value), "")
            check_keys(value, [tag, *_FURTHER_KEYS.get(tag, ())] if tag else _TAGS, place)
            if tag in _CONTAINERS and isinstance(value[tag], list):
                return _CONTAINERS[tag](decode(entry, sequence, place) for entry in value[tag])
    match value:
        case {"dict": dict(entries)}:
            return {key: decode(entry, sequence, place) for key, entry in entries.items()}
        case {"none": _}:
            return None
        case {"range": list(bounds)}:
            return range(*bounds)
        case {"slice": list(bounds)}:
            return slice(*decode(bounds, tuple, place))
        case {"bytes": str(text)}:
            return base64.b64decode(text, validate=True)
        case {"path": str(path)}:
            return Path(path)
        case {"type": str(name)}:
            return _TYPES.get(name) or _dtype(name).type
        case {"member": str(name), "of": dict(enum)}:
            if name not in (members := enums.find(enum, place).__members__):
                raise ValueError(f"the enum has no member {name!r}")
            return members[name]
        case {"array": data, "dtype": str(name), "shape": list(shape)}:
            return _numbers(data, _dtype(name)).reshape(shape)
        case {"scalar": number, "dtype": str(name)}:
            return _numbers([number], _dtype(name))[0]
        case {"dtype": str(name)} if len(value) == 1:
            return _dtype(name)
    raise ValueError(f"{reprlib.repr(value)} stands for no value")


def _dtype(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict or (dtype := np.dtype(name)).kind not in "biuf":
        raise ValueError(f"{name!r} is not a NumPy type of number")
    return dtype


def _numbers(data: Any, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    if isinstance(data, str):
        content = base64.b64decode(data, validate=True)
        return np.frombuffer(content, dtype.newbyteorder("<")).astype(dtype)
    schema = {"b": list[bool], "f": list[float]}.get(dtype.kind, list[int])
    return np.array(msgspec.convert(data, schema), dtype)
