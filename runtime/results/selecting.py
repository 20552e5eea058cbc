"""Operators that choose among results, or among rows."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Annotated, Any

import numpy as np

from axfuse.ir.dialects.vision.boxes import Masks, as_rows
from axfuse.ir.dialects.vision.coordinates import BBox
from axfuse.ir.interpreter import as_result
from axfuse.ir.operator import Operator
from axfuse.ir.parameters import Flag, finite, fraction, function, optional, several, text, whole
from axfuse.ir.types import UNKNOWN, TensorType
from axfuse.runtime.results.objects import DetectedObject, class_number

_ROW_TYPES = (Real, list, np.ndarray)
_ROUNDING = 1e-7
"""A size is the difference of two float32 shares."""


def _are_results(items: Any) -> bool:
    return isinstance(items, list | tuple) and not any(isinstance(x, _ROW_TYPES) for x in items)


class Selecting(Operator):
    """Takes a list of results, or rows. Masks follow their rows; other arguments pass through."""

    @abstractmethod
    def choose(self, results: Sequence[Any]) -> list[int]:
        """The positions of those to keep, in their new order."""

    def __call__(self, items: Any, *others: Any) -> Any:
        return as_result(self._taken(self.choose(self._results(items)), items, *others))

    def _results(self, items: Any) -> Sequence[Any]:
        if _are_results(items):
            return list(items)
        return [
            DetectedObject(i, x[5], x[4], BBox(*x[:4])) for i, x in enumerate(as_rows(self, items))
        ]

    def _taken(self, kept: list[int], items: Any, *others: Any) -> tuple[Any, ...]:
        chosen = [items[i] for i in kept] if _are_results(items) else as_rows(self, items)[kept]
        return chosen, *(Masks(x[i] for i in kept) if isinstance(x, Masks) else x for x in others)

    def infer(self, items: TensorType, *others: TensorType) -> tuple[TensorType, ...]:
        return (UNKNOWN, *others)


class Filter(Selecting, wire_name="filter"):
    """Keeps those that meet every condition given. A value equal to its minimum is kept."""

    class_ids: Annotated[tuple[int, ...] | None, optional(several(whole(0)))] = None
    min_score: Annotated[float | None, optional(finite)] = None
    min_width: Annotated[float | None, optional(fraction)] = None
    min_height: Annotated[float | None, optional(fraction)] = None
    fn: Annotated[Callable[[Any], object] | None, optional(function)] = None

    def choose(self, results: Sequence[Any]) -> list[int]:
        return [i for i, result in enumerate(results) if self._keeps(result)]

    def _keeps(self, result: Any) -> bool:
        if self.class_ids is not None and class_number(result.class_id) not in self.class_ids:
            return False
        # Scores are float32, in which 0.7 is a little less than Python's 0.7.
        if self.min_score is not None and not np.float32(result.score) >= self.min_score:
            return False
        return self._is_large(result) and (self.fn is None or bool(self.fn(result)))

    def _is_large(self, result: Any) -> bool:
        if not (self.min_width or self.min_height):
            return True
        if not hasattr(result, "bbox"):
            raise ValueError(f"{self.kind()}: a {type(result).__name__} has no width or height")
        spare = (
            result.bbox.width - (self.min_width or 0),
            result.bbox.height - (self.min_height or 0),
        )
        return bool(min(spare) >= -_ROUNDING)


class Split(Filter, wire_name="split"):
    """Two results: what `filter` would keep, and what it would drop."""

    def __call__(self, items: Any) -> tuple[Any, Any]:
        kept = self.choose(self._results(items))
        dropped = sorted(set(range(len(items))) - set(kept))
        return *self._taken(kept, items), *self._taken(dropped, items)

    def infer(self, items: TensorType) -> tuple[TensorType, ...]:
        return UNKNOWN, UNKNOWN


class SortBy(Selecting, wire_name="sort_by"):
    """Orders by a number that each result or its box has. Equal ones keep their order."""

    by: Annotated[str, text]
    descending: Flag = True
    top: Annotated[int | None, optional(whole(0))] = None

    def choose(self, results: Sequence[Any]) -> list[int]:
        keys = list(map(self._key, results))
        return sorted(range(len(keys)), key=keys.__getitem__, reverse=self.descending)[: self.top]

    def _key(self, result: Any) -> float:
        holder = result if hasattr(result, self.by) else getattr(result, "bbox", None)
        key = getattr(holder, self.by, None)
        if self.by == "class_id":
            return class_number(key)
        if not isinstance(key, Real):
            raise ValueError(
                f"sort_by: a {type(result).__name__} has no number called {self.by!r}; "
                "use one such as score, class_id, or a box's area, width or center_distance"
            )
        return float(key)
