"""From a model's outputs to result objects."""

from collections.abc import Mapping, Sequence
from typing import Any

from axfuse.cli.detectors.readings import Reading
from axfuse.cli.preparation import Preset
from axfuse.ir.types import Array
from axfuse.runtime import op
from axfuse.runtime.class_names import class_type
from axfuse.runtime.models.metadata import class_names
from axfuse.runtime.results.ending import ending_for

_BEST_CLASSES = 5
_FOR_FACES = (Preset.retinaface, Preset.scrfd, Preset.yunet)


def classifying(
    metadata: Mapping[str, str], outputs: Sequence[Array], usual: Any = int
) -> list[op.Operator]:
    """`usual` names the classes of a model that has as many, and doesn't name its own."""
    scores, names = outputs[0], class_names(metadata)
    if len(outputs) != 1 or scores.size not in scores.shape:
        raise _mismatch("one score for each class", outputs)
    if names and len(names) != scores.size:
        raise _mismatch(f"a score for each of the {len(names)} named classes", outputs)
    # Some exports end in a softmax, and a second one would flatten every score.
    are_probabilities = scores.min() >= 0 and abs(scores.sum() - 1) < 0.01
    fits = not names and usual is not int and len(usual) == scores.size
    return [
        *([] if are_probabilities else [op.softmax()]),
        op.top_k(min(_BEST_CLASSES, scores.size), name="top_k"),
        op.ax_classification(usual if fits else class_type(names)),
    ]


def decoding(reading: Reading) -> list[op.Operator]:
    if reading.overlap is None:
        return [reading.decoder]
    boxes = reading.decoder.box_format
    metric = "probiou" if boxes == "xywhr" else "iou"  # As Ultralytics suppresses them.
    return [
        reading.decoder,
        op.nms(reading.overlap, box_format=boxes, iou_metric=metric, name="nms"),
    ]


def reporting(
    decoder: op.Operator, preset: Preset, metadata: Mapping[str, str]
) -> list[op.Operator]:
    """From a decoder's rows to boxes, with the masks or keypoints that they have."""
    names = list(class_names(metadata).values()) or ["face"] * (preset in _FOR_FACES)
    if isinstance(decoder, op.DecodeHead) and len(names) > decoder.num_classes:
        del names[0 if decoder.background == "first" else -1]
    return ending_for(decoder, class_type(dict(enumerate(names))))


def _mismatch(wanted: str, outputs: Sequence[Array]) -> ValueError:
    given = " and ".join(str(x.shape) for x in outputs)
    return ValueError(
        f"the preset reads {wanted}, but the model gives {given}; "
        "choose another --preset, or compile with --pipeline FILE.toml"
    )
