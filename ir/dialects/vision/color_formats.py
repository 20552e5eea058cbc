"""Colour formats: how each one lays its pixels out, and how to convert them."""

import threading
from enum import StrEnum
from typing import Any, NamedTuple

import cv2
import numpy as np

from axfuse.ir.types import Array


class ColorFormat(StrEnum):
    """A string of either case stands for a member."""

    RGB = "RGB"
    BGR = "BGR"
    RGBA = "RGBA"
    BGRA = "BGRA"
    GRAY = "GRAY"
    NV12 = "NV12"
    I420 = "I420"
    NV16 = "NV16"
    YUY2 = "YUY2"
    PACKED = "PACKED"
    """Three or four channels, in an order that nobody has stated."""

    @classmethod
    def _missing_(cls, value: object) -> "ColorFormat":
        if (name := str(value).upper()) not in cls.__members__:
            raise ValueError(f"unknown colour format {name!r}; use one of {', '.join(cls)}")
        return cls[name]


CHANNELS = {"RGB": 3, "BGR": 3, "RGBA": 4, "BGRA": 4, "GRAY": 1}
CHANNELS |= {"NV12": 1, "I420": 1, "NV16": 1, "YUY2": 2}
YUV = {"NV12": 3, "I420": 3, "NV16": 4, "YUY2": 2}
"""How many rows of the array each format takes for two rows of the picture."""


class YuvEncoding(NamedTuple):
    """What a video's YUV values mean. `matrix` is FFmpeg's name, such as `itu709`."""

    matrix: str
    full_range: bool


_threads = threading.local()


def converted(pixels: Array, src: str, dst: str, encoding: YuvEncoding | None = None) -> Array:
    """YUV with no `encoding` is BT.601 of limited range, the only kind that OpenCV converts."""
    if pixels.dtype.name not in ("uint8", "uint16", "float32"):
        raise ValueError(f"color_convert takes uint8, uint16 or float32, not {pixels.dtype}")
    if src == "I420" and encoding:
        from av import VideoFrame  # It would slow the start of programs that read no video.

        frame = VideoFrame.from_ndarray(pixels, "yuv420p")
        if dst == "RGB":
            return frame_pixels(frame, "rgb24", encoding)
        pixels, src = frame_pixels(frame, "bgr24", encoding), "BGR"
    elif src == "NV16":
        luma, chroma = np.split(pixels.reshape(pixels.shape[:2]), 2)
        pixels, src = np.dstack([luma, chroma]), "YUY2"
    if src == dst:
        return pixels
    name = f"YUV2{dst}_{src}" if src in YUV else f"{src}2{dst}"
    return cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{name}"))


def frame_pixels(frame: Any, pixel_format: str, encoding: YuvEncoding) -> Array:
    """A PyAV frame's pixels in one of FFmpeg's packed formats."""
    if not hasattr(_threads, "reformatter"):  # It keeps its tables from frame to frame.
        from av.video.reformatter import VideoReformatter

        _threads.reformatter = VideoReformatter()
    result = _threads.reformatter.reformat(
        frame,
        format=pixel_format,
        src_colorspace=encoding.matrix,
        src_color_range="JPEG" if encoding.full_range else "MPEG",
        interpolation="BICUBIC",
        threads=1,
    )
    return np.ascontiguousarray(result.to_ndarray())
