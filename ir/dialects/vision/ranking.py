"""From a classifier's scores to its best classes."""

from typing import Any

import numpy as np

from axfuse.ir.operator import Operator
from axfuse.ir.parameters import Count
from axfuse.ir.types import Array, TensorType


class Softmax(Operator, wire_name="softmax"):
    """Over the last axis that is longer than 1."""

    def __call__(self, logits: Array) -> Array:
        logits = np.asarray(logits, np.float32)
        axis = max((axis for axis, size in enumerate(logits.shape) if size > 1), default=-1)
        weights = np.exp(logits - logits.max(axis, keepdims=True))
        return np.asarray(weights / weights.sum(axis, keepdims=True))

    def infer(self, logits: TensorType) -> tuple[TensorType, ...]:
        return (logits.with_dtype(np.float32),)


class TopK(Operator, wire_name="top_k"):
    """The `k` best of one image's scores, and their classes. Equal scores keep their order.

    From a list of results, it takes those with the best `score`.
    """

    k: Count

    def __call__(self, scores: Any) -> Any:
        if isinstance(scores, list) and all(hasattr(result, "score") for result in scores):
            return sorted(scores, key=lambda result: -result.score)[: self.k]
        scores = as_scores(self, scores)
        candidates = np.arange(len(scores))
        if self.k < len(scores):
            candidates = candidates[scores >= np.partition(scores, -self.k)[-self.k]]
        best = candidates[np.argsort(-scores[candidates].astype(np.float64), kind="stable")]
        return scores[best[: self.k]], best[: self.k]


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
