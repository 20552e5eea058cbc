"""The float and the quantized model's results on the same photos."""

import base64
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from axfuse.ir.dialects.vision.image import Image
from axfuse.runtime.image_files import read_image
from axfuse.runtime.results.drawing import draw_results
from axfuse.runtime.results.objects import Names

_MOST_PHOTOS, _LONGEST_SIDE = 4, 720


@dataclass(frozen=True)
class Picture:
    uri: str
    results: int | None
    """How many, if they come as one list."""


def compare(
    pipelines: Mapping[str, Callable[[Image], Any]], photos: Sequence[Path], names: Names
) -> list[tuple[str, dict[str, Picture]]]:
    """For a few photos from all over the list, the name and each pipeline's picture."""
    count = min(len(photos), _MOST_PHOTOS)
    chosen = [photos[i * len(photos) // count] for i in range(count)]
    return [
        (path.name, {title: _picture(image, run(image), names) for title, run in pipelines.items()})
        for path, image in zip(chosen, map(read_image, chosen), strict=True)
    ]


def _picture(image: Image, results: Any, names: Names) -> Picture:
    canvas = draw_results(np.array(image), results, names)
    height, width = canvas.shape[:2]
    scale = min(1, _LONGEST_SIDE / max(height, width))
    size = math.ceil(width * scale), math.ceil(height * scale)
    small = cv2.resize(canvas, size, interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
    uri = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
    return Picture(uri, len(results) if isinstance(results, list) else None)
