"""Operators' parameters as TOML values, and back with the same types.

Numbers, strings, booleans and sequences are written plainly. Anything else is a table whose first
key says what it is.
"""

import base64
from collections.abc import Callable, Mapping
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from axfuse.runtime.formats.axe import enums
from axfuse.runtime.formats.table import Table

_TYPES = {cls.__name__: cls for cls in (bool, int, float, str)}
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
    return _encode_name(value)


def _encode_numbers(value: np.ndarray[Any, Any] | np.generic) -> dict[str, Any]:
    if isinstance(value, np.generic):
        return {"scalar": value.item(), "dtype": value.dtype.name}
    little = value.astype(value.dtype.newbyteorder("<"))
    small = value.size <= _READABLE_SIZE
    data = value.ravel().tolist() if small else base64.b64encode(little.tobytes()).decode()
    return {"array": data, "dtype": value.dtype.name, "shape": list(value.shape)}


def _encode_name(value: Any) -> dict[str, Any]:
    match value:
        case None:
            return {"none": True}
        case range():
            return {"range": [value.start, value.stop, value.step]}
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
    if isinstance(value, list):
        return sequence(decode(entry, sequence, place) for entry in value)
    if isinstance(value, bool | int | float | str):
        return value
    table = Table(value, place)

    def entries(key: str) -> list[Any]:
        return [decode(entry, sequence, place) for entry in table.get(key, list)]

    readers: Mapping[tuple[str, ...], Callable[[], Any]] = {
        ("list",): lambda: entries("list"),
        ("tuple",): lambda: tuple(entries("tuple")),
        ("set",): lambda: set(entries("set")),
        ("frozenset",): lambda: frozenset(entries("frozenset")),
        ("pairs",): lambda: dict(entries("pairs")),
        ("dict",): lambda: {
            key: decode(entry, sequence, place) for key, entry in table.get("dict", dict).items()
        },
        ("none",): lambda: None,
        ("range",): lambda: range(*table.many("range", int)),
        ("bytes",): lambda: base64.b64decode(table.get("bytes", str), validate=True),
        ("path",): lambda: Path(table.get("path", str)),
        ("type",): lambda: _TYPES.get(table.get("type", str)) or _dtype(table, "type").type,
        ("member", "of"): lambda: _member(table),
        ("array", "dtype", "shape"): lambda: _array(table),
        ("scalar", "dtype"): lambda: _dtype(table).type(_numbers(table, [table.raw("scalar")])[0]),
        ("dtype",): lambda: _dtype(table),
    }
    if "enum" in value:
        return enums.find(table)
    for keys, read in readers.items():
        if keys[0] in value:
            table.only(keys)
            return read()
    table.only(["enum", *(keys[0] for keys in readers)])
    raise ValueError("an empty table stands for no value")


def _member(table: Table) -> Any:
    members, name = enums.find(table.table("of")).__members__, table.get("member", str)
    if name not in members:
        raise ValueError(f"the enum has no member {name!r}")
    return members[name]


def _dtype(table: Table, key: str = "dtype") -> np.dtype[Any]:
    name = table.get(key, str)
    if name not in np.sctypeDict or (dtype := np.dtype(name)).kind not in "biuf":
        raise ValueError(f"{name!r} is not a NumPy type of number")
    return dtype


def _numbers(table: Table, data: list[Any]) -> np.ndarray[Any, Any]:
    dtype = _dtype(table)
    allowed = {"b": (bool,), "f": (int, float)}.get(dtype.kind, (int,))
    if not all(type(number) in allowed for number in data):
        raise ValueError(f"its entries are not all {dtype}")
    return np.array(data, dtype)


def _array(table: Table) -> np.ndarray[Any, Any]:
    if isinstance(data := table.raw("array"), str):
        dtype = _dtype(table)
        stored = np.frombuffer(base64.b64decode(data, validate=True), dtype.newbyteorder("<"))
        return stored.astype(dtype).reshape(table.many("shape", int))
    return _numbers(table, table.get("array", list)).reshape(table.many("shape", int))
