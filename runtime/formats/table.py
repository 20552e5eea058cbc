"""Checked access to parsed TOML or JSON, which may come from anyone."""

import difflib
import reprlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from axfuse.ir.errors import FormatError

T = TypeVar("T")


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Whatever a constructor or a library objects to, the fault is the file's."""
    try:
        yield
    except (FormatError, Warning):
        raise
    except Exception as error:  # onnx's and onnxruntime's errors share no narrower base class.
        raise FormatError(f"{place}: {error}") from error


class Table:
    """`place` says where the entries stand, so that an error can name its key."""

    def __init__(self, entries: Any, place: str) -> None:
        if not isinstance(entries, dict):
            raise FormatError(f"{place} must be a table, not {reprlib.repr(entries)}")
        self.entries: dict[str, Any] = entries
        self.place = place

    def only(self, keys: Iterable[str], *, lenient: bool = False) -> None:
        """Refuse any other key. A later minor version may add some, so `lenient` only warns."""
        known = sorted(keys)
        for key in (key for key in self.entries if key not in known):
            message = f"{self.place} has the unknown key {key[:100]!r}"
            if lenient:
                warnings.warn(f"{message}, which is ignored", stacklevel=2)
            elif close := difflib.get_close_matches(key, known, 1):
                raise FormatError(f"{message}; did you mean {close[0]!r}?")
            else:
                raise FormatError(f"{message}; it takes {', '.join(known) or 'none'}")

    def raw(self, key: str) -> Any:
        if key not in self.entries:
            raise FormatError(f"{self.place} lacks the key {key!r}")
        return self.entries[key]

    def get(self, key: str, kind: type[T]) -> T:
        return self._checked(key, self.raw(key), kind)

    def many(self, key: str, kind: type[T]) -> list[T]:
        return [self._checked(key, entry, kind) for entry in self.get(key, list)]

    def table(self, key: str) -> "Table":
        return Table(self.raw(key), f"{self.place}: {key}")

    def tables(self, key: str) -> list["Table"]:
        entries = enumerate(self.get(key, list))
        return [Table(entry, f"{self.place}: {key}[{index}]") for index, entry in entries]

    def pick(self, key: str, choices: Sequence[T]) -> list[T]:
        """The choices whose numbers the key lists."""
        numbers = self.many(key, int)
        if not all(0 <= number < len(choices) for number in numbers):
            raise FormatError(f"{self.place}: {key} names a tensor that does not exist yet")
        return [choices[number] for number in numbers]

    def _checked(self, key: str, value: Any, kind: type[T]) -> T:
        if type(value) is not kind:
            raise FormatError(
                f"{self.place}: {key} needs {kind.__name__}, not {reprlib.repr(value)}"
            )
        return value
