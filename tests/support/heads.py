"""Each family's head as its exporter writes it, and its decoding as plain loops over anchors."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from axfuse.passes.testing.yolo import backbone
from axfuse.runtime import op
from support.onnx_models import Net

WIDTH, HEIGHT, CLASSES = 96, 64, 3
STRIDES = (8, 16, 32)
YOLOV5_ANCHORS = [
    [(10, 13), (16, 30), (33, 23)],
    [(30, 61), (62, 45), (59, 119)],
    [(116, 90), (156, 198), (373, 326)],
]
PRIORS = np.random.default_rng(0).uniform(0.1, 0.9, (2 * (24 + 6), 4)).astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def box(x, y, width, height):
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def cells(stride):
    return [(x, y) for y in range(HEIGHT // stride) for x in range(WIDTH // stride)]


def rows(net, features, stride, width, per_cell=1):
    x = net.Transpose(features(stride, width * per_cell), perm=[0, 2, 3, 1])
    return net.Reshape(x, [1, -1, width])


def joined(net, features, width, per_cell=1, strides=STRIDES):
    return net.Concat(*(rows(net, features, s, width, per_cell) for s in strides), axis=1)


def write_detr(net, features):
    return [rows(net, features, 16, CLASSES + 1), net.Sigmoid(rows(net, features, 16, 4))]


def read_detr(logits, boxes):
    for own, (x, y, w, h) in zip(logits[0], boxes[0], strict=True):
        yield box(x * WIDTH, y * HEIGHT, w * WIDTH, h * HEIGHT), softmax(own)[:-1], []


def write_rt_detr(net, features):
    return [net.Sigmoid(rows(net, features, 16, 4 + CLASSES))]


def read_rt_detr(table):
    for x, y, w, h, *scores in table[0]:
        yield box(x * WIDTH, y * HEIGHT, w * WIDTH, h * HEIGHT), scores, []


def write_ssd(net, features):
    return [joined(net, features, n, 2, (16, 32)) for n in (4, CLASSES + 1)]


def from_prior(offsets, x, y, w, h):
    dx, dy, dw, dh = offsets
    return box(x + dx * 0.1 * w, y + dy * 0.1 * h, w * math.exp(dw * 0.2), h * math.exp(dh * 0.2))


def read_ssd(boxes, logits):
    for offsets, own, prior in zip(boxes[0], logits[0], PRIORS, strict=True):
        yield from_prior(offsets, *prior * (WIDTH, HEIGHT, WIDTH, HEIGHT)), softmax(own)[1:], []


def write_ssd_finished(net, features):
    low = net.Mul(net.Sigmoid(joined(net, features, 2)), 0.6)
    high = net.Add(low, net.Mul(net.Sigmoid(joined(net, features, 2)), 0.4))
    return [net.Softmax(joined(net, features, CLASSES + 2), axis=2), net.Concat(low, high, axis=2)]


def read_ssd_finished(scores, boxes):
    for own, corners in zip(scores[0], boxes[0], strict=True):
        yield list(corners * (WIDTH, HEIGHT, WIDTH, HEIGHT)), own[1:], []


def write_retinaface(net, features):
    boxes, logits, points = (joined(net, features, n, 2) for n in (4, 2, 10))
    return [boxes, net.Softmax(logits, axis=2), points]


def read_retinaface(boxes, scores, points):
    priors = [
        ((x + 0.5) * stride, (y + 0.5) * stride, side, side)
        for stride, sides in zip(STRIDES, [(16, 32), (64, 128), (256, 512)], strict=True)
        for x, y in cells(stride)
        for side in sides
    ]
    for offsets, own, marks, prior in zip(boxes[0], scores[0], points[0], priors, strict=True):
        yield from_prior(offsets, *prior), own[1:], marks.reshape(5, 2) * 0.1 * prior[2] + prior[:2]


def write_scrfd(net, features):
    def flat(width):
        return [net.Reshape(rows(net, features, s, width, 2), [-1, width]) for s in STRIDES]

    return [*map(net.Sigmoid, flat(1)), *map(net.Abs, flat(4)), *flat(10)]


def read_scrfd(*outputs):
    for level, stride in enumerate(STRIDES):
        centres = np.repeat(cells(stride), 2, axis=0) * stride
        for (x, y), score, sides, marks in zip(centres, *outputs[level::3], strict=True):
            left, top, right, bottom = sides * stride
            corners = [x - left, y - top, x + right, y + bottom]
            yield corners, score, marks.reshape(5, 2) * stride + (x, y)


def write_yunet(net, features):
    levels = [rows(net, features, s, n) for n in (1, 1, 4, 10) for s in STRIDES]
    return [*map(net.Sigmoid, levels[:6]), *levels[6:]]


def read_yunet(*outputs):
    for level, s in enumerate(STRIDES):
        parts = (x[0] for x in outputs[level::3])
        for (x, y), face, thing, (dx, dy, w, h), marks in zip(cells(s), *parts, strict=True):
            corners = box((x + dx) * s, (y + dy) * s, math.exp(w) * s, math.exp(h) * s)
            yield corners, np.sqrt(face * thing), (marks.reshape(5, 2) + np.array([x, y])) * s


def from_distributions(logits, x, y, stride):
    left, top, right, bottom = (softmax(side) @ range(8) * stride for side in logits.reshape(4, 8))
    return [x - left, y - top, x + right, y + bottom]


def write_nanodet(net, features):
    pairs = [(rows(net, features, s, CLASSES), rows(net, features, s, 32)) for s in STRIDES]
    return [x for scores, sides in pairs for x in (net.Sigmoid(scores), sides)]


def read_nanodet(*outputs):
    for s, scores, boxes in zip(STRIDES, outputs[::2], outputs[1::2], strict=True):
        for (x, y), own, logits in zip(cells(s), scores[0], boxes[0], strict=True):
            yield from_distributions(logits, (x + 0.5) * s, (y + 0.5) * s, s), own, []


def write_nanodet_plus(net, features):
    scores, sides = (joined(net, features, n, strides=(4, *STRIDES)) for n in (CLASSES, 32))
    return [net.Concat(net.Sigmoid(scores), sides, axis=2)]


def read_nanodet_plus(table):
    points = [(x * s, y * s, s) for s in (4, *STRIDES) for x, y in cells(s)]
    for row, point in zip(table[0], points, strict=True):
        yield from_distributions(row[CLASSES:], *point), row[:CLASSES], []


def write_yolov5_raw(net, features):
    return [features(s, 3 * (5 + CLASSES)) for s in STRIDES]


def write_yolov5_permuted(net, features):
    shapes = [[1, 3, 5 + CLASSES, HEIGHT // s, WIDTH // s] for s in STRIDES]
    levels = map(net.Reshape, write_yolov5_raw(net, features), shapes)
    return [net.Transpose(x, perm=[0, 1, 3, 4, 2]) for x in levels][::-1]


def read_yolov5_raw(*maps):
    for s, anchors, level in zip(STRIDES, YOLOV5_ANCHORS, maps, strict=True):
        for (x, y), (a, size) in itertools.product(cells(s), enumerate(anchors)):
            dx, dy, w, h, thing, *scores = sigmoid(level[0, :, y, x].reshape(3, -1)[a])
            centre = (dx * 2 - 0.5 + x) * s, (dy * 2 - 0.5 + y) * s
            sides = (w * 2) ** 2 * size[0], (h * 2) ** 2 * size[1]
            yield box(*centre, *sides), thing * np.array(scores), []


def read_yolov5_permuted(*levels):
    maps = [x.transpose(0, 1, 4, 2, 3).reshape(1, -1, *x.shape[2:4]) for x in levels[::-1]]
    return read_yolov5_raw(*maps)


def write_fastestdet(net, features):
    scores = net.Softmax(net.Transpose(features(16, CLASSES), perm=[0, 2, 3, 1]), axis=3)
    parts = net.Sigmoid(features(16, 1)), features(16, 4), net.Transpose(scores, perm=[0, 3, 1, 2])
    return [net.Concat(*parts, axis=1)]


def read_fastestdet(level):
    for x, y in cells(16):
        thing, dx, dy, w, h, *scores = level[0, :, y, x]
        centre = (x + math.tanh(dx)) * 16, (y + math.tanh(dy)) * 16
        scores = thing**0.6 * np.array(scores) ** 0.4
        yield box(*centre, sigmoid(w) * WIDTH, sigmoid(h) * HEIGHT), scores, []


@dataclass(frozen=True)
class Form:
    name: str
    family: str
    preset: str
    settings: dict[str, Any] = field(default_factory=lambda: {"num_classes": CLASSES})

    def decoder(self, **changes):
        return op.decode_head.of(self.family, **self.settings, **changes)

    def tail(self):
        """A model whose inputs are the results of the last convolutions."""
        net = Net()
        return self._model(net, lambda s, n: net.input(1, n, HEIGHT // s, WIDTH // s))

    def whole(self, gain=1.0):
        net = Net()
        features = backbone(net, WIDTH, HEIGHT)
        return self._model(net, lambda *shape: net.Mul(features(*shape), gain))

    def expected(self, outputs, threshold):
        found = [
            [*corners, max(scores), np.argmax(scores), *(v for x in points for v in (*x, 1))]
            for corners, scores, points in globals()[f"read_{self.name}"](*outputs)
        ]
        return np.array([row for row in found if row[4] >= threshold])

    def _model(self, net, features):
        return net.model(*globals()[f"write_{self.name}"](net, features))


FORMS = [
    Form("detr", "detr", "detr"),
    Form("rt_detr", "rt_detr", "rt-detr"),
    Form("ssd", "ssd", "ssd", {"num_classes": CLASSES, "priors": PRIORS}),
    Form("ssd_finished", "ssd_finished", "ssd", {"num_classes": CLASSES + 1}),
    Form("retinaface", "retinaface", "retinaface", {}),
    Form("scrfd", "scrfd", "scrfd", {}),
    Form("yunet", "yunet", "yunet", {}),
    Form("nanodet", "nanodet", "nanodet"),
    Form("nanodet_plus", "nanodet_plus", "nanodet"),
    Form("yolov5_raw", "yolov5_raw", "yolov5"),
    Form("yolov5_permuted", "yolov5_raw", "yolov5"),
    Form("fastestdet", "fastestdet", "fastestdet"),
]
