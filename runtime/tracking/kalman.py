"""SORT's constant-velocity Kalman filter, for many boxes at once.

A box is its centre, its area and its aspect ratio. The four don't affect each other, so each has a
2x2 covariance, no matrix is inverted, and the units of the boxes make no difference.

A filter is an array of shape (boxes, 5, 4). Its rows are the value, the velocity, the value's
variance, their covariance, and the velocity's variance.
"""

import numpy as np

from axfuse.ir.types import Array

# Variances for x, y, area and ratio. The ratio has no velocity.
_NONE = (0, 0, 0, 0)
_FIRST_DOUBT = np.array([_NONE, _NONE, (10, 10, 10, 10), _NONE, (1e4, 1e4, 1e4, 0)])
_DRIFT = np.array([_NONE, _NONE, (1, 1, 1, 1), _NONE, (1e-2, 1e-2, 1e-4, 0)])
_DETECTION_NOISE = np.array([1, 1, 10, 10])

_ONE_FRAME = np.array(
    [[1, 1, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 2, 1], [0, 0, 0, 1, 1], [0, 0, 0, 0, 1]], float
)
_SMALLEST_SIDE = 1e-6


def start(boxes: Array) -> Array:
    filters = np.tile(_FIRST_DOUBT, (len(boxes), 1, 1))
    filters[:, 0] = _measured(boxes)
    return filters


def predict(filters: Array) -> Array:
    ahead = _ONE_FRAME @ filters + _DRIFT
    if (vanishes := ahead[:, 0, 2] <= 0).any():
        ahead[vanishes, 0, 2] = filters[vanishes, 0, 2]
        stop_growth(ahead, vanishes)
    return np.asarray(ahead)


def correct(filters: Array, boxes: Array) -> Array:
    value, _, variance, covariance, _ = filters.transpose(1, 0, 2)
    gains, after = filters[:, 2:4] / (variance + _DETECTION_NOISE)[:, None], filters.copy()
    after[:, :2] += gains * (_measured(boxes) - value)[:, None]
    after[:, 2:4] -= gains * variance[:, None]
    after[:, 4] -= gains[:, 1] * covariance
    return after


def corners(filters: Array) -> Array:
    x, y, area, ratio = filters[:, 0].T
    across, down = np.sqrt(area * ratio) / 2, np.sqrt(area / ratio) / 2
    return np.array([x - across, y - down, x + across, y + down]).T


def stop_growth(filters: Array, which: Array) -> None:
    filters[which, 1, 2] = 0


def move(filters: Array, linear: Array, shift: Array) -> None:
    """Take every point `p` to `p @ linear + shift`, which may turn and zoom but not stretch."""
    filters[:, :2, :2] = filters[:, :2, :2] @ linear
    filters[:, 0, :2] += shift
    filters[:, :2, 2] *= abs(np.linalg.det(linear))


def _measured(boxes: Array) -> Array:
    width, height = np.maximum(boxes[:, 2:] - boxes[:, :2], _SMALLEST_SIDE).T
    x, y = (boxes[:, :2] + boxes[:, 2:]).T / 2
    return np.array([x, y, width * height, width / height]).T
