"""From a head's four numbers for each anchor to `x0 y0 x1 y1`, in the model's pixels."""

from collections.abc import Callable, Mapping

import numpy as np

from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.dialects.vision.heads.anchors import Anchors
from axfuse.ir.types import Array


def sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-logits)))


def softmax(logits: Array) -> Array:
    """Along the last axis. A row gives the same bits whichever rows are beside it."""
    weights = np.exp(np.ascontiguousarray(logits) - logits.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def expectation(logits: Array, bins: int) -> Array:
    """The mean of each distribution over 0, 1, ... `bins` - 1, in rows that hold several."""
    shares = softmax(logits.reshape(len(logits), logits.shape[1] // bins, bins))
    return np.asarray((shares * np.arange(bins, dtype=np.float32)).sum(axis=-1))


def corners(centres: Array, sizes: Array) -> Array:
    halves = sizes / 2
    return np.concatenate([centres - halves, centres + halves], axis=1)


def _offsets(values: Array, anchors: Anchors, _: Extent) -> Array:
    with np.errstate(over="ignore"):
        sizes = np.exp(values[:, 2:]) * anchors.sizes
    return corners(anchors.centres + values[:, :2] * anchors.sizes, sizes)


def _distances(values: Array, anchors: Anchors, _: Extent) -> Array:
    before, after = values[:, :2] * anchors.strides, values[:, 2:] * anchors.strides
    return np.concatenate([anchors.centres - before, anchors.centres + after], axis=1)


def _yolov5_squashed(values: Array, anchors: Anchors, _: Extent) -> Array:
    centres = anchors.centres + (values[:, :2] * 2 - 0.5) * anchors.strides
    return corners(centres, np.square(values[:, 2:] * 2) * anchors.sizes)


def _fastestdet(values: Array, anchors: Anchors, size: Extent) -> Array:
    centres = anchors.centres + np.tanh(values[:, :2]) * anchors.strides
    return corners(centres, sigmoid(values[:, 2:]) * np.array(size, np.float32))


FINISHED: Mapping[str, Callable[[Array], Array]] = {
    "corners": lambda values: values,
    "centre": lambda values: corners(values[:, :2], values[:, 2:]),
}
ANCHORED: Mapping[str, Callable[[Array, Anchors, Extent], Array]] = {
    "offsets": _offsets,
    "distances": _distances,
    "yolov5": lambda values, anchors, size: _yolov5_squashed(sigmoid(values), anchors, size),
    "yolov5_squashed": _yolov5_squashed,
    "fastestdet": _fastestdet,
}
