"""Takes whatever a pipeline returned apart, into pieces that can be scored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from enum import Enum
from typing import Any

import numpy as np

from axfuse.ir.dialects.pipeline.routing import PerItem
from axfuse.ir.dialects.vision.coordinates import BBox, Placement
from axfuse.ir.types import Array
from axfuse.runtime.results.objects import Classification

WHOLE = Placement()
_SAME_CROP = 0.5


@dataclass(frozen=True)
class Piece:
    """A list of objects, a list of classes, or a plain value such as an array."""

    value: Any
    stage: str = ""
    """The names that lead to it in the results, joined by dots."""
    placement: Placement = WHOLE
    """Where the part of the photo lies that it is about: in a cascade, a crop."""
    score: float = 1
    """That of the object which was cropped."""

    @property
    def holds_objects(self) -> bool:
        return isinstance(self.value, list) and all(map(_is_object, self.value))

    @property
    def holds_classes(self) -> bool:
        is_list = isinstance(self.value, list) and bool(self.value)
        return is_list and all(isinstance(x, Classification) for x in self.value)

    @property
    def region(self) -> BBox:
        return BBox.around(self.placement(*corner) for corner in BBox(0, 0, 1, 1).corners)

    def in_pixels(self, points: Any, extent: tuple[int, int]) -> Array:
        """From `x y` in 0..1 of the region to the pixels of a photo of this size."""
        matrix = np.reshape(self.placement, (2, 3))
        return np.asarray((np.reshape(points, (-1, 2)) @ matrix[:, :2].T + matrix[:, 2]) * extent)

    def part(self, name: object, value: Any) -> "Piece":
        return replace(self, value=value, stage=f"{self.stage}.{name}" if self.stage else str(name))


def split(whole: Piece) -> Iterator[Piece]:
    value = whole.value
    names = getattr(value, "_fields", None)
    match value:
        case [first, *_] if whole.holds_objects:
            yield replace(whole, placement=_placement(first, whole))
        case _ if whole.holds_objects or whole.holds_classes:
            yield whole
        case _ if _is_object(value) or isinstance(value, Classification):
            yield from split(replace(whole, value=[value]))
        case (items, PerItem() as made):
            outer, inner = names or (0, 1)
            yield from split(whole.part(outer, items))
            for item, results in zip(items, made, strict=True):
                yield from split(_within(item, whole.part(inner, results)))
        case PerItem():
            for results in value:
                yield from split(replace(whole, value=results))
        case [only] if not names:
            yield from split(replace(whole, value=only))
        case Mapping():
            for name, part in value.items():
                yield from split(whole.part(name, part))
        case list() if all(map(np.isscalar, value)):
            yield replace(whole, value=np.array(value))
        case list() | tuple():
            yield from split(
                replace(whole, value=dict(zip(names or range(len(value)), value, strict=True)))
            )
        case Enum():
            yield replace(whole, value=value.value)
        case _ if is_dataclass(value):
            names = [x.name for x in fields(value) if x.name[0] != "_"]
            yield from split(replace(whole, value={x: getattr(value, x) for x in names}))
        case _:
            yield whole


def paired(floats: Sequence[Piece], found: Sequence[Piece]) -> Iterator[tuple[Piece, Piece]]:
    """Two runs' pieces about the same region. A crop that only one of them made has no pair."""
    rest = list(found)
    for piece in floats:
        overlaps = [_overlap(piece.region, x.region) for x in rest]
        if max(overlaps, default=0) >= _SAME_CROP:
            yield piece, rest.pop(int(np.argmax(overlaps)))


def _is_object(value: Any) -> bool:
    return all(hasattr(value, name) for name in ("bbox", "class_id", "score"))


def _within(item: Any, piece: Piece) -> Piece:
    if not _is_object(item):
        return piece
    placement = _placement(item, piece).of(BBox(*item.bbox).corners)
    return replace(piece, placement=placement, score=float(item.score))


def _placement(found: Any, piece: Piece) -> Placement:
    """Our results know their crop, with its margin or its warp. Else it is their parent's box."""
    own = getattr(found.bbox, "placement", WHOLE)
    return piece.placement if own == WHOLE else own


def _overlap(a: BBox, b: BBox) -> float:
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return float(shared and shared / (a.area + b.area - shared))
