"""Operators that choose among results, or among rows."""

from abc import abstractmethod
from collections.abc import Sequence
from numbers import Real
from typing import Annotated, Any

import numpy as np

from axfuse.ir.dialects.vision.boxes import Masks, as_rows
from axfuse.ir.dialects.vision.coordinates import BBox
from axfuse.ir.interpreter import as_result
from axfuse.ir.operator import Operator
from axfuse.ir.parameters import Flag, finite, optional, several, text, whole
from axfuse.ir.types import UNKNOWN, TensorType
from axfuse.runtime.results.objects import DetectedObject, class_number

_ROW_TYPES = (Real, list, np.ndarray)


class Selecting(Operator):
    """Takes a list of results, or rows. Masks follow their rows; other arguments pass through."""

    @abstractmethod
    def choose(self, results: Sequence[Any]) -> list[int]:
        """The positions of those to keep, in their new order."""

    def __call__(self, items: Any, *others: Any) -> Any:
        if isinstance(items, list | tuple) and not any(isinstance(x, _ROW_TYPES) for x in items):
            kept = self.choose(items)
            chosen: Any = [items[i] for i in kept]
        else:
            rows = as_rows(self, items)
            kept = self.choose(
                [DetectedObject(i, x[5], x[4], BBox(*x[:4])) for i, x in enumerate(rows)]
            )
            chosen = rows[kept]
        rest = (Masks(x[i] for i in kept) if isinstance(x, Masks) else x for x in others)
        return as_result((chosen, *rest))

    def infer(self, items: TensorType, *others: TensorType) -> tuple[TensorType, ...]:
        return (UNKNOWN, *others)


class Filter(Selecting, wire_name="filter"):
    """Keeps those of one of `class_ids` whose score is `min_score` or more."""

    class_ids: Annotated[tuple[int, ...] | None, optional(several(whole(0)))] = None
    min_score: Annotated[float | None, optional(finite)] = None

    def choose(self, results: Sequence[Any]) -> list[int]:
        return [i for i, result in enumerate(results) if self._keeps(result)]

    def _keeps(self, result: Any) -> bool:
        if self.class_ids is not None and class_number(result.class_id) not in self.class_ids:
            return False
        # Scores are float32, in which 0.7 is a little less than Python's 0.7.
        return self.min_score is None or bool(np.float32(result.score) >= self.min_score)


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
