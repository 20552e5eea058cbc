"""The tails of YOLO detectors as ONNX, in the forms that their exporters have written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
from onnx import ModelProto

from axfuse.ir.types import Array
from axfuse.passes.testing.network import Network
from axfuse.runtime import op

Features: TypeAlias = Callable[[int, int], str]
"""Gives a new map with this stride and this many channels."""

STRIDES = (8, 16, 32)
ALGOS = ("yolov8", "yolox_raw", "yolox", "yolov5")
TASKS = ("detect", "pose", "segment", "obb")
EXPECTATIONS = ("conv", "conv after softmax", "conv between transposes", "matmul", "sum")
_KEYPOINTS, _MASKS, _ANCHORS_PER_CELL = 3, 4, 3


@dataclass(frozen=True)
class Yolo:
    """The fields from `task` on vary YOLOv8's tail, which is also YOLO11's."""

    algo: str = "yolov8"
    width: int = 64
    height: int = 32
    classes: int = 3
    split: bool = True
    """Whether tensors are cut by Split or by Slice."""
    transposed: bool = False
    """Whether a last Transpose swaps anchors and columns."""
    task: str = "detect"
    per_level: bool = True
    """Whether boxes and scores are joined at each level, or each across the levels first."""
    expectation: str = "conv"
    """How a distribution over `bins` becomes a distance."""
    bins: int = 16
    turns_centres: bool = True
    """Whether an oriented box's distances run along its own axes, or along the image's."""

    def tail(self) -> ModelProto:
        """A model whose inputs are the results of the last convolutions."""
        net = Network()

        def features(stride: int, channels: int) -> str:
            return net.input(1, channels, self.height // stride, self.width // stride)

        return net.model(*self.write(net, features))

    def whole(self) -> ModelProto:
        """A model from an RGB image, with a few random convolutions for a backbone."""
        net = Network()
        return net.model(*self.write(net, backbone(net, self.width, self.height)))

    def write(self, net: Network, features: Features) -> list[str]:
        writer = _Writer(self, net, features)
        rows = {"yolov8": writer.v8, "yolov5": writer.v5}.get(self.algo, writer.x)()
        rows = net.Transpose(rows, perm=[0, 2, 1]) if self.transposed else rows
        return [rows, features(4, _MASKS)] if self.task == "segment" else [rows]

    def decoder(self, **settings: Any) -> op.Operator:
        if self.task == "pose":
            return op.decode_pose(self.algo, _KEYPOINTS, **settings)
        if self.task == "obb":
            return op.decode_obb(self.classes, **settings)
        if self.task == "segment":
            return op.decode_segmentation(self.algo, self.classes, _MASKS, **settings)
        size = (self.width, self.height)
        return op.decode_detections(self.algo, self.classes, input_size=size, **settings)


def backbone(net: Network, width: int, height: int) -> Features:
    maps, x, reads = {}, net.input(1, 3, height, width), 3
    for stride in (2, 4, *STRIDES):
        maps[stride] = x = net.Relu(net.conv(x, reads, 8, 3, strides=[2, 2]))
        reads = 8
    return lambda stride, channels: net.conv(maps[stride], 8, channels)


class _Writer:
    def __init__(self, form: Yolo, net: Network, features: Features) -> None:
        self.form, self.net, self.features = form, net, features
        self.grid = np.concatenate([self._cells(stride).reshape(-1, 2) for stride in STRIDES])
        counts = [self._cells(stride).size // 2 for stride in STRIDES]
        self.strides = np.repeat(np.array(STRIDES, np.float32), counts)

    def v8(self) -> Any:
        form, net = self.form, self.net
        sizes = [4 * form.bins, 1 if form.task == "pose" else form.classes]
        if form.per_level:
            levels = [net.Concat(*(self.features(s, n) for n in sizes), axis=1) for s in STRIDES]
            boxes, scores = self._cut(self._flat(levels, sum(sizes)), sizes, axis=1)
        else:
            boxes, scores = map(self._branch, sizes)
        before, after = self._cut(self._distances(boxes), [2, 2], axis=1)
        centres = self.grid.T[None] + 0.5
        if form.task == "obb" and form.turns_centres:
            return self._oriented(centres, before, after, scores)
        low, high = net.Sub(centres, before), net.Add(centres, after)
        boxes = net.Concat(net.Div(net.Add(low, high), 2.0), net.Sub(high, low), axis=1)
        columns = [net.Mul(boxes, self.strides[None]), net.Sigmoid(scores)]
        rows = net.Concat(*columns, axis=1)
        if form.task == "detect":
            return rows
        extras = {"pose": self._keypoints, "obb": self._angle, "segment": self._coefficients}
        return net.Concat(rows, extras[form.task](), axis=1)

    def x(self) -> Any:
        net, classes = self.net, self.form.classes

        def level(stride: int) -> Any:
            scores = (net.Sigmoid(self.features(stride, n)) for n in (1, classes))
            return net.Concat(self.features(stride, 4), *scores, axis=1)

        rows = net.Transpose(self._flat(list(map(level, STRIDES)), 5 + classes), perm=[0, 2, 1])
        if self.form.algo == "yolox_raw":
            return rows
        centres, sizes, scores = self._cut(rows, [2, 2, 1 + classes], axis=2)
        strides = self.strides[None, :, None]
        centres = net.Mul(net.Add(centres, self.grid[None]), strides)
        return net.Concat(centres, net.Mul(net.Exp(sizes), strides), scores, axis=2)

    def v5(self) -> Any:
        net, columns = self.net, 5 + self.form.classes

        def level(stride: int) -> Any:
            cells = self._cells(stride)
            x = self.features(stride, _ANCHORS_PER_CELL * columns)
            x = net.Reshape(x, [1, _ANCHORS_PER_CELL, columns, *cells.shape[:2]])
            x = net.Sigmoid(net.Transpose(x, perm=[0, 1, 3, 4, 2]))
            centres, sizes, scores = self._cut(x, [2, 2, columns - 4], axis=4)
            full = (1, _ANCHORS_PER_CELL, *cells.shape)
            anchors = stride * (1 + abs(net.weights(1, _ANCHORS_PER_CELL, 1, 1, 2)))
            centres = net.Add(net.Mul(centres, 2.0), np.broadcast_to(cells - 0.5, full))
            sizes = net.Mul(net.Pow(net.Mul(sizes, 2.0), 2.0), np.broadcast_to(anchors, full))
            x = net.Concat(net.Mul(centres, float(stride)), sizes, scores, axis=4)
            return net.Reshape(x, [1, -1, columns])

        return net.Concat(*map(level, STRIDES), axis=1)

    def _oriented(self, centres: Array, before: str, after: str, scores: str) -> Any:
        net, angle = self.net, self._angle()
        cos, sin = net.Cos(angle), net.Sin(angle)
        x, y = self._cut(net.Div(net.Sub(after, before), 2.0), [1, 1], axis=1)
        turned = (
            net.Sub(net.Mul(x, cos), net.Mul(y, sin)),
            net.Add(net.Mul(x, sin), net.Mul(y, cos)),
        )
        middle = net.Add(net.Concat(*turned, axis=1), centres)
        boxes = net.Mul(net.Concat(middle, net.Add(before, after), axis=1), self.strides[None])
        return net.Concat(boxes, net.Sigmoid(scores), angle, axis=1)

    def _angle(self) -> Any:
        return self.net.Mul(self.net.Sub(self.net.Sigmoid(self._branch(1)), 0.25), np.pi)

    def _coefficients(self) -> Any:
        return self._branch(_MASKS)

    def _distances(self, boxes: str) -> Any:
        net, bins = self.net, self.form.bins
        x, steps = net.Reshape(boxes, [1, 4, bins, -1]), np.arange(bins, dtype=np.float32)
        match self.form.expectation:
            case "matmul":
                return net.MatMul(net.Softmax(net.Transpose(x, perm=[0, 1, 3, 2]), axis=3), steps)
            case "sum":
                weighted = net.Mul(net.Softmax(x, axis=2), steps[:, None])
                return net.ReduceSum(weighted, [2], keepdims=0)
            case "conv after softmax":
                x = net.Transpose(net.Softmax(x, axis=2), perm=[0, 2, 1, 3])
            case "conv between transposes":
                x = net.Softmax(net.Transpose(x, perm=[0, 3, 1, 2]), axis=3)
                x = net.Transpose(x, perm=[0, 3, 2, 1])
            case _:
                x = net.Softmax(net.Transpose(x, perm=[0, 2, 1, 3]), axis=1)
        return net.Reshape(net.Conv(x, steps.reshape(1, bins, 1, 1)), [1, 4, -1])

    def _keypoints(self) -> Any:
        net = self.net
        x = net.Reshape(self._branch(3 * _KEYPOINTS), [1, _KEYPOINTS, 3, -1])
        points, visible = self._cut(x, [2, 1], axis=2)
        points = net.Mul(net.Add(net.Mul(points, 2.0), self.grid.T), self.strides[None])
        x = net.Concat(points, net.Sigmoid(visible), axis=2)
        return net.Reshape(x, [1, 3 * _KEYPOINTS, -1])

    def _branch(self, channels: int) -> Any:
        return self._flat([self.features(stride, channels) for stride in STRIDES], channels)

    def _flat(self, levels: Sequence[str], channels: int) -> Any:
        return self.net.Concat(*(self.net.Reshape(x, [1, channels, -1]) for x in levels), axis=2)

    def _cut(self, x: str, sizes: Sequence[int], axis: int) -> Any:
        if self.form.split:
            return self.net.Split(x, sizes, axis=axis, results=len(sizes))
        spans = pairwise(accumulate(sizes, initial=0))
        return [self.net.Slice(x, [start], [stop], [axis]) for start, stop in spans]

    def _cells(self, stride: int) -> Array:
        """The x and y of each cell of a level."""
        y, x = np.indices((self.form.height // stride, self.form.width // stride), np.float32)
        return np.stack([x, y], axis=-1)
