"""What the readers of every label format share: text, class names, and pairing with photos."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np

from axfuse.ir.types import Array

_Key = TypeVar("_Key")


@dataclass(frozen=True, eq=False)
class Instance:
    """One labelled object. Its coordinates are in 0..1 of the photo."""

    label: int
    box: tuple[float, ...]
    is_crowd: bool = False
    """A region in which detections are neither right nor wrong."""
    polygons: Sequence[Array] = ()
    run_lengths: Mapping[str, Any] | None = None
    """A mask in COCO's encoding, in place of polygons."""
    keypoints: Array | None = None
    """Rows of `x y visible`."""
    area: float | None = None
    """The share of the photo that it covers, where the labels say."""


@dataclass
class Labels:
    source: str
    truth: dict[Path, Any]
    """For each photo that counts: its class, or its list of `Instance`."""
    notes: list[str] = field(default_factory=list)
    names: Mapping[int, str] = field(default_factory=dict)
    """What the labels call the classes, for a model that doesn't name them."""


@dataclass(frozen=True)
class Classes:
    """A model's classes. It may have no names for them, and a user's decoder no count."""

    count: int | None
    names: Mapping[int, str]

    @cached_property
    def _numbers(self) -> dict[str, list[int]]:
        numbers = defaultdict(list)
        for number, name in self.names.items():
            numbers[_plain(name)].append(number)
        return dict(numbers)

    def __contains__(self, name: str) -> bool:
        return _plain(name) in self._numbers

    def calls(self, number: int, name: str) -> bool:
        return number in self._numbers.get(_plain(name), [])

    def named(self, name: str, where: object) -> int:
        """Case doesn't matter, nor does the choice of space, hyphen or underscore."""
        numbers = self._numbers.get(_plain(name), [])
        numbers = [x for x in numbers if self.names[x] == name] or numbers
        if len(numbers) > 1:
            raise ValueError(
                f"{where}: the model's classes {numbers} are all named {name!r}; "
                "label by number instead"
            )
        if not numbers:
            known = f"one of {some(self.names.values())}" if self.names else "the class's number"
            raise ValueError(f"{where}: the model has no class named {name!r}; use {known}")
        return numbers[0]

    def numbered(self, number: int, where: object) -> int:
        if number < 0 or (self.count and number >= self.count):
            known = f"are 0 to {self.count - 1}" if self.count else "count from 0"
            raise ValueError(f"{where}: there is no class {number}; the model's {known}")
        return number


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", _folded(name)).strip()


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def some(items: Collection[Any], limit: int = 5) -> str:
    shown = ", ".join(map(str, list(items)[:limit]))
    return f"{shown} and {len(items) - limit} more" if len(items) > limit else shown


def noted(what: str, items: Collection[Any]) -> list[str]:
    return [f"{what} ({len(items)}): {some(items, 3)}"] if items else []


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, with or without a byte-order mark."""
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\ufeff", "")  # Joining files leaves marks in the middle.


def pair(
    folder: Path,
    photos: Sequence[Path],
    entries: Mapping[_Key, Sequence[str]],
    name: Callable[[Path], str],
) -> dict[Path, _Key]:
    """Each photo's entry: the one whose parts are the longest ending of the photo's path."""
    by_path = defaultdict(list)
    for key, parts in entries.items():
        by_path[tuple(map(_folded, parts))].append(key)
    claims, root = defaultdict(list), folder.resolve()
    for photo in photos:
        parts = (*(root / photo.relative_to(folder)).parent.parts, name(photo))
        endings = (tuple(map(_folded, parts[start:])) for start in range(len(parts)))
        if ending := next((x for x in endings if x in by_path), None):
            claims[ending].append(photo)
    pairs = {}
    for ending, rivals in claims.items():
        rivals = [x for x in rivals if len(x.relative_to(folder).parts) == len(ending)] or rivals
        if len(rivals) > 1 or len(by_path[ending]) > 1:
            raise ValueError(
                f"cannot tell which labels ({some(by_path[ending])}) belong to which photo "
                f"({some(rivals)}); give each photo a name of its own"
            )
        pairs[rivals[0]] = by_path[ending][0]
    return pairs


def orientation_notes(photos: Iterable[Path]) -> list[str]:
    """Labels don't say which way up they were drawn, so the reader is told what was taken."""
    turned = [photo.name for photo in photos if _is_turned(photo.read_bytes())]
    return noted("photos turned by an EXIF tag, whose boxes are read as drawn upright", turned)


def _is_turned(data: bytes) -> bool:
    if not re.search(b"Exif|eXIf|EXIF", data):
        return False
    flags = cv2.IMREAD_REDUCED_GRAYSCALE_8, cv2.IMREAD_IGNORE_ORIENTATION
    buffer = np.frombuffer(data, np.uint8)
    upright, stored = cv2.imdecode(buffer, flags[0]), cv2.imdecode(buffer, sum(flags))
    return upright is not None and stored is not None and not np.array_equal(upright, stored)
