"""Results as a picture."""

import colorsys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

import cv2
import numpy as np

from axfuse.ir.dialects.pipeline.routing import PerItem
from axfuse.ir.types import Array, TensorType
from axfuse.runtime.results.objects import (
    Classification,
    DetectedObject,
    Keypoint,
    Names,
    PoseObject,
    Result,
    SegmentedObject,
    class_label,
    class_number,
    pixel_box,
)

Colour: TypeAlias = tuple[float, ...]

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_VISIBLE = 0.5
"""The confidence from which a keypoint is drawn."""
_COCO_KEYPOINTS = 17
_COCO_LIMBS = (
    (3, 1, 0, 2, 4),  # From ear to ear,
    (9, 7, 5, 6, 8, 10),  # wrist to wrist,
    (15, 13, 11, 12, 14, 16),  # ankle to ankle,
    (5, 11),  # and shoulders to hips.
    (6, 12),
)


def draw_results(image: Array, results: Any, names: Names = None) -> Array:
    """Draw every result, at any depth, on a BGR array in place, and return it.

    What a cascade found in a crop is drawn inside that crop's box. Plain arrays draw nothing.
    """
    if not isinstance(image, np.ndarray):
        raise TypeError(f"results are drawn on a BGR array, not on a {type(image).__name__}")
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.flags.writeable:
        raise ValueError(
            f"results are drawn on a writable uint8 BGR array, not on this {TensorType.of(image)}; "
            "convert or copy it"
        )
    pixels = np.ascontiguousarray(image)  # OpenCV refuses some views.
    height, width = pixels.shape[:2]
    _Canvas(pixels, names, (0, 0), (width, height)).draw(results)
    if not image.flags.c_contiguous:
        image[...] = pixels
    return image


def _flattened(results: Any) -> Iterator[tuple[Result, Any]]:
    """Each result, with what a cascade made of it."""
    match results:
        case Result():
            yield results, None
        case (items, PerItem() as made):
            for item, inner in zip(items, made, strict=True):
                is_box = isinstance(item, DetectedObject)
                yield from [(item, inner)] if is_box else _flattened((item, inner))
        case Mapping():
            yield from _flattened(list(results.values()))
        case list() | tuple():
            for item in results:
                yield from _flattened(item)


@dataclass(frozen=True)
class _Canvas:
    """The part of a picture that coordinates in 0..1 refer to."""

    pixels: Array
    names: Names
    corner: tuple[int, int]
    extent: tuple[int, int]

    @property
    def zoom(self) -> float:
        return max(1, max(self.pixels.shape[:2]) / 800)

    def draw(self, results: Any) -> None:
        found = list(_flattened(results))
        for result, inner in reversed(found):  # The best one ends on top.
            if isinstance(result, DetectedObject):
                self._object(result, inner)
        top = self.corner[1]
        for result, _ in found:
            if isinstance(result, Classification):
                top += self._caption(result, self.corner[0], top)

    def _object(self, found: DetectedObject, inner: Any) -> None:
        left, top, right, bottom = pixel_box(found.bbox, *self.extent)
        x, y = self.corner[0] + left, self.corner[1] + top
        colour, inside = _colour(found), (right - left, bottom - top)
        if isinstance(found, SegmentedObject) and all(self.extent):
            covered = found.full_mask(*self.extent)[top:bottom, left:right]
            patch = self.pixels[y : y + len(covered), x : x + covered.shape[1]]
            patch[covered] = (patch[covered] + np.array(colour)) / 2
        cv2.rectangle(self.pixels, (x, y, *inside), colour, round(2 * self.zoom))
        if isinstance(found, PoseObject):
            self._skeleton(found.keypoints, colour)
        self._caption(found, x, y, above=True)
        replace(self, corner=(x, y), extent=inside).draw(inner)

    def _skeleton(self, keypoints: list[Keypoint], colour: Colour) -> None:
        (left, top), (width, height) = self.corner, self.extent
        points = {
            index: (round(left + x * width), round(top + y * height))
            for index, (x, y, confidence) in enumerate(keypoints)
            if confidence >= _VISIBLE
        }
        for limb in _COCO_LIMBS if len(keypoints) == _COCO_KEYPOINTS else ():
            for a, b in pairwise(limb):
                if a in points and b in points:
                    cv2.line(self.pixels, points[a], points[b], colour, round(2 * self.zoom))
        for point in points.values():
            cv2.circle(self.pixels, point, round(3 * self.zoom), colour, cv2.FILLED, cv2.LINE_AA)

    def _caption(self, result: Result, x: int, y: int, *, above: bool = False) -> int:
        """Write its class and score, and return the height that they took."""
        text = f"{class_label(result.class_id, self.names)} {result.score:.2f}"
        scale, weight = self.zoom / 2, round(self.zoom)
        (width, ascent), descent = cv2.getTextSize(text, _FONT, scale, weight)
        height = ascent + descent + 2
        x, y = max(min(x, self.pixels.shape[1] - width), 0), max(y - height * above, 0)
        cv2.rectangle(self.pixels, (x, y, width, height), _colour(result), cv2.FILLED)
        start = x, y + height - descent
        cv2.putText(self.pixels, text, start, _FONT, scale, (0, 0, 0), weight, cv2.LINE_AA)
        return height


def _colour(result: Result) -> Colour:
    hue = class_number(result.class_id) * 0.618 % 1  # The golden ratio keeps neighbours apart.
    return tuple(255 * part for part in colorsys.hsv_to_rgb(hue, 0.65, 1))
