"""How much each of some boxes overlaps each of some others."""

import numpy as np

from axfuse.ir.types import Array

_TINY = 1e-7


def box_iou(first: Array, second: Array) -> Array:
    """Intersection over union of `x0 y0 x1 y1` rows. Empty boxes overlap nothing."""
    (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = first.T[:4, :, None], second.T[:4]
    shared = np.maximum(np.minimum(ax1, bx1) - np.maximum(ax0, bx0), 0)
    shared *= np.maximum(np.minimum(ay1, by1) - np.maximum(ay0, by0), 0)
    return _share(shared, (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - shared)


def _share(part: Array, whole: Array) -> Array:
    return np.asarray(np.divide(part, whole, out=np.zeros_like(part), where=part > 0))
