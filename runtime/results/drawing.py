"""Draws everything that a pipeline returned."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from axfuse.ir.dialects.pipeline.routing import PerItem
from axfuse.ir.types import Array
from axfuse.runtime.results.canvas import LABEL_FORMAT, Canvas, canvas_over
from axfuse.runtime.results.maps import Map
from axfuse.runtime.results.objects import Located, Names, Result


def draw_results(
    image: Array, results: Any, names: Names = None, *, label_format: str = LABEL_FORMAT
) -> Array:
    """Draw every result, at any depth, on a BGR array in place, and return it.

    What a cascade found in a crop is drawn inside that crop's box. Plain arrays draw nothing.
    `label_format` is a box's caption, over `label`, `score`, `scorep` (per cent) and `scoreunit`.
    """
    with canvas_over(image) as canvas:
        _draw(replace(canvas, label_format=label_format), results, names)
    return image


def is_drawable(result: Any) -> bool:
    """Whether a picture can show it. An empty list shows as a picture with nothing on it."""
    if isinstance(result, Result):
        return type(result)._paint is not Result._paint
    return isinstance(result, list | tuple) and all(map(is_drawable, result))


def _draw(canvas: Canvas, results: Any, names: Names) -> None:
    found = list(_flattened(results))
    for result, _ in found:
        if isinstance(result, Map):  # It would hide all else.
            result._paint(canvas, names)
    for result, inner in reversed(found):  # The best one ends on top.
        if isinstance(result, Located):
            _draw(result._paint(canvas, names), inner, names)
    for result, _ in found:
        if not isinstance(result, Map | Located):
            canvas = result._paint(canvas, names)


def _flattened(results: Any) -> Iterator[tuple[Result, Any]]:
    """Each result, paired with a cascade's results for its crop."""
    match results:
        case Result():
            yield results, None
        case (items, PerItem() as made):
            for item, inner in zip(items, made, strict=True):
                is_box = isinstance(item, Located)
                yield from [(item, inner)] if is_box else _flattened((item, inner))
        case Mapping():
            yield from _flattened(list(results.values()))
        case list() | tuple():
            for item in results:
                yield from _flattened(item)
