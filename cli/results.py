"""A pipeline's results as text, as JSON and as a picture."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from axfuse.ir.dialects.vision.coordinates import require_image_space
from axfuse.ir.types import Array, TensorType
from axfuse.runtime.formats.archive import write_file
from axfuse.runtime.results.drawing import draw_results
from axfuse.runtime.results.objects import Located, Result, as_plain


def as_data(results: Any, image: Array) -> Any:
    """Plain data. Objects in a plain list gain a `box` in the image's pixels."""
    if not isinstance(results, list):
        return as_plain(results)
    return [
        as_plain(x) | {"box": _box(x, image)} if isinstance(x, Located) else as_plain(x)
        for x in results
    ]


def as_lines(results: Any, image: Array) -> Iterator[str]:
    """One for each result or array. A cascade's parts are indented under their names."""
    match results:
        case Result():
            place = f"  {_box(results, image)}" if isinstance(results, Located) else ""
            yield f"  {results.summary()}{place}"
        case np.ndarray():
            yield f"  {array_line(results)}"
        case tuple() if hasattr(results, "_asdict"):
            yield from as_lines(results._asdict(), image)
        case Mapping():
            for name, part in results.items():
                yield f"  {name}:"
                yield from (f"  {line}" for line in as_lines(part, image))
        case list() | tuple():
            for part in results:
                yield from as_lines(part, image)
        case _:
            yield f"  {results}"


def array_line(x: Array) -> str:
    has_range = x.size and x.dtype.kind in "uif"
    return f"{TensorType.of(x)}{f', {x.min():.4g}..{x.max():.4g}' if has_range else ''}"


def annotated(image: Array, results: Any) -> Array:
    return draw_results(np.array(image), results)


def save_annotated(image: Array, results: Any, path: Path) -> None:
    """The file's suffix chooses its format."""
    write_file(path, cv2.imencode(path.suffix, annotated(image, results))[1].tobytes())


def _box(found: Located, image: Array) -> list[float]:
    require_image_space(found.bbox)  # Clipping would hide it, and put every box in a corner.
    height, width = image.shape[:2]
    return list(found.bbox.to_pixels(width, height))
