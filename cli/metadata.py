"""A model's class names as an enum."""

from collections.abc import Mapping
from typing import Any

from axfuse.cli.terminal import printable
from axfuse.runtime.formats.axe.enums import portable


def class_type(names: Mapping[int, str]) -> Any:
    """An enum that a package can carry, or `int` for no names."""
    members: dict[str, int] = {}
    for number, name in names.items():
        # Enums keep `mro` and leading underscores to themselves.
        name = printable(name.strip("_") if name.startswith("_") else name) or str(number)
        while name in members or name == "mro":
            name = f"{name} ({number})"
        members[name] = number
    return portable("Classes", tuple(members.items())) if members else int
