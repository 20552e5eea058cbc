"""Decides which detection continues which track."""

import numpy as np

from axfuse.ir.dialects.vision.overlap import box_iou
from axfuse.ir.types import Array

_CLASS_CHANGE = 0.1
"""A detector may change its mind about a class, so a change only counts against a close rival."""


class Association:
    """One frame's pairs, which are found in rounds. Matrices have a row for each track."""

    def __init__(self, tracks: Array, predicted: Array, detections: Array) -> None:
        self.tracks, self.predicted, self.detections = tracks, predicted, detections
        self.boxes, self.scores = detections[:, :4], detections[:, 4]
        self.iou = box_iou(predicted, self.boxes)
        self.matches = np.full(len(tracks), -1)
        """Each track's detection, or -1."""
        self.unclaimed = np.ones(len(detections), bool)
        self._changes = _CLASS_CHANGE * (tracks["class"][:, None] != detections[:, 5])

    def free(self, allowed: Array) -> Array:
        """Those of these pairs in which neither side is taken."""
        return np.asarray(allowed & (self.matches < 0)[:, None] & self.unclaimed)

    def assign(self, gain: Array, allowed: Array) -> bool:
        """Take the allowed pairs with the largest sum of gains, and say whether there were any."""
        from scipy.optimize import linear_sum_assignment  # It takes long to import.

        allowed = self.free(allowed)
        if not allowed.any():
            return False
        worth = np.maximum(gain - self._changes, 1e-6) * allowed
        tracks, detections = linear_sum_assignment(worth, maximize=True)
        real = allowed[tracks, detections]
        self.matches[tracks[real]] = detections[real]
        self.unclaimed[detections[real]] = False
        return True


def turning(earlier: Array, latest: Array, candidates: Array) -> Array:
    """How sharply a point would turn to reach a candidate: 0 is straight on, and 1 is back.

    Points are complex numbers. One that has not moved has no heading, and gives 0.5.
    """
    turn = (candidates - earlier) * (latest - earlier).conj()
    return np.where(turn == 0, 0.5, np.abs(np.arctan2(turn.imag, turn.real)) / np.pi)
