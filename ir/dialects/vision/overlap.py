"""How much boxes overlap. An oriented box is a row of `cx cy w h angle`, in radians."""

import numpy as np

from axfuse.ir.types import Array

_CORNERS = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2


def box_iou(first: Array, second: Array) -> Array:
    """Intersection over union of each `x0 y0 x1 y1` row with each other. Empty boxes give 0."""
    (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = first.T[:4, :, None], second.T[:4]
    shared = np.maximum(np.minimum(ax1, bx1) - np.maximum(ax0, bx0), 0)
    shared *= np.maximum(np.minimum(ay1, by1) - np.maximum(ay0, by0), 0)
    return _share(shared, (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - shared)


def oriented_iou(first: Array, second: Array) -> Array:
    """Intersection over union of two oriented boxes, row by row.

    Pressing the second's outline into the first leaves the outline of what they share. Unlike
    clipping, that has no special case for edges that touch or coincide.
    """
    (ax, ay, aw, ah, a_angle), (bx, by, bw, bh, b_angle) = first.T[..., None], second.T[..., None]
    # Points are complex numbers, on the first box's own axes.
    corners = (_CORNERS.real * bw + 1j * _CORNERS.imag * bh) * np.exp(1j * (b_angle - a_angle))
    corners += (bx - ax + 1j * (by - ay)) * np.exp(-1j * a_angle)
    edges = np.roll(corners, -1, axis=1) - corners
    # A pressed edge bends only where it crosses the line of a side.
    with np.errstate(all="ignore"):
        bends = [(side * aw - corners.real) / edges.real for side in (-0.5, 0.5)]
        bends += [(side * ah - corners.imag) / edges.imag for side in (-0.5, 0.5)]
    along = np.sort(np.nan_to_num(np.dstack([np.zeros(edges.shape), *bends])).clip(0, 1))
    outline = (corners[..., None] + along * edges[..., None]).reshape(len(first), 20)
    x, y = outline.real.clip(-aw / 2, aw / 2), outline.imag.clip(-ah / 2, ah / 2)
    shared = ((x + np.roll(x, -1, axis=1)) * (np.roll(y, -1, axis=1) - y)).sum(axis=1) / 2
    areas = (aw * ah)[:, 0], (bw * bh)[:, 0]
    # Rounding would otherwise let boxes that lie apart overlap, and equal ones exceed 1.
    shared = np.where(shared > 1e-12 * sum(areas), np.minimum(shared, np.minimum(*areas)), 0)
    return _share(shared, sum(areas) - shared)


def probiou(first: Array, second: Array) -> Array:
    """One minus the Hellinger distance of two oriented boxes as Gaussians, row by row.

    Murrugarra-Llerena and others, "Gaussian Bounding Boxes and Probabilistic IoU", 2021.
    """
    xx, yy, xy = (_covariance(first) + _covariance(second)) / 2
    (dx, dy), determinant = (first - second).T[:2], xx * yy - xy * xy
    own = np.sqrt(np.abs(first[:, 2:4] * second[:, 2:4]).prod(axis=1)) / 12
    with np.errstate(all="ignore"):
        apart = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / determinant
        affinity = np.nan_to_num(np.exp(-apart / 8) * own / np.sqrt(determinant))
    return np.asarray(1 - np.sqrt(1 - affinity.clip(0, 1)))


def _covariance(boxes: Array) -> Array:
    """That of a point anywhere in the box: xx, yy and xy."""
    along, across = boxes.T[2:4] ** 2 / 12
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    xx, xy = along * cos**2 + across * sin**2, (along - across) * cos * sin
    return np.array([xx, along + across - xx, xy])


def _share(part: Array, whole: Array) -> Array:
    return np.asarray(np.divide(part, whole, out=np.zeros_like(part), where=part > 0))
