"""Detections as text, as JSON and as a picture."""

import colorsys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from axfuse.ir.types import Array
from axfuse.runtime.formats.archive import write_file
from axfuse.runtime.op import DetectedObject

_FONT = cv2.FONT_HERSHEY_SIMPLEX


def records(
    detections: Sequence[DetectedObject], names: Mapping[int, str], image: Array
) -> list[dict[str, Any]]:
    """Plain data, with each box as x0, y0, x1, y1 in the image's pixels."""
    height, width = image.shape[:2]
    return [
        {
            "class_id": found.class_id,
            "label": names.get(found.class_id, str(found.class_id)),
            "score": round(found.score, 4),
            "box": list(found.bbox.to_pixels(width, height)),
        }
        for found in detections
    ]


def as_line(record: Mapping[str, Any]) -> str:
    label = "".join(x if x.isprintable() else " " for x in record["label"])
    return f"  {label:<16} {record['score']:.2f}  {record['box']}"


def save_annotated(image: Array, found: Sequence[Mapping[str, Any]], path: Path) -> None:
    """The file's suffix chooses its format."""
    picture = np.array(image)
    zoom = max(1, max(picture.shape[:2]) / 800)
    for record in reversed(found):  # The best one ends on top.
        hue = record["class_id"] * 0.618 % 1  # The golden ratio keeps neighbouring classes apart.
        colour = tuple(255 * part for part in colorsys.hsv_to_rgb(hue, 0.65, 1))
        x0, y0, x1, y1 = record["box"]
        cv2.rectangle(picture, (x0, y0), (x1, y1), colour, round(2 * zoom))
        text = f"{record['label']} {record['score']:.2f}"
        (width, height), below = cv2.getTextSize(text, _FONT, zoom / 2, round(zoom))
        x, y = max(min(x0, picture.shape[1] - width), 0), max(y0, height + below + 2)
        cv2.rectangle(picture, (x, y - height - below - 2), (x + width, y), colour, cv2.FILLED)
        cv2.putText(
            picture, text, (x, y - below), _FONT, zoom / 2, (0, 0, 0), round(zoom), cv2.LINE_AA
        )
    write_file(path, cv2.imencode(path.suffix, picture)[1].tobytes())
