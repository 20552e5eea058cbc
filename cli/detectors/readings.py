"""The ways in which each preset's exporters lay out a detector's results, the usual one first."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from axfuse.ir.dialects.vision.decoding import FORMATS
from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.dialects.vision.heads.anchors import find_strides
from axfuse.ir.types import Array
from axfuse.runtime import op
from axfuse.runtime.models.metadata import class_names, literal

_ANY_CLASS = 2**24  # Any whole number that a float32 holds.
_NANODET_BINS = (8, 11, 17)
_YOLOV5_P6_ANCHORS = (
    (19, 27, 44, 40, 38, 94),
    (96, 68, 86, 152, 180, 137),
    (140, 301, 303, 264, 238, 542),
    (436, 615, 739, 380, 925, 792),
)


@dataclass(frozen=True)
class Facts:
    """What is known of a model before its values are looked at."""

    size: Extent
    shapes: Sequence[tuple[int, ...]]
    metadata: Mapping[str, str]
    anchors: Array | None = None
    """The user's priors or anchor sizes."""

    @cached_property
    def names(self) -> dict[int, str]:
        return class_names(self.metadata)

    @property
    def ranks(self) -> list[int]:
        return list(map(len, self.shapes))

    @property
    def widths(self) -> list[int]:
        return [shape[-1] for shape in self.shapes if shape]

    @property
    def scores_width(self) -> int:
        """Of the output that is no box."""
        return next((width for width in self.widths if width != 4), 4)

    @property
    def labels(self) -> int:
        """How many classes a column of class numbers may hold."""
        return len(self.names) or _ANY_CLASS

    def count_classes(self, axis: int, others: int) -> int:
        """In the first output, along whose `axis` each anchor has so many other values.

        Only names can tell a transposed export from another family's, which has an objectness.
        """
        values = self.shapes[0][axis]
        return len(self.names) or (values - others) * (values == min(self.shapes[0][1:]))


@dataclass(frozen=True)
class Reading:
    decoder: op.Decoder
    overlap: float | None = 0.45
    """NMS's threshold. None if boxes that overlap are different objects."""
    caveat: str = ""
    """What it assumes, and nothing in the model can confirm."""


def _head(
    facts: Facts, family: str, classes: int | None = None, overlap: float | None = 0.45, **more: Any
) -> Iterator[Reading]:
    """Nothing, if the widths leave no class or contradict the names."""
    if classes is not None and classes < 1:
        return
    decoder = op.decode_head.of(family, classes, input_size=facts.size, name="decode", **more)
    counts = 0, decoder.num_classes, decoder.num_classes + (decoder.background != "none")
    if len(facts.names) in counts:
        yield Reading(decoder, overlap)


def _described(facts: Facts, outputs: Sequence[str], classes: int, **more: Any) -> Reading:
    head = op.decode_head(tuple(outputs), classes, input_size=facts.size, name="decode", **more)
    return Reading(head)


def _yolo_rows(facts: Facts, algo: str) -> Iterator[Reading]:
    """Boxes, with the masks or keypoints that the task has."""
    task = facts.metadata.get("task", "segment" if facts.ranks == [3, 4] else "detect")
    if facts.ranks != ([3, 4] if task == "segment" else [3]):
        return
    points, values = _keypoints(facts.metadata) if task == "pose" else (0, 0)
    extras, layout = facts.shapes[1][1] if task == "segment" else points * values, FORMATS[algo]
    if task == "obb":
        if layout.objectness:
            return
        extras = 1
    counted = facts.count_classes(1 + layout.objectness, 4 + layout.objectness + extras)
    classes = facts.labels if layout.end_to_end else counted
    if classes < 1:
        return
    more: dict[str, Any] = {
        "name": "decode",
        "input_size": facts.size if layout.needs_grid else None,
    }
    decoder: op.Decoder = op.decode_detections(algo, classes, **more)
    if task == "segment":
        decoder = op.decode_segmentation(algo, classes, extras, **more)
    elif task == "obb":
        decoder = op.decode_obb(classes, algo=algo, name="decode")
    elif task == "pose":
        short = 2 if values == 2 else None
        decoder = op.decode_pose(algo, points, num_classes=classes, keypoint_values=short, **more)
    yield Reading(decoder, None if layout.end_to_end else 0.45)


def _keypoints(metadata: Mapping[str, str]) -> tuple[int, int]:
    match literal(metadata, "kpt_shape"):
        case [int(points), 2 | 3 as values] if points > 0:
            return points, values
    raise ValueError(
        f"a pose model needs a kpt_shape of [points, 2] or [points, 3] in its metadata, not "
        f"{metadata.get('kpt_shape')}; compile it with --pipeline FILE.toml"
    )


def _ultralytics(facts: Facts) -> Iterator[Reading]:
    exported_with = literal(facts.metadata, "args")
    has_nms = isinstance(exported_with, dict) and exported_with.get("nms") is True
    chooses = has_nms or literal(facts.metadata, "end2end") is True
    for algo in ("yolo26", "yolov8") if chooses else ("yolov8", "yolo26"):
        yield from _yolo_rows(facts, algo)
    if facts.metadata.get("task", "detect") != "detect":
        return
    if facts.ranks == [3, 3] and 4 in facts.widths:  # YOLO-NAS.
        yield _described(facts, ("box", "classes"), len(facts.names) or facts.scores_width)
    if facts.ranks == [3] and (classes := facts.count_classes(1, 4)) > 0:
        yield _described(facts, ["box classes"], classes)
        # Exports by way of TensorFlow normalize their boxes. A DETR's queries fill no grid.
        if len(find_strides(facts.size, max(facts.shapes[0])) or ()) > 1:
            yield _described(facts, ["box classes"], classes, coding="centre", normalized=True)


def _yolov5(facts: Facts) -> Iterator[Reading]:
    yield from _yolo_rows(facts, "yolov5")
    if facts.ranks[0] == 3 and set(facts.ranks[1:]) == {5}:  # Older exports add the raw levels.
        outputs = ["box objectness classes", *["unused"] * len(facts.shapes[1:])]
        if (classes := facts.count_classes(2, 5)) > 0:
            yield _described(facts, outputs, classes, coding="centre")
    if facts.ranks == [2]:  # YOLOv7 with its NMS.
        yield _described(facts, ["unused box label score"], facts.labels)
    if set(facts.ranks) in ({4}, {5}):
        yield from _yolov5_levels(facts)


def _yolov5_levels(facts: Facts) -> Iterator[Reading]:
    levels, caveat = len(facts.shapes), ""
    anchors: Any = (
        facts.anchors if facts.anchors is not None else literal(facts.metadata, "anchors")
    )
    if anchors is None:
        usual = op.decode_head.of("yolov5_raw", 1).anchor_sizes
        anchors = _YOLOV5_P6_ANCHORS if levels == 4 else usual
        caveat = (
            "these outputs don't include their anchors, so YOLOv5's usual ones are assumed; boxes "
            "have wrong sizes if training chose others, as YOLOv7 does, so pass those as --anchors"
        )
    if np.size(anchors) % (2 * levels):
        raise ValueError(f"--anchors must give a width and height each, alike for {levels} levels")
    sizes = np.reshape(anchors, (levels, -1))
    # Only the axis of the columns has one size at every level.
    columns = facts.widths[0] if len(set(facts.widths)) == 1 else facts.shapes[0][1]
    classes = (columns if facts.ranks[0] == 5 else columns // (sizes.shape[1] // 2)) - 5
    for coding, activation in (("yolov5", "sigmoid"), ("yolov5_squashed", "none")):
        form: dict[str, Any] = {"coding": coding, "activation": activation, "anchor_sizes": sizes}
        for reading in _head(facts, "yolov5_raw", classes, **form):
            yield replace(reading, caveat=caveat)


def _yolox(facts: Facts) -> Iterator[Reading]:
    yield from _yolo_rows(facts, "yolox_raw")
    yield from _yolo_rows(facts, "yolox")


def _orders(facts: Facts) -> list[tuple[str, str]]:
    """Four scores have the shape of a box, so only values can tell which comes first."""
    return [("classes", "box"), ("box", "classes")][: 1 + (facts.scores_width == 4)]


def _queries(facts: Facts) -> Iterator[Reading]:
    """A sigmoid for each class, and no background."""
    for order in _orders(facts) if len(facts.shapes) == 2 else ():
        for form in ("sigmoid", "none"):
            yield from _head(
                facts, "rt_detr", facts.scores_width, None, outputs=order, activation=form
            )


def _detr(facts: Facts) -> Iterator[Reading]:
    for order in _orders(facts) if len(facts.shapes) == 2 else ():
        for form in ("softmax", "none"):
            yield from _head(
                facts, "detr", facts.scores_width - 1, None, outputs=order, activation=form
            )
    yield from _queries(facts)


def _rt_detr(facts: Facts) -> Iterator[Reading]:
    yield from _queries(facts)
    if facts.ranks == [3]:
        yield from _head(facts, "rt_detr", facts.widths[0] - 4, None)
        yield from _head(facts, "rt_detr", facts.labels, None, outputs="box score label")
    yield from (replace(reading, overlap=None) for reading in _chosen(facts))


def _chosen(facts: Facts) -> Iterator[Reading]:
    """Corners, scores and class numbers, each in its own output."""
    for rest in (("label", "score"), ("score", "label")):
        for normalized in (True, False):
            yield _described(facts, ("box", *rest), facts.labels, normalized=normalized)
        # TensorFlow's detectors also give the number of boxes.
        outputs = "box", *rest, "unused"
        yield _described(facts, outputs, facts.labels, normalized=True, y_first=True)


def _ssd(facts: Facts) -> Iterator[Reading]:
    width = facts.scores_width
    for order in _orders(facts)[::-1]:
        with_priors: dict[str, Any] = (
            {"outputs": order, "priors": facts.anchors}
            if facts.anchors is not None
            else {"outputs": (*order, "prior")}
        )
        for form in ("softmax", "none"):
            yield from _head(facts, "ssd", width - 1, activation=form, **with_priors)
    for order in _orders(facts):
        for normalized in (True, False):
            more: dict[str, Any] = {"outputs": order, "normalized": normalized}
            yield from _head(facts, "ssd_finished", width - 1, **more)
            yield from _head(facts, "ssd_finished", width, background="none", **more)
    yield from _chosen(facts)
    yield _described(facts, ["unused label score box"], facts.labels, normalized=True)  # Caffe's.


def _retinaface(facts: Facts) -> Iterator[Reading]:
    for form in ("none", "softmax"):
        yield from _head(facts, "retinaface", None, 0.4, activation=form, confidence_threshold=0.5)


def _scrfd(facts: Facts) -> Iterator[Reading]:
    for parts in ({}, {"outputs": ("classes", "box"), "num_keypoints": 0}):
        for count in (2, 1):
            more: dict[str, Any] = {"anchors_per_cell": count, "confidence_threshold": 0.5, **parts}
            yield from _head(facts, "scrfd", None, 0.4, **more)


def _yunet(facts: Facts) -> Iterator[Reading]:
    return _head(facts, "yunet", None, 0.3, confidence_threshold=0.6)


def _nanodet(facts: Facts) -> Iterator[Reading]:
    for bins in _NANODET_BINS:
        if facts.ranks == [3]:
            # NanoDet-Plus added a fourth level, and moved the anchors to the cells' corners.
            is_plus = len(find_strides(facts.size, facts.shapes[0][1]) or ()) > 3
            more: dict[str, Any] = {"bins": bins, "cell_offset": 0 if is_plus else 0.5}
            yield from _head(facts, "nanodet_plus", facts.widths[0] - 4 * bins, **more)
        elif 4 * bins in facts.widths:
            classes = next((x for x in facts.widths if x != 4 * bins), 4 * bins)
            yield from _head(facts, "nanodet", classes, bins=bins)


def _fastestdet(facts: Facts) -> Iterator[Reading]:
    if facts.ranks == [4]:
        yield from _head(facts, "fastestdet", facts.shapes[0][1] - 5, confidence_threshold=0.65)


READINGS: Mapping[str, Callable[[Facts], Iterator[Reading]]] = {
    "ultralytics": _ultralytics,
    "yolov5": _yolov5,
    "yolox": _yolox,
    "detr": _detr,
    "rt-detr": _rt_detr,
    "ssd": _ssd,
    "retinaface": _retinaface,
    "scrfd": _scrfd,
    "yunet": _yunet,
    "nanodet": _nanodet,
    "fastestdet": _fastestdet,
}
