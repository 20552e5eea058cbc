"""How far plain values are from the float model's. Only sums are kept, never the values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from axfuse.ir.types import Array
from axfuse.runtime.evaluation.metrics import Score

_EXACT = 1e20
"""The ratio of signal to noise that stands for no noise at all: 200 dB."""
_LEAST_MAP_SIDE = 8
"""Whole numbers in a narrower table are more likely points or indices than a picture."""
_MOST_CLASSES = 64
"""Bytes that take more values than this in one sample are brightness or scores, not classes."""


@dataclass
class Difference:
    """Of one value, on one sample."""

    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    is_real: bool = False
    signal: float = 0
    energy: float = 0
    noise: float = 0
    """The sums of squares of the float values, of the model's, and of their differences."""
    largest: float = 0
    equal: int = 0
    count: int = 0
    shared: Counter[int] = field(default_factory=Counter)
    either: Counter[int] = field(default_factory=Counter)
    """For a class map: each class's pixels in both maps, and in at least one."""

    @property
    def is_comparable(self) -> bool:
        return self.shapes[0] == self.shapes[1]


def difference(expected: Any, actual: Any, is_class_map: bool = False) -> Difference:
    """Values of different shapes have nothing in common."""
    expected, actual = np.asarray(expected), np.asarray(actual)
    is_float = expected.dtype.kind == "f"
    found = Difference((expected.shape, actual.shape), count=max(expected.size, actual.size))
    if is_float or (expected.dtype in (np.int8, np.uint8) and not is_class_map):
        _add_sums(found, expected.astype(np.float64), actual.astype(np.float64))
        found.is_real = is_float or len(np.unique(expected)) > _MOST_CLASSES
    if found.is_comparable and not found.is_real:
        same = expected == actual
        found.equal = int(np.sum(same))
        sides = expected.squeeze().shape
        is_picture = len(sides) == 2 and min(sides) >= _LEAST_MAP_SIDE
        if expected.dtype.kind in "biu" and (is_class_map or is_picture):
            found.shared = _counted(expected[same])
            found.either = _counted(expected) + _counted(actual) - found.shared
    return found


def figures(differences: Sequence[Difference]) -> dict[str, float]:
    """Over all samples. Every kind of value has an `agreement` in per cent."""
    if any(x.is_real for x in differences):
        return _real_figures(differences)
    count = sum(x.count for x in differences)
    equal = 100 * sum(x.equal for x in differences) / count if count else 100.0
    if overlap := mean_iou(differences):
        return {"agreement": overlap.total, "mean_iou": overlap.total, "equal": equal}
    return {"agreement": equal, "equal": equal}


def mean_iou(differences: Sequence[Difference]) -> Score | None:
    """Over the classes that either model gives, or None if these are no class maps."""
    shared = sum((x.shared for x in differences), Counter[int]())
    either = sum((x.either for x in differences), Counter[int]())
    by_class = {label: 100 * shared[label] / count for label, count in either.items()}
    return Score(float(np.mean(list(by_class.values()))), by_class) if by_class else None


def _add_sums(found: Difference, expected: Array, actual: Array) -> None:
    # Infinities and NaN count as zero where both models give them, and else as all wrong.
    found.signal, found.energy = (float(np.sum(x[np.isfinite(x)] ** 2)) for x in (expected, actual))
    found.noise, found.largest = found.signal + found.energy, np.inf
    if found.is_comparable:
        wrong = (expected != actual) & ~(np.isnan(expected) & np.isnan(actual))
        errors = np.abs(expected[wrong] - actual[wrong])
        if np.isfinite(errors).all():
            found.noise, found.largest = float(np.sum(errors**2)), float(errors.max(initial=0))


def _real_figures(differences: Sequence[Difference]) -> dict[str, float]:
    sums = np.array([(x.signal, x.energy, x.noise) for x in differences])
    signal, energy, noise = sums.sum(axis=0).tolist()
    ratio = np.clip(signal / noise if noise else _EXACT, 1 / _EXACT, _EXACT)
    return {
        # The cosine, less what a wrong scale costs, which the cosine alone would not see.
        "agreement": 100 * max(1 - noise / (signal + energy), 0) if noise else 100.0,
        "snr_db": float(10 * np.log10(ratio)),
        "cosine": _cosine(signal, energy, noise),
        "lowest_cosine": min(_cosine(*row) for row in sums.tolist()),
        "largest_error": max(x.largest for x in differences),
    }


def _cosine(signal: float, energy: float, noise: float) -> float:
    if not signal * energy:
        return float(not noise)
    return float(np.clip((signal + energy - noise) / (2 * np.sqrt(signal * energy)), -1, 1))


def _counted(labels: Array) -> Counter[int]:
    values, counts = np.unique(labels, return_counts=True)
    return Counter(dict(zip(map(int, values), counts.tolist(), strict=True)))
