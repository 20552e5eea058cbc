"""From a classifier's scores to its best classes."""

from dataclasses import field
from typing import Annotated, Any, TypeAlias

import numpy as np

from axfuse.ir.operator import Operator
from axfuse.ir.parameters import LATER, Count, Flag, optional, whole
from axfuse.ir.types import Array, TensorType

Axis: TypeAlias = Annotated[int | None, optional(whole(-8, 7))]


class Softmax(Operator, wire_name="softmax"):
    """Over `axis`, which by default is the last one that is longer than 1."""

    axis: Axis = None

    def __call__(self, logits: Array) -> Array:
        logits = np.asarray(logits, np.float32)
        long = (axis for axis, size in enumerate(logits.shape) if size > 1)
        axis = max(long, default=-1) if self.axis is None else self.axis
        weights = np.exp(logits - logits.max(axis, keepdims=True))
        return np.asarray(weights / weights.sum(axis, keepdims=True))

    def infer(self, logits: TensorType) -> tuple[TensorType, ...]:
        return (logits.with_dtype(np.float32),)


class TopK(Operator, wire_name="top_k"):
    """The `k` best of one image's scores, and their classes. Equal scores keep their order.

    From a list of results, it takes those with the best `score`. With `dim`, a tensor that has
    several long axes is ranked along that one, and keeps the others.
    """

    k: Count
    dim: Axis = None
    largest: Annotated[Flag, LATER] = True
    sorted: Annotated[Flag, LATER] = True
    """False allows any order, and the result is sorted all the same."""

    def __call__(self, scores: Any) -> Any:
        sign = -1 if self.largest else 1
        if isinstance(scores, list) and all(hasattr(result, "score") for result in scores):
            return sorted(scores, key=lambda result: sign * result.score)[: self.k]
        if self.dim is not None and np.size(scores, self.dim) < np.size(scores):
            keys = sign * as_scores(self, np.ravel(scores)).astype(np.float64)
            order = keys.reshape(np.shape(scores)).argsort(self.dim, kind="stable")
            best = order.take(range(min(self.k, order.shape[self.dim])), self.dim)
            return np.take_along_axis(np.asarray(scores), best, self.dim), best
        scores = as_scores(self, scores)
        keys, candidates = sign * scores.astype(np.float64), np.arange(len(scores))
        if self.k < len(scores):
            candidates = candidates[keys <= np.partition(keys, self.k - 1)[self.k - 1]]
        best = candidates[np.argsort(keys[candidates], kind="stable")[: self.k]]
        return scores[best], best


class Top1(TopK, wire_name="top1"):
    """`top_k(1)`."""

    k: Count = field(default=1, init=False)
    dim: Axis = field(default=None, init=False)
    sorted: Flag = field(default=True, init=False)


def as_scores(step: Operator, scores: Any) -> Array:
    scores = np.asarray(scores)
    if scores.squeeze().ndim > 1 or scores.dtype.kind not in "uif":
        raise ValueError(
            f"{step.kind()} takes one image's class scores, not {TensorType.of(scores)}; "
            "use for_each on a batch"
        )
    if np.isnan(scores).any():
        raise ValueError("the model's scores hold NaN; check its input")
    return np.ravel(scores)
