"""What the commands print. Names come from files, so nothing in them may reach the terminal raw."""

import json
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


def printable(text: object) -> str:
    """Control characters, line breaks included, are spelt out as Python would."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in str(text))


def one_line(text: object) -> str:
    return printable(" ".join(str(text).split()))


def say(*lines: object) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def say_json(data: Any) -> None:
    print(json.dumps(_finite(data), default=str), flush=True)


def announce(stage: str) -> None:
    """Tell whoever is watching what the wait is for."""
    if sys.stderr.isatty():
        print(f"{printable(stage)}...", file=sys.stderr, flush=True)


@contextmanager
def waiting(stage: str) -> Iterator[None]:
    """A running clock, for long work that has no bar of its own."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as clock:
        clock.add_task(printable(stage))
        yield


def with_progress(items: Iterable[T], title: str, total: int | None = None) -> Iterable[T]:
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield from bar.track(items, total, description=escape(printable(title)))


def _finite(data: Any) -> Any:
    """JSON has no NaN or Inf, so they become null."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_finite, data))
    return None if isinstance(data, float) and not math.isfinite(data) else data
