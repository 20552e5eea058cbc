"""Decoders that take the best class at every position: of a picture, or of a line of text."""

import warnings
from itertools import groupby
from typing import Annotated, Any

import numpy as np

from axfuse.ir.operator import Operator
from axfuse.ir.parameters import Count, Flag, text, whole
from axfuse.ir.types import Array, TensorType


class DecodeSemanticSegmentation(Operator, wire_name="decode_semantic_segmentation"):
    """Each pixel's class, from scores of shape (N, C, H, W) or (C, H, W).

    Integers with one channel are a finished map, which only loses that axis.
    """

    num_classes: Count

    def __call__(self, scores: Array) -> Array:
        scores = np.asarray(scores)
        channels = scores.shape[-3] if scores.ndim in (3, 4) else None
        if scores.dtype.kind in "ui" and (channels == 1 or scores.ndim == 2):
            return scores.squeeze(-3) if channels else scores
        if channels != self.num_classes:
            raise ValueError(
                f"decode_semantic_segmentation takes (N, {self.num_classes}, H, W) scores or a map "
                f"of integers, not {TensorType.of(scores)}; correct num_classes"
            )
        if channels == 1:
            warnings.warn(
                "with one class, every pixel is class 0; compare the scores with a threshold",
                stacklevel=1,
            )
        return _best(scores, -3).astype(np.min_scalar_type(self.num_classes - 1))


def _symbols(value: Any) -> tuple[str, ...]:
    if not isinstance(value, str | list | tuple) or not value:
        raise ValueError("must be a string of symbols, or a list of them")
    return tuple(map(text, value))


class DecodeLprNet(Operator, wire_name="decode_lprnet"):
    """Greedy CTC: a string for each sample of (N, classes, steps) or (N, steps, classes) scores.

    A model with one class more than `charset` has its blank inserted at `blank_index`, as "-".
    """

    charset: Annotated[tuple[str, ...], _symbols]
    blank_index: Annotated[int, whole(-1)] = -1
    collapse_repeats: Flag = True
    remove_blank: Flag = True

    def __call__(self, scores: Array) -> list[str]:
        scores, count = np.array(scores, ndmin=3), len(self.charset)
        fitting = [x for n in (count, count + 1) for x in (1, 2) if scores.shape[x] == n]
        if scores.ndim != 3 or not fitting or self.blank_index >= scores.shape[fitting[0]]:
            raise ValueError(
                f"decode_lprnet has {count} symbols and its blank at {self.blank_index}, but the "
                f"model gives {TensorType.of(scores)}; correct charset or blank_index"
            )
        symbols, blank = list(self.charset), self.blank_index % scores.shape[fitting[0]]
        if count < scores.shape[fitting[0]]:
            symbols.insert(blank, "-")
        if self.remove_blank:
            symbols[blank] = ""
        paths = _best(scores, fitting[0]).tolist()
        if self.collapse_repeats:
            paths = [[number for number, _ in groupby(path)] for path in paths]
        return ["".join(symbols[number] for number in path) for path in paths]


def _best(scores: Array, axis: int) -> Array:
    if np.isnan(scores.max(initial=0)):
        raise ValueError("the model's scores hold NaN; check its input")
    return np.asarray(scores.argmax(axis))
