"""Enums of class names are stored by value, so that loading needs none of the author's code."""

import copyreg
import sys
from enum import Enum, EnumType, IntEnum
from functools import cache
from typing import Any

import msgspec

from axfuse.runtime.formats.validation import Table, validate
from axfuse.runtime.results import classes

_BUILT_IN = {name: cls for name, cls in vars(classes).items() if name.endswith("Classes")}


class _Stored(msgspec.Struct):
    """A built-in enum has only its name."""

    enum: str
    members: dict[str, int | str] | None = None
    module: str = msgspec.field(default="", name="defined-in")
    is_int: bool = msgspec.field(default=True, name="int")


def describe(cls: type[Enum]) -> dict[str, Any]:
    if _BUILT_IN.get(cls.__name__) is cls:
        return {"enum": cls.__name__}
    members = {name: member.value for name, member in cls.__members__.items()}
    if not all(type(value) in (int, str) for value in members.values()):
        raise ValueError(f"the values of {cls.__name__} must be whole numbers or strings")
    is_int = issubclass(cls, int)
    return {"enum": cls.__name__, "defined-in": cls.__module__, "int": is_int, "members": members}


def find(entry: Table, place: str) -> Any:
    """The original class if this process has imported it, and otherwise an equivalent one."""
    name, members, module, is_int = msgspec.structs.astuple(validate(entry, _Stored, place))
    if members is None:
        if name not in _BUILT_IN:
            raise ValueError(f"no enum is called {name!r}; there are {', '.join(_BUILT_IN)}")
        return _BUILT_IN[name]
    known: Any = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    is_enum = isinstance(known, EnumType)
    if is_enum and members == {key: x.value for key, x in known.__members__.items()}:
        return known
    if reserved := [key for key in members if key.startswith("_") and key.endswith("_")]:
        raise ValueError(f"{name} cannot have the member {reserved[0]!r}")
    return portable(name, tuple(members.items()), module, is_int)


class _Portable(EnumType):
    """No module holds these classes, so they pickle as the call that makes them."""


@cache
def portable(
    name: str, members: tuple[tuple[str, Any], ...], module: str = __name__, is_int: bool = True
) -> Any:
    bases = (IntEnum if is_int else Enum,)
    body = _Portable.__prepare__(name, bases)
    body["__module__"] = module
    for key, value in members:
        body[key] = value
    cls: Any = _Portable(name, bases, body)
    cls._arguments = name, members, module, is_int
    return cls


copyreg.pickle(_Portable, lambda cls: (portable, vars(cls)["_arguments"]))
