"""Camera motion compensation: moves the tracks as the background has moved."""

import cv2
import numpy as np

from axfuse.ir.dialects.vision.image import Image
from axfuse.ir.types import Array
from axfuse.runtime.tracking import kalman
from axfuse.runtime.tracking.tracks import Tracks

_LONGER_SIDE = 256
_MOST_POINTS, _FEWEST_POINTS = 64, 8


def compensate(tracks: Tracks, image: Image, boxes: Array) -> None:
    """`boxes` hold things that move by themselves, and so say nothing about the camera."""
    earlier, picture = tracks.last_picture, _thumbnail(image)
    tracks.last_picture = picture
    if earlier is None or earlier.shape != picture.shape or not len(tracks.table):
        return
    if (motion := _motion(earlier, picture, boxes)) is None:
        return
    size = np.array(picture.shape[::-1])
    linear, shift = (motion[:, :2] * size / size[:, None]).T, motion[:, 2] / size
    for filters in tracks.table["filter"], tracks.table["filter_at_hit"]:
        kalman.move(filters, linear, shift)
    seen = tracks.table["boxes"]
    seen[...] = (seen.reshape(-1, 2) @ linear + shift).reshape(seen.shape)


def _thumbnail(image: Image) -> Array:
    """The green or the luma channel, small and in 8 bits."""
    (width, height), planes = image.extent, np.atleast_3d(image.pixels)
    step = max(max(width, height) // (2 * _LONGER_SIDE), 1)
    grey = planes[:height:step, ::step, int(image.channels > 2)]
    if grey.dtype != np.uint8:
        grey = cv2.normalize(grey.astype(float), np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    scale = min(_LONGER_SIDE / max(width, height), 1)
    return cv2.resize(grey, (max(round(width * scale), 1), max(round(height * scale), 1)))


def _motion(earlier: Array, picture: Array, boxes: Array) -> Array | None:
    """The shift, turn and zoom from the earlier picture to this one, if it has the detail."""
    background = np.ones_like(picture)
    for left, top, right, bottom in (boxes.clip(0, 1) * (picture.shape[::-1] * 2)).astype(int):
        background[top : bottom + 1, left : right + 1] = 0
    points = cv2.goodFeaturesToTrack(picture, _MOST_POINTS, 0.01, 8, mask=background)
    if points is None or len(points) < _FEWEST_POINTS:
        return None
    before, is_found, _ = cv2.calcOpticalFlowPyrLK(
        picture, earlier, points, points.copy(), winSize=(11, 11)
    )
    found = is_found.ravel() == 1
    if found.sum() < _FEWEST_POINTS:
        return None
    motion, agree = cv2.estimateAffinePartial2D(
        before[found], points[found], ransacReprojThreshold=1, maxIters=100
    )
    # At a cut, a few points agree by chance.
    return motion if motion is not None and 2 * agree.sum() >= len(points) else None
