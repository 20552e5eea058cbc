"""What every input is read through, and the readers of photos and of local cameras."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TypeAlias

import cv2

from axfuse.ir.dialects.vision.image import Image, labelled
from axfuse.runtime.image_files import read_image

Report: TypeAlias = Callable[[int, str], object]
"""Gets the code and the message of a fault that does not end the input."""


class Reader(ABC):
    """An open input. One thread reads it, once."""

    fps = 0.0
    """0 if it has no rate."""
    frame_count = 0
    """0 if it is not known."""

    @abstractmethod
    def frames(self) -> Iterator[Image]: ...

    def close(self) -> None:  # noqa: B027
        """Release the input. Only the thread that reads may call this."""


def stamped(image: Image, source: str, seconds: float) -> Image:
    image.source, image.presentation_timestamp = source, round(seconds * 1e6)
    image.decoded_timestamp = time.time_ns() // 1000
    return image


def read_photo(path: str | os.PathLike[str]) -> Image:
    return stamped(read_image(path), os.fspath(path), 0)


class Photo(Reader):
    frame_count = 1

    def __init__(self, path: str) -> None:
        self._image = read_photo(path)

    def frames(self) -> Iterator[Image]:
        yield self._image


class Camera(Reader):
    """Through OpenCV, which numbers cameras on every system and gives up on a silent one."""

    def __init__(self, device: int | str, name: str) -> None:
        self._capture, self._name = cv2.VideoCapture(device), name
        if not self._capture.isOpened():
            raise OSError(f"cannot open {name}; check that it is connected, permitted and free")

    @property
    def fps(self) -> float:
        return max(self._capture.get(cv2.CAP_PROP_FPS), 0)

    def frames(self) -> Iterator[Image]:
        start = None
        while (frame := self._capture.read())[0]:
            now = time.monotonic()
            start = start or now
            yield stamped(labelled(frame[1], "BGR", "HWC"), self._name, now - start)
        raise OSError("the camera has stopped giving frames; check its connection")

    def close(self) -> None:
        self._capture.release()
