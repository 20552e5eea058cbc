"""Checks parsed TOML or JSON against a schema. `place` says where the data stands, for errors."""

import difflib
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec.structs import astuple

from axfuse.ir.errors import FormatError

T = TypeVar("T")
Table: TypeAlias = dict[str, Any]


@contextmanager
def format_errors(place: str) -> Iterator[None]:
    """Reports any error that a file's content causes as a `FormatError`."""
    try:
        yield
    except (FormatError, Warning):
        raise
    except Exception as error:  # onnx's and onnxruntime's errors share no narrower base class.
        raise FormatError(f"{place}: {error}") from error


def convert(data: Any, schema: type[T], place: str) -> T:
    """Keys that the schema lacks are ignored."""
    with format_errors(place):
        return msgspec.convert(data, schema)


def validate(data: Any, schema: type[T], place: str, *, lenient: bool = False) -> T:
    """As `convert`, with `check_keys` at every depth."""

    def check(given: Any, converted: Any, place: str) -> None:
        if isinstance(converted, msgspec.Struct):
            fields = dict(zip(converted.__struct_encode_fields__, astuple(converted), strict=True))
            tag = converted.__struct_config__.tag_field
            check_keys(given, [*fields, tag] if tag else fields, place, lenient=lenient)
            for key in fields.keys() & given.keys():
                check(given[key], fields[key], f"{place}: {key}")
        elif isinstance(converted, list):
            for index, pair in enumerate(zip(given, converted, strict=True)):
                check(*pair, f"{place}[{index}]")

    check(data, result := convert(data, schema, place), place)
    return result


def check_keys(table: Table, known: Collection[str], place: str, *, lenient: bool = False) -> None:
    """Refuses unknown keys. A later minor version may add some, so `lenient` only warns."""
    for key in (key for key in table if key not in known):
        message = f"{place} has the unknown key {key[:100]!r}"
        if lenient:
            warnings.warn(f"{message}, which is ignored", stacklevel=2)
        elif close := difflib.get_close_matches(key, known, 1):
            raise FormatError(f"{message}; did you mean {close[0]!r}?")
        else:
            raise FormatError(f"{message}; it takes {', '.join(sorted(known))}")


def by_number(tensors: Sequence[T], numbers: Sequence[int], place: str) -> list[T]:
    if not all(0 <= number < len(tensors) for number in numbers):
        raise FormatError(f"{place} names a tensor that does not exist yet")
    return [tensors[number] for number in numbers]
