"""Enums of class names travel by value, so that the receiver needs none of the sender's code."""

import copyreg
import sys
from enum import Enum, EnumType, IntEnum
from functools import cache
from typing import Any

from axfuse.runtime.formats.table import Table
from axfuse.runtime.results import classes

_BUILT_IN = {name: cls for name, cls in vars(classes).items() if name.endswith("Classes")}


def describe(cls: type[Enum]) -> dict[str, Any]:
    if _BUILT_IN.get(cls.__name__) is cls:
        return {"enum": cls.__name__}
    members = {name: member.value for name, member in cls.__members__.items()}
    if not all(type(value) in (int, str) for value in members.values()):
        raise ValueError(f"the values of {cls.__name__} must be whole numbers or strings")
    is_int = issubclass(cls, int)
    return {"enum": cls.__name__, "defined-in": cls.__module__, "int": is_int, "members": members}


def find(entry: Table) -> Any:
    """The sender's own class where this process has it already, and otherwise one like it."""
    name = entry.get("enum", str)
    if "members" not in entry.entries:
        entry.only(["enum"])
        if name not in _BUILT_IN:
            raise ValueError(f"no enum is called {name!r}; there are {', '.join(_BUILT_IN)}")
        return _BUILT_IN[name]
    entry.only(["enum", "defined-in", "int", "members"])
    module, members = entry.get("defined-in", str), entry.table("members").entries
    known: Any = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if _is_enum(known) and members == {k: x.value for k, x in known.__members__.items()}:
        return known
    for key, value in members.items():
        if type(value) not in (int, str) or (key.startswith("_") and key.endswith("_")):
            raise ValueError(f"{name} cannot have the member {key!r} = {value!r}")
    return portable(name, tuple(members.items()), module, entry.get("int", bool))


def _is_enum(candidate: object) -> bool:
    return isinstance(candidate, EnumType)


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
    cls._recipe = name, members, module, is_int
    return cls


def _reduce(cls: _Portable) -> Any:
    return portable, vars(cls)["_recipe"]


copyreg.pickle(_Portable, _reduce)
