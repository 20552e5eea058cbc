"""Seeded pictures of circles, squares and triangles, with their true boxes."""

import colorsys
from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np
from numpy.typing import NDArray

_Image = NDArray[np.uint8]
_Points = NDArray[np.float64]

_SUBPIXEL_BITS = 4
_PLACEMENT_TRIES = 64


class Shape(IntEnum):
    """The demo detector's classes; each value is the index of the class's score."""

    circle = 0
    square = 1
    triangle = 2


_CORNERS = {Shape.circle: 96, Shape.square: 4, Shape.triangle: 3}


@dataclass(frozen=True, eq=False)
class Scene:
    """A picture and what a perfect detector would find in it."""

    image: NDArray[np.uint8]
    """Height x width x 3, in BGR order."""
    boxes: NDArray[np.float32]
    """One row per shape: x0, y0, x1, y1 in pixels."""
    classes: NDArray[np.int64]
    """One `Shape` value per box."""


def draw_scene(seed: int, width: int = 640, height: int = 480) -> Scene:
    """Draw two to six separate shapes. The same arguments give the same scene."""
    if min(width, height) < 1:
        raise ValueError(f"a scene needs a positive size, not {width}x{height}")
    rng = np.random.default_rng(seed)
    dark = rng.random() < 0.5
    image = _gradient(rng, width, height, dark)
    for _ in range(rng.integers(2, 6)):
        _draw_stroke(rng, image, dark)

    boxes, classes = [], []
    for centre, radius in _scatter(rng, width, height):
        shape = Shape(int(rng.integers(len(Shape))))
        angles = 2 * np.pi * (rng.random() + np.arange(_CORNERS[shape]) / _CORNERS[shape])
        reach = 0.8 * radius if shape is Shape.circle else radius  # Evens out the areas.
        outline = centre + reach * np.column_stack([np.cos(angles), np.sin(angles)])
        lightness = (0.52, 0.75) if dark else (0.32, 0.58)
        colour = _colour(rng, rng.random(), lightness, saturation=(0.45, 0.9))
        cv2.fillConvexPoly(image, _fixed_point(outline), colour, cv2.LINE_AA, _SUBPIXEL_BITS)
        boxes.append([*outline.min(axis=0), *outline.max(axis=0)])
        classes.append(shape)
    return Scene(image, np.array(boxes, np.float32), np.array(classes, np.int64))


def _gradient(rng: np.random.Generator, width: int, height: int, dark: bool) -> _Image:
    """Blend four corner colours of neighbouring hues."""
    lightness = (0.08, 0.26) if dark else (0.8, 0.95)
    hues = rng.random() + rng.uniform(0, 0.25, 4)
    corners = np.array([_colour(rng, hue, lightness, (0.2, 0.6)) for hue in hues], np.uint8)
    return np.asarray(cv2.resize(corners.reshape(2, 2, 3), (width, height)), np.uint8)


def _draw_stroke(rng: np.random.Generator, image: _Image, dark: bool) -> None:
    """Draw a thin cubic Bezier curve: an edge that belongs to no object."""
    height, width = image.shape[:2]
    t = np.linspace(0, 1, 48)
    weights = np.column_stack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    curve = _fixed_point(weights @ rng.uniform(-0.2, 1.2, (4, 2)) * (width, height))
    colour = _colour(rng, rng.random(), (0.3, 0.45) if dark else (0.6, 0.78), (0.15, 0.45))
    thickness = max(1, round(max(width, height) * rng.uniform(0.002, 0.007)))
    cv2.polylines(image, [curve], False, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


def _scatter(rng: np.random.Generator, width: int, height: int) -> list[tuple[_Points, float]]:
    """Choose the centres and radii of discs that lie inside the picture and apart."""
    largest = min(0.17 * max(width, height), 0.3 * min(width, height))
    wanted = rng.integers(2, 7)
    discs: list[tuple[_Points, float]] = []
    while len(discs) < 2:  # One central disc can leave no room for a second, so start over.
        discs = []
        for _ in range(_PLACEMENT_TRIES):
            radius = largest * rng.uniform(0.3, 1)
            centre = radius + rng.random(2) * (width - 2 * radius, height - 2 * radius)
            if all(np.hypot(*(centre - other)) > radius + reach for other, reach in discs):
                discs.append((centre, radius))
            if len(discs) == wanted:
                break
    return discs


def _colour(
    rng: np.random.Generator,
    hue: float,
    lightness: tuple[float, float],
    saturation: tuple[float, float],
) -> list[int]:
    """Pick a BGR colour of the given hue, in turns, from within the two ranges."""
    rgb = colorsys.hls_to_rgb(hue % 1, rng.uniform(*lightness), rng.uniform(*saturation))
    return [round(255 * channel) for channel in reversed(rgb)]


def _fixed_point(points: _Points) -> NDArray[np.int32]:
    """Convert to OpenCV's drawing coordinates, in which whole numbers are pixel centres."""
    return np.asarray(np.rint((points - 0.5) * 2**_SUBPIXEL_BITS), np.int32)
