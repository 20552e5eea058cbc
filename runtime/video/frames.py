"""From a decoder's frame to an upright `Image`."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from axfuse.ir.dialects.vision.color_formats import YuvEncoding, frame_pixels
from axfuse.ir.dialects.vision.image import Image, labelled
from axfuse.ir.types import Array

_MATRICES = {1: "itu709", 4: "fcc", 7: "smpte240m", 9: "bt2020", 10: "bt2020"}
"""By their numbers in ITU-T H.273. A video that states none of them is taken for BT.601."""
_FULL_RANGE = 2


class Orientation(NamedTuple):
    """What turns a stored frame upright: transposing it, and then reversing its axes."""

    transposed: bool = False
    reverses_x: bool = False
    reverses_y: bool = False

    @classmethod
    def of(cls, frame: Any) -> "Orientation":
        """Phones store the sensor's view, and a matrix that players apply to it."""
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def apply(self, pixels: Array) -> Array:
        pixels = cv2.transpose(pixels) if self.transposed else pixels
        pixels = cv2.flip(pixels, 1) if self.reverses_x else pixels
        return cv2.flip(pixels, 0) if self.reverses_y else pixels


def upright_image(frame: Any, orientation: Orientation) -> Image:
    """I420, which nearly every video is, stays so. Anything else becomes 8-bit BGR."""
    layout = frame.format.name
    is_full = frame.color_range == _FULL_RANGE or layout.startswith("yuvj")
    encoding = YuvEncoding(_MATRICES.get(frame.colorspace, "itu601"), is_full)
    if layout not in ("yuv420p", "yuvj420p") or frame.width % 2 or frame.height % 2:
        return labelled(orientation.apply(frame_pixels(frame, "bgr24", encoding)), "BGR", "HWC")
    planes = [orientation.apply(_rows(plane)) for plane in frame.planes]
    stacked = np.concatenate(planes, axis=None).reshape(-1, planes[0].shape[1])
    image = labelled(stacked, "I420", "HWC")
    image._encoding = encoding
    return image


def _rows(plane: Any) -> Array:
    return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
