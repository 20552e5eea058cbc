"""Estimates what a choice of scales costs one tensor, in rounding and in clipping."""

import numpy as np

from axfuse.compiler.calibration.statistics import Statistics
from axfuse.ir.types import Array, Quantization

_PAIRS_OF_A_SAMPLE, _PAIR_DISTANCE = 64, 2
# An error that neighbouring pixels share, as in a flat area, adds up in the layers that follow.
_SHARED_WEIGHT = 16
# The histogram spans from this share of a channel's peak up to the peak.
LEAST_SHARE, _BINS = 0.4, 16
# Unseen data is taken to be the seen data, moved by these shares of a channel's margin.
_SHIFTS = np.linspace(-0.5, 0.5, 5)


class Distribution:
    """For each channel, random pairs of nearby elements, and a histogram of the highest ones."""

    def __init__(self, seen: Statistics) -> None:
        self.peak = np.maximum(seen.high, 0)
        self.pairs: list[Array] = []
        self.counts = np.zeros((self.peak.size, _BINS), np.int64)
        self.elements = 0

    def add(self, x: Array, random: np.random.Generator) -> None:
        batch, channels, height, width = x.shape
        chosen = random.permutation(batch * height * width)[:_PAIRS_OF_A_SAMPLE]
        image, row, column = np.unravel_index(chosen, (batch, height, width))
        nearby = x[image, :, (row + _PAIR_DISTANCE) % height, (column + _PAIR_DISTANCE) % width]
        self.pairs.append(np.stack([x[image, :, row, column], nearby]))

        start = np.where(self.peak > 1e-30, LEAST_SHARE * self.peak, np.inf).astype(np.float32)
        high = np.flatnonzero(x > start[:, None, None])
        channel = high // (height * width) % channels
        share = (x.ravel()[high] / self.peak[channel] - LEAST_SHARE) / (1 - LEAST_SHARE)
        cell = channel * _BINS + (share * _BINS).clip(0, _BINS - 1).astype(np.intp)
        self.counts += np.bincount(cell, minlength=self.counts.size).reshape(-1, _BINS)
        self.elements += x.size // channels

    @property
    def variance(self) -> Array:
        return np.asarray(np.concatenate(self.pairs, axis=1).var(axis=(0, 1), dtype=np.float64))

    def errors(self, candidates: list[Quantization], margin: Array) -> Array:
        """The weighted mean square error for each candidate and channel."""
        pairs = np.concatenate(self.pairs, axis=1)
        return np.array([_rounding(pairs, x) + self._clipping(x, margin) for x in candidates])

    def _clipping(self, grid: Quantization, margin: Array) -> Array:
        levels = self.peak[:, None] * np.linspace(LEAST_SHARE, 1, _BINS + 1)[1:]
        gaps = levels - (grid.scale * (127.0 - grid.zero_point))[:, None]
        lost = np.maximum(gaps + _SHIFTS[:, None, None] * margin[:, None], 0) ** 2
        counts = self.counts.copy()
        counts[:, -1] = np.maximum(counts[:, -1], 1)  # The peak may be of a sample left out.
        return np.asarray((lost.mean(axis=0) * counts).sum(axis=1) / self.elements)


def _rounding(pairs: Array, grid: Quantization) -> Array:
    exact = pairs / grid.scale
    errors = np.maximum(np.rint(exact), np.float32(-128) - grid.zero_point) - exact
    own = np.einsum("pnc,pnc->c", errors, errors) / 2
    shared = np.maximum(np.einsum("nc,nc->c", *errors), 0)
    return np.asarray(
        (own + _SHARED_WEIGHT * shared) * grid.scale.astype(float) ** 2 / len(exact[0])
    )
