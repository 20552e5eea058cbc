"""Field types that check and normalize what users give. See `Operator`."""

import math
from collections.abc import Callable, Iterable
from enum import Enum
from itertools import islice
from numbers import Integral, Real
from typing import Annotated, Any, TypeAlias

import numpy as np

Convert: TypeAlias = Callable[[Any], Any]

LATER = "left out of a package while it has its default, so that earlier releases can read that"
"""Annotates a field that its operator gained after its release."""

_MOST_ENTRIES = 4096


def whole(lowest: int, highest: float = math.inf) -> Convert:
    def convert(value: Any) -> int:
        value = value.value if isinstance(value, Enum) else value
        is_whole = isinstance(value, Integral) and not isinstance(value, bool)
        if is_whole and lowest <= value <= highest:
            return int(value)
        bounds = f"of {lowest} or more" if highest == math.inf else f"from {lowest} to {highest}"
        raise ValueError(f"must be a whole number {bounds}")

    return convert


def finite(value: Any) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not math.isfinite(value):
        raise ValueError("must be a finite number")
    return float(value)


def at_least(lowest: float) -> Convert:
    def convert(value: Any) -> float:
        if finite(value) < lowest:
            raise ValueError(f"must be a number of {lowest} or more")
        return float(value)

    return convert


def nonzero(value: Any) -> float:
    if finite(value) == 0:
        raise ValueError("must be a number other than zero")
    return float(value)


def fraction(value: Any) -> float:
    if not 0 <= finite(value) <= 1:
        raise ValueError("must be a number from 0 to 1")
    return float(value)


def flag(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError("must be True or False")
    return bool(value)


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("must be a string")
    return value


def function(value: Any) -> Any:
    if not callable(value):
        raise ValueError("must be callable")
    return value


def one_of(*choices: str) -> Convert:
    """Any letter case is accepted."""
    spellings = {choice.lower(): choice for choice in choices}

    def convert(value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in spellings:
            raise ValueError(f"must be one of {', '.join(choices)}")
        return spellings[value.lower()]

    return convert


def several(convert_one: Convert, *counts: int) -> Convert:
    """A tuple, with one of `counts` entries if any are given. A lone value is a tuple of one."""

    def convert(value: Any) -> tuple[Any, ...]:
        value = np.asarray(value) if hasattr(value, "__array__") else value
        many = isinstance(value, Iterable) and not isinstance(value, str)
        entries = np.ravel(value) if isinstance(value, np.ndarray) else value if many else [value]
        converted = tuple(map(convert_one, islice(entries, _MOST_ENTRIES + 1)))
        if counts and len(converted) not in counts:
            raise ValueError(f"must have {' or '.join(map(str, counts))} entries")
        if len(converted) > _MOST_ENTRIES:
            raise ValueError(f"must have at most {_MOST_ENTRIES} entries")
        return converted

    return convert


def instance_of(cls: type) -> Convert:
    def convert(value: Any) -> Any:
        if not isinstance(value, cls):
            raise ValueError(f"must be a {cls.__name__}")
        return value

    return convert


def checked(name: str, value: Any, convert: Convert) -> Any:
    """Convert an argument that is no operator's field, with its name and value in any error."""
    try:
        return convert(value)
    except ValueError as error:
        raise ValueError(f"{name} {error}, not {value!r}") from None


def optional(convert: Convert) -> Convert:
    return lambda value: None if value is None else convert(value)


Count: TypeAlias = Annotated[int, whole(1)]
Fraction: TypeAlias = Annotated[float, fraction]
Flag: TypeAlias = Annotated[bool, flag]
