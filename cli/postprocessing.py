"""From a model's outputs to result objects, for each family and task that a preset knows."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from axfuse.cli.metadata import class_type
from axfuse.ir.dialects.vision.decoding import FORMATS
from axfuse.runtime import op
from axfuse.runtime.models.metadata import class_names, literal

Shapes: TypeAlias = Sequence[tuple[int, ...]]

_BEST_CLASSES = 5
_REMEDY = "choose another --preset, or compile with --pipeline FILE.toml"


def classifying(
    metadata: Mapping[str, str], shapes: Shapes, *, softmax: bool, usual: Any = int
) -> list[op.Operator]:
    """`usual` names the classes of a model that has as many, and doesn't name its own."""
    if len(shapes) != 1 or (count := math.prod(shapes[0])) not in shapes[0]:
        raise _mismatch("one score for each class", shapes)
    names = class_names(metadata)
    if names and len(names) != count:
        raise _mismatch(f"a score for each of the {len(names)} named classes", shapes)
    fits = not names and usual is not int and len(usual) == count
    return [
        *([op.softmax()] if softmax else []),
        op.top_k(min(_BEST_CLASSES, count), name="top_k"),
        op.ax_classification(usual if fits else class_type(names)),
    ]


def locating(algo: str, metadata: Mapping[str, str], shapes: Shapes) -> list[op.Operator]:
    """Boxes, with the masks or keypoints that the metadata's task has."""
    task, names = metadata.get("task", "detect"), class_names(metadata)
    if task not in ("detect", "segment", "pose"):
        warnings.warn(f"no decoder reads the task {task!r}; the outputs stay raw", stacklevel=2)
        return []
    if list(map(len, shapes)) != ([3, 4] if task == "segment" else [3]):
        raise _mismatch(f"the outputs of a {task} model", shapes)
    # Such a model has chosen its boxes, and those that overlap are different objects.
    algo, suppress = ("yolo26", []) if _chooses_boxes(metadata) else (algo, [op.nms(name="nms")])
    labels = class_type(names)
    if task == "segment":
        coefficients = shapes[1][1]
        classes = len(names) or _count_classes(algo, shapes, coefficients)
        decode = op.decode_segmentation(algo, classes, coefficients, name="decode")
        masks = op.proto_to_mask()
        return [decode, *suppress, masks, op.to_image_space(), op.ax_segmentation(labels)]
    if task == "pose":
        points = _count_keypoints(metadata)
        classes = len(names) or _count_classes(algo, shapes, 3 * points)
        return [
            op.decode_pose(algo, points, num_classes=classes, name="decode"),
            *suppress,
            op.to_image_space(keypoint_cols=tuple(range(6, 6 + 3 * points, 3))),
            op.ax_pose(class_id_type=labels),
        ]
    boxes = op.decode_detections(algo, len(names) or _count_classes(algo, shapes), name="decode")
    return [boxes, *suppress, op.to_image_space(), op.ax_detection(labels)]


def _chooses_boxes(metadata: Mapping[str, str]) -> bool:
    exported_with = literal(metadata, "args")
    has_nms = isinstance(exported_with, dict) and exported_with.get("nms") is True
    return has_nms or literal(metadata, "end2end") is True


def _count_classes(algo: str, shapes: Shapes, extras: int = 0) -> int:
    """For a model that doesn't name them. It has more anchors than values for each."""
    (_, rows, columns), layout = shapes[0], FORMATS[algo]
    if layout.end_to_end:
        return 2**24  # Any whole number that a float32 holds.
    values, anchors = (columns, rows) if layout.objectness else (rows, columns)
    classes = values - 4 - layout.objectness - extras
    if classes < 1 or values > anchors:
        wanted = "anchors x (5 + classes)" if layout.objectness else "(4 + classes) x anchors"
        raise _mismatch(f"1 x {wanted}", shapes)
    return classes


def _count_keypoints(metadata: Mapping[str, str]) -> int:
    match literal(metadata, "kpt_shape"):
        case [int(points), 3]:
            return points
    raise ValueError(
        f"a pose model needs a kpt_shape of [points, 3] in its metadata, not "
        f"{metadata.get('kpt_shape')}; compile it with --pipeline FILE.toml"
    )


def _mismatch(wanted: str, shapes: Shapes) -> ValueError:
    given = " and ".join(map(str, shapes))
    return ValueError(f"the preset reads {wanted}, but the model gives {given}; {_REMEDY}")
