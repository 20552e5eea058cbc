"""Lays pipeline.toml out for people: a block for each step, and a line for each parameter."""

from collections.abc import Iterator, Mapping
from typing import Any

import tomli_w

_WIDTH = 100


def to_toml(manifest: Mapping[str, Any]) -> str:
    return "\n".join(_block(manifest, ())) + "\n"


def _block(table: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[str]:
    """Nested steps are indented. The library spells every key and every plain value."""
    indent = "  " * max(path.count("steps") - 1, 0)
    below = {}
    for key, value in table.items():
        line = f"{indent}{_key(key)} = {_inline(value)}"
        is_steps = key == "steps" and value and isinstance(value, list) and _all_steps(value)
        if is_steps or (isinstance(value, dict) and (not path or len(line) > _WIDTH)):
            below[key] = value
        else:
            yield line
    for key, value in below.items():
        inner = (*path, key)
        header, margin = ".".join(map(_key, inner)), "  " * max(inner.count("steps") - 1, 0)
        for part in value if isinstance(value, list) else [value]:
            yield f"\n{margin}[[{header}]]" if isinstance(value, list) else f"\n{margin}[{header}]"
            yield from _block(part, inner)


def _all_steps(entries: list[Any]) -> bool:
    return all(isinstance(entry, dict) for entry in entries)


def _inline(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, dict):
        pairs = ", ".join(f"{_key(key)} = {_inline(entry)}" for key, entry in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    return tomli_w.dumps({"x": value}).removeprefix("x = ").removesuffix("\n")


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")
