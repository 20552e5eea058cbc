"""What the numbers of a YOLO line stand for: a box, a box with keypoints, or a polygon."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from axfuse.ir.types import Array
from axfuse.runtime.datasets.labels import Instance

KeypointShape: TypeAlias = tuple[int, int]
"""How many keypoints a line has, and how many values for each."""

_SLACK = 0.1
"""Labelling tools let boxes overhang the photo a little, and keypoints their box."""
_ROWS_TRIED = 200


def instance(label: int, values: Sequence[float], shape: KeypointShape | None) -> Instance:
    """Any line may end in a confidence, and a box in a track's number."""
    if len(values) < 4:
        raise ValueError(f"expected `class cx cy w h`, not {len(values) + 1} numbers")
    if len(values) == 4 or (len(values) == 5 and (values[4] <= 1 or values[4].is_integer())):
        return Instance(label, _box(values[:4]))
    if shape and not fits(len(values), shape):
        raise ValueError(
            f"a box and a kpt_shape of {list(shape)} make {5 + shape[0] * shape[1]} numbers, "
            f"not {len(values) + 1}"
        )
    if shape := shape or _flagged(values):
        return Instance(label, _box(values[:4]), keypoints=_keypoints(values, shape))
    _require_shares(values)
    points = _pairs(values)
    return Instance(label, (*points.min(axis=0), *points.max(axis=0)), polygons=[points])


def are_tracked(rows: Sequence[Sequence[float]]) -> bool:
    """Whether they are boxes with a confidence and then a track's number, and not triangles."""
    numbers = [row[5] for row in rows if len(row) == 6]
    are_whole = all(x.is_integer() for x in numbers)
    return are_whole and max(numbers, default=0) > 1 and max(map(len, rows)) == 6


def fits(length: int, shape: KeypointShape) -> bool:
    return length - 4 - shape[0] * shape[1] in (0, 1)


def shown_shape(rows: Sequence[Sequence[float]], keypoints: int) -> KeypointShape | None:
    """The keypoints that a data set's lines show. `keypoints` is how many the model gives.

    Polygons differ in length. Lines that don't are keypoints if more of them make a box around
    the further points than make an outline.
    """
    rows = [row for row in rows if len(row) > 5]
    if len(lengths := set(map(len, rows))) != 1:
        return None
    (length,), rows = lengths, rows[:: 1 + len(rows) // _ROWS_TRIED]
    for shape in ((keypoints, 3), (keypoints, 2)):
        if keypoints and fits(length, shape):
            return shape
    if all(map(_flagged, rows)):
        return _flagged(rows[0])
    shapes = [x for x in (((length - 4) // 3, 3), ((length - 4) // 2, 2)) if fits(length, x)]
    held = {shape: sum(_holds_points(row, shape) for row in rows) for shape in shapes if shape[0]}
    best = max(held, key=held.__getitem__)
    return best if held[best] > max(sum(map(_is_outline, rows)), len(rows) // 2) else None


def _flagged(values: Sequence[float]) -> KeypointShape | None:
    """Every third value may be COCO's visibility, in a line that no polygon would give."""
    count, spare = divmod(len(values) - 4, 3)
    flags = set(values[6::3])
    is_sure = 2 in flags or len(values) % 2
    return (count, 3) if count and not spare and flags <= {0, 1, 2} and is_sure else None


def _keypoints(values: Sequence[float], shape: KeypointShape) -> Array:
    """Rows of `x y visible`. With no third value, a point at or below zero is absent."""
    points = np.reshape(values[4 : 4 + shape[0] * shape[1]], shape)
    if not np.isfinite(points).all():
        raise ValueError("a keypoint is not a number; write 0 0 for one that is absent")
    if shape[1] == 3:
        return np.column_stack([points[:, :2], points[:, 2] >= 0.5])
    return np.column_stack([points, (points >= 0).all(axis=1) & points.any(axis=1)])


def _holds_points(values: Sequence[float], shape: KeypointShape) -> bool:
    if not np.isfinite(values).all():
        return False
    centre, size, points = values[:2], np.array(values[2:4]), _keypoints(values, shape)
    inside = np.abs(points[points[:, 2] > 0, :2] - centre) <= size * (0.5 + _SLACK) + 0.01
    return bool(inside.all(axis=1).sum() >= 0.8 * len(inside))


def _is_outline(values: Sequence[float]) -> bool:
    """No edges cross, and the first two points don't look like a box's centre and size."""
    points = _pairs(values)
    low, high = points[2:].min(axis=0), points[2:].max(axis=0)
    if (np.abs((low + high) / 2 - points[0]) < 0.2 * (high - low)).all():
        return False
    rest = np.delete(points, 1, axis=0)
    reach = 2 * np.ptp(rest, axis=0).max()
    if points.min() < -_SLACK or np.abs(points[1] - rest.mean(axis=0)).max() > reach:
        return False
    edges, offsets = np.roll(points, -1, axis=0) - points, points[None] - points[:, None]
    sides = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]
    parted = sides * np.roll(sides, -1, axis=1) < -1e-12  # Edge i's line parts edge j's ends.
    return not (parted & parted.T).any()


def _pairs(values: Sequence[float]) -> Array:
    return np.reshape(values[: len(values) // 2 * 2], (-1, 2))


def _box(values: Sequence[float]) -> tuple[float, ...]:
    _require_shares(values)
    centre, size = _pairs(values)
    if size.min() < 0:
        raise ValueError("a box's width and height cannot be negative")
    return (*(centre - size / 2), *(centre + size / 2))


def _require_shares(values: Sequence[float]) -> None:
    if strays := [x for x in values if not -_SLACK <= x <= 1 + _SLACK]:
        raise ValueError(
            f"{strays[0]:g} is outside 0..1; YOLO coordinates are not pixels, so divide "
            "them by the photo's width and height"
        )
