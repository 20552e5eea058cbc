"""Compares a model's results with the float model's, one group of like channels at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from axfuse.ir.dialects.tensor.movement import Concat
from axfuse.ir.graph import Graph, Value
from axfuse.ir.types import Array

COLLAPSED_DB, EXACT_DB = 4.0, 200.0
# Scores near 0 may be wrong many times over without harm, as on a photo with nothing in it.
_HARMLESS_SCORE_ERROR, _UNSEEN_SCORE_ERROR = 0.1, 1e-3
# A group that hardly varies is measured against this share of its size.
_LEAST_VARIATION = 0.05
# Neighbouring channels whose peaks differ by this factor hold different things.
_UNLIKE = 16
# A channel with fewer elements than this says too little about what it holds.
_FEW_ELEMENTS = 32


@dataclass(frozen=True)
class ChannelGroup:
    """Channels `start` up to `stop` along `axis` of an output, and how well they survived."""

    output: str
    axis: int
    start: int
    stop: int
    snr_db: float
    """The float values' variance over the error's mean square."""
    largest_error: float
    collapsed: bool

    @property
    def label(self) -> str:
        return f"output {self.output!r}, channels {self.start}:{self.stop} of axis {self.axis}"


@dataclass(frozen=True, eq=False)
class Reference:
    """One output of the float model, with the samples stacked along a new first axis."""

    name: str
    expected: Array
    axis: int
    edges: Sequence[int]

    @classmethod
    def of(cls, name: str, value: Value, graph: Graph, results: Sequence[Array]) -> "Reference":
        expected = _stacked(results)
        axis = _channel_axis(expected.shape[1:])
        edges = {0, expected.shape[axis + 1], *_kinds(_by_channel(expected, axis))}
        source = graph.producers.get(value)
        if source and isinstance(source.operator, Concat) and source.operator.axis == axis:
            edges.update(np.cumsum([x.type.dims[axis] for x in source.inputs]).tolist())
        return cls(name, expected, axis, sorted(edges))

    def direction(self, random: np.random.Generator) -> Array:
        """A random tensor whose product with an error has the power of the groups' noise ratios."""
        expected, shape = _by_channel(self.expected, self.axis), self.expected.shape[1:]
        weights = np.empty(len(expected))
        for a, b in pairwise(self.edges):
            weights[a:b] = (
                _signal(expected[a:b]) * expected[a:b].size / len(self.expected)
            ) ** -0.5
        weights = weights.reshape(-1, *[1] * (len(shape) - 1 - self.axis))
        return np.asarray(random.standard_normal(shape) * weights, np.float32)

    def overall_db(self, results: Sequence[Array]) -> float:
        """The signal to noise of the whole output, about its mean."""
        expected = self.expected.reshape(1, -1)
        snr_db, largest, _ = _measure(expected, _stacked(results).reshape(1, -1))
        return EXACT_DB if _are_scores(expected) and largest < _UNSEEN_SCORE_ERROR else snr_db

    def doubt_db(self, results: Sequence[Array]) -> float:
        """How much lower `overall_db` may be on other samples: two standard errors."""
        with np.errstate(all="ignore"):
            errors = (_stacked(results) - self.expected).reshape(len(results), -1)
            noise = np.square(errors, dtype=np.float64).mean(axis=1)
            spread = 2 * noise.std() / noise.mean() / len(noise) ** 0.5
        return float(10 * np.log10(1 + np.nan_to_num(spread)))

    def compare(self, results: Sequence[Array]) -> list[ChannelGroup]:
        expected = _by_channel(self.expected, self.axis)
        actual = _by_channel(_stacked(results), self.axis)
        return [
            ChannelGroup(self.name, self.axis, a, b, *_measure(expected[a:b], actual[a:b]))
            for a, b in pairwise(self.edges)
        ]


def _measure(expected: Array, actual: Array) -> tuple[float, float, bool]:
    finite = np.isfinite(expected)
    wanted = expected[finite].astype(np.float64)
    error = np.nan_to_num(np.abs(actual[finite] - wanted), nan=1e30).clip(max=1e30)
    if not error.any():
        return EXACT_DB, 0.0, False
    ratio = _signal(expected) / np.mean(error**2)
    snr_db = float(np.clip(10 * np.log10(ratio), -EXACT_DB, EXACT_DB))
    harmless = _are_scores(wanted) and error.max() < _HARMLESS_SCORE_ERROR
    return snr_db, float(error.max()), bool(snr_db < COLLAPSED_DB and not harmless)


def _signal(expected: Array) -> float:
    finite = np.where(np.isfinite(expected), expected, 0).astype(np.float64)
    return max(_variance(finite), _LEAST_VARIATION**2 * float(np.mean(finite**2)), 1e-60)


def _variance(channels: Array) -> float:
    """About each channel's own mean where that is known, so that offsets don't count as signal."""
    if channels.shape[1] >= _FEW_ELEMENTS:
        return float(channels.var(axis=1).mean())
    return float(channels.var() if channels.size >= _FEW_ELEMENTS else np.mean(channels**2))


def _kinds(channels: Array) -> list[int]:
    """Where scores begin or end, or the channels' size jumps."""
    if channels.shape[1] < _FEW_ELEMENTS:
        return []
    scores = _are_scores(channels, axis=1)
    peaks = np.where(scores, 1, np.abs(channels).max(axis=1).astype(np.float64))
    jumps = np.maximum(peaks[1:], peaks[:-1]) > _UNLIKE * np.minimum(peaks[1:], peaks[:-1])
    return [int(i) + 1 for i in np.flatnonzero(jumps | (scores[1:] != scores[:-1]))]


def _are_scores(x: Array, axis: int | None = None) -> Array:
    # onnxruntime's sigmoid strays just outside 0..1.
    return np.asarray((x.min(axis=axis) > -1e-6) & (x.max(axis=axis) < 1 + 1e-6))


def _channel_axis(shape: tuple[int, ...]) -> int:
    """A table's shorter side holds its fields. Other tensors are taken to have channels first."""
    if len(shape) in (2, 3) and min(shape[-2:]) > 1 and shape[-1] < shape[-2]:
        return len(shape) - 1
    return 2 if len(shape) == 3 and shape[1] == 1 else min(1, len(shape) - 1)


def _stacked(results: Sequence[Array]) -> Array:
    return np.stack([np.atleast_1d(x) for x in results])


def _by_channel(stacked: Array, axis: int) -> Array:
    return np.moveaxis(stacked, axis + 1, 0).reshape(stacked.shape[axis + 1], -1)
