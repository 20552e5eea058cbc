"""Class names, from a model or a file, as an enum."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from axfuse.runtime.formats.axe.enums import portable


def class_type(names: Mapping[int, str]) -> Any:
    """An enum that a package can carry, or `int` for no names."""
    members: dict[str, int] = {}
    for number, name in names.items():
        # Enums keep `mro` and leading underscores to themselves.
        name = (name.strip("_") if name.startswith("_") else name) or str(number)
        while name in members or name == "mro":
            name = f"{name} ({number})"
        members[name] = number
    return portable("Classes", tuple(members.items())) if members else int


def load_classes(path: str | os.PathLike[str]) -> Any:
    """An enum, from a .txt or .names file with a name on each line, or a YAML file's `names`."""
    path = Path(path)
    readers = {".txt": _from_lines, ".names": _from_lines, ".yaml": _from_yaml, ".yml": _from_yaml}
    if path.suffix.lower() not in readers:
        raise ValueError(f"load_classes reads {', '.join(readers)} files, not {path}")
    try:
        names = readers[path.suffix.lower()](path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not in UTF-8; save it so") from None
    except ValueError as error:
        raise ValueError(f"cannot read the classes in {path}: {error}") from None
    if not names:
        raise ValueError(f"{path} names no class")
    return class_type(names)


def _from_lines(content: str) -> dict[int, str]:
    names = [line.strip() for line in content.rstrip().split("\n")]
    if "" in names[:-1]:
        raise ValueError(
            f"line {names.index('') + 1} is empty, so the numbers of the later classes are in "
            "doubt; delete it, or name its class"
        )
    return dict(enumerate(filter(None, names)))


def _from_yaml(content: str) -> dict[int, str]:
    import yaml

    try:  # This loader leaves every value as text, so that `no` and `007` stay names.
        document = yaml.load(content, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None
    names = document.get("names") if isinstance(document, dict) else None
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        number.isdecimal() and isinstance(name, str) for number, name in names.items()
    ):
        raise ValueError("`names` must be a list of names, or map class numbers to names")
    return dict(sorted((int(number), name) for number, name in names.items()))
