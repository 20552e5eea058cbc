"""Boxes, masks, skeletons and captions on a BGR array."""

import colorsys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Self, TypeAlias

import cv2
import numpy as np

from axfuse.ir.dialects.vision.coordinates import BBox, pixel_box
from axfuse.ir.types import Array, TensorType

Colour: TypeAlias = tuple[float, ...]

LABEL_FORMAT = "{label} {score:.2f}"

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


@dataclass(frozen=True)
class Canvas:
    """The region of a picture that coordinates in 0..1 refer to."""

    pixels: Array
    corner: tuple[int, int]
    extent: tuple[int, int]
    label_format: str = LABEL_FORMAT
    """A box's caption, over `label`, `score`, `scorep` (per cent) and `scoreunit`."""

    @property
    def zoom(self) -> float:
        return max(1, max(self.pixels.shape[:2]) / 800)

    def whole(self) -> Self:
        return replace(self, corner=(0, 0), extent=(self.pixels.shape[1], self.pixels.shape[0]))

    def inside(self, box: BBox) -> Self:
        left, top, right, bottom = pixel_box(box, *self.extent)
        corner = self.corner[0] + left, self.corner[1] + top
        return replace(self, corner=corner, extent=(right - left, bottom - top))

    def outline(self, colour: Colour) -> None:
        cv2.rectangle(self.pixels, (*self.corner, *self.extent), colour, round(2 * self.zoom))

    def polygon(self, points: Sequence[tuple[float, float]], colour: Colour) -> None:
        pixels = np.rint(np.multiply(points, self.extent) + self.corner).astype(np.int32)
        cv2.polylines(self.pixels, [pixels], True, colour, round(2 * self.zoom), cv2.LINE_AA)

    def overlay(self, picture: Array, covers: BBox, share: float) -> None:
        """Stretch a BGR picture over a box, which may reach beyond the region, and blend it in."""
        shown = self.inside(covers)
        (left, top), (width, height) = shown.corner, shown.extent
        if not (region := self.pixels[top : top + height, left : left + width]).size:
            return
        step = picture.shape[1::-1] / np.multiply((covers.width, covers.height), self.extent)
        first = np.subtract(shown.corner, self.corner) + 0.5 - np.multiply(covers[:2], self.extent)
        to_picture = np.column_stack([np.diag(step), first * step - 0.5])
        flags, size = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP, region.shape[1::-1]
        stretched = cv2.warpAffine(picture, to_picture, size, None, flags, cv2.BORDER_REPLICATE)
        region[...] = cv2.addWeighted(stretched, share, region, 1 - share, 0)

    @contextmanager
    def faded(self, opacity: float) -> Iterator[None]:
        """What is drawn inside the block lets the picture show through."""
        before = self.pixels.copy() if opacity < 1 else None
        yield
        if before is not None:
            cv2.addWeighted(self.pixels, opacity, before, 1 - opacity, 0, self.pixels)

    def tint(self, mask: Array, box: BBox, colour: Colour) -> None:
        """`mask` covers the whole region, and only its part inside `box` is drawn."""
        left, top, right, bottom = pixel_box(box, *self.extent)
        region = self.pixels[self.corner[1] :, self.corner[0] :]
        patch, covered = region[top:bottom, left:right], mask[top:bottom, left:right]
        patch[covered] = (patch[covered] + np.array(colour)) / 2

    def skeleton(self, keypoints: Sequence[tuple[float, float, float]], colour: Colour) -> None:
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

    def caption(self, text: str, colour: Colour, *, above: bool = False) -> Self:
        """Write a line at the corner, and return the canvas for the next line."""
        if not text:
            return self
        scale, weight = self.zoom / 2, round(self.zoom)
        (width, ascent), descent = cv2.getTextSize(text, _FONT, scale, weight)
        (left, top), height = self.corner, ascent + descent + 2
        x, y = max(min(left, self.pixels.shape[1] - width), 0), max(top - height * above, 0)
        cv2.rectangle(self.pixels, (x, y, width, height), colour, cv2.FILLED)
        start = x, y + height - descent
        cv2.putText(self.pixels, text, start, _FONT, scale, (0, 0, 0), weight, cv2.LINE_AA)
        return replace(self, corner=(left, top + height))


@contextmanager
def canvas_over(image: Array) -> Iterator[Canvas]:
    if not isinstance(image, np.ndarray):
        raise TypeError(f"results are drawn on a BGR array, not on a {type(image).__name__}")
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.flags.writeable:
        raise ValueError(
            f"results are drawn on a writable uint8 BGR array, not on this {TensorType.of(image)}; "
            "convert or copy it"
        )
    pixels = np.ascontiguousarray(image)  # OpenCV refuses some views.
    yield Canvas(pixels, (0, 0), (pixels.shape[1], pixels.shape[0]))
    if not image.flags.c_contiguous:
        image[...] = pixels


@lru_cache(maxsize=4096)
def legible(text: str) -> str:
    """The text on one line and without its invisible marks, or nothing if the font lacks it."""
    shown = "".join(x for x in " ".join(text.split()) if unicodedata.category(x)[0] != "C")
    return shown if all(x.isascii() or _has_glyph(x) for x in shown) else ""


def _has_glyph(character: str) -> bool:
    """OpenCV draws a question mark for a character that it lacks, or for each of its bytes."""

    def drawn(text: str) -> bytes:
        return cv2.putText(
            np.zeros((32, 96), np.uint8), text, (8, 24), _FONT, 0.5, (255,)
        ).tobytes()

    return drawn(character) not in (drawn("?"), drawn("?" * len(character.encode())))


def class_colour(number: int) -> Colour:
    hue = number * 0.618 % 1  # The golden ratio keeps neighbours apart.
    return tuple(255 * part for part in colorsys.hsv_to_rgb(hue, 0.65, 1))
