"""What an exporter wrote into a model. It is parsed as data, and never run."""

import ast
import warnings
from collections.abc import Mapping
from typing import Any


def literal(metadata: Mapping[str, str], key: str) -> Any:
    """Ultralytics writes Python literals. Anything else gives None."""
    try:
        return ast.literal_eval(metadata.get(key, "None"))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def class_names(metadata: Mapping[str, str]) -> dict[int, str]:
    """By class number, or empty."""
    names = literal(metadata, "names")
    if isinstance(names, dict):
        by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(number)) for number in range(len(names))]
    if isinstance(names, list | tuple) and None not in names:
        return dict(enumerate(map(str, names)))
    if "names" in metadata:
        warnings.warn(
            "the model's class names are not a list, nor numbered from 0; using numbers",
            stacklevel=2,
        )
    return {}
