"""Pipelines and comparisons that several tests share."""

import numpy as np

from axfuse.runtime import op


def prepare(size):
    return op.seq(op.color_convert("RGB", "BGR"), op.letterbox(size, size), op.to_tensor())


def detector(model, size=160, classes=3, **decoding):
    """Gives rows in the model's pixels."""
    decode = op.decode_detections("yolov8", classes, name="decode", **decoding)
    return op.seq(prepare(size), model, decode, op.nms(name="nms"))


def noise(height, width, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def kinds(pipeline):
    return [operator.kind() for operator in pipeline.operators]


def assert_same_rows(a, b):
    """The promise of fusion: equal order and classes, scores within 1e-6, boxes within 1e-3."""
    assert a.shape == b.shape
    np.testing.assert_array_equal(a[:, 5], b[:, 5])
    np.testing.assert_allclose(a[:, 4], b[:, 4], rtol=0, atol=1e-6)
    np.testing.assert_allclose(a, b, rtol=0, atol=1e-3)
