"""Where a stream's frames come from."""

import os
import re
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import cv2

from axfuse.ir.dialects.vision.image import Image, labelled
from axfuse.runtime.image_files import STILL_SUFFIXES, find_images
from axfuse.runtime.pipeline.containers import is_cut_off

_NETWORK_SECONDS = 10
_SOUND_SECONDS = 0.25
"""Most containers state only a duration, which the sound often stretches by about so much."""


@dataclass(frozen=True)
class Source:
    frames: Callable[[], Iterator[Any]]
    """Opens the source. Closing the iterator releases it."""
    name: str = ""
    is_live: bool = False
    are_files: bool = False
    """Whether the frames are paths, which the workers decode."""
    may_block: bool = False
    """Whether a read may never return, so that closing must not insist on waiting for it."""
    may_reuse: bool = False
    """Whether it may write a frame into an earlier one's buffer."""


def live(frames: Iterable[Any]) -> Source:
    """Mark an iterable as live: `stream` drops the frames that the pipeline has no time for."""
    if isinstance(frames, str | bytes) or not isinstance(frames, Iterable):
        raise TypeError(
            f"live takes an iterable of frames, not {frames!r}; "
            "give a camera or an address to stream itself"
        )
    return Source(partial(iter, frames), is_live=True, may_block=True, may_reuse=True)


def as_source(source: Any) -> Source:
    if isinstance(source, Source):
        return source
    if isinstance(source, Integral) and not isinstance(source, bool):
        return Source(partial(_camera, int(source)), f"camera {source}", is_live=True)
    if isinstance(source, str | os.PathLike):
        return _named(os.fspath(source))
    if isinstance(source, bytes) or not (
        isinstance(source, Iterable) or hasattr(source, "__getitem__")
    ):
        raise TypeError(
            "stream takes a video, a folder, an image, a camera's number, an address or an "
            f"iterable of frames, not {type(source).__name__}"
        )
    return Source(partial(iter, source), may_block=True, may_reuse=not isinstance(source, Sequence))


def _named(name: str) -> Source:
    if re.fullmatch(r"/dev/(video\d+|v4l/.+)", name):
        return Source(partial(_camera, name), f"camera {name}", is_live=True)
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", name) and not name.startswith("file:"):
        shown = re.sub(r"(?<=://)[^/]*@|\?.*", "", name)  # Errors must not repeat a password.
        return Source(partial(_address, name, shown), shown, is_live=True)
    path = Path(name)
    if not name or not path.exists():
        hint = f"; for a camera, pass the number {name} itself" if name.isdecimal() else ""
        raise FileNotFoundError(f"there is no video, image or folder at {name!r}{hint}")
    if path.is_dir():
        if not (files := find_images(path)):
            raise ValueError(f"the folder {name} has no images; for a video, name the file itself")
        return Source(partial(iter, files), are_files=True)
    if path.suffix.lower() in STILL_SUFFIXES:
        return Source(partial(iter, [path]), are_files=True)
    return Source(partial(_video, path.absolute()), name)


@contextmanager
def _opened(problem: str, *arguments: Any) -> Iterator[cv2.VideoCapture]:
    capture = cv2.VideoCapture(*arguments)
    try:
        if not capture.isOpened():
            raise OSError(problem)
        yield capture
    finally:
        capture.release()


def _read(capture: cv2.VideoCapture) -> Image | None:
    found, pixels = capture.read()
    return labelled(pixels, "BGR", "HWC") if found else None


def _camera(device: int | str) -> Iterator[Image]:
    problem = "cannot open the camera; check that it is connected, permitted and not in use"
    with _opened(problem, device) as capture:
        while (frame := _read(capture)) is not None:
            yield frame
    raise OSError("the camera has stopped giving frames; check its connection")


def _address(address: str, shown: str) -> Iterator[Image]:
    limit = 1000 * _NETWORK_SECONDS
    timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, limit, cv2.CAP_PROP_READ_TIMEOUT_MSEC, limit]
    problem = f"cannot open {shown}; check the address, and that its server is running"
    with _opened(problem, address, cv2.CAP_FFMPEG, timeouts) as capture:
        asked = time.monotonic()
        for frame in _to_the_end(capture, shown, must_be_whole=False):
            yield frame
            asked = time.monotonic()
        if time.monotonic() - asked >= _NETWORK_SECONDS:  # OpenCV reports it as a plain end.
            raise TimeoutError(f"no frame came for {_NETWORK_SECONDS} s; check the connection")


def _video(path: Path) -> Iterator[Image]:
    problem = "cannot open the video: it is damaged, or of a format that OpenCV does not read"
    with _opened(problem, str(path)) as capture:
        counts_frames = path.suffix.lower() == ".avi"
        yield from _to_the_end(capture, str(path), counts_frames or is_cut_off(path))


def _to_the_end(capture: cv2.VideoCapture, name: str, must_be_whole: bool) -> Iterator[Image]:
    """OpenCV reports damage as a plain end, so the end is checked against what the video states."""
    stated, rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
    count, seconds = 0, 0.0
    while (frame := _read(capture)) is not None:
        count, seconds = count + 1, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        yield frame
    if not count or capture.grab():
        raise OSError("the video has a frame that cannot be decoded; repair or replace it")
    # At a variable rate, fewer frames than stated may still fill the whole duration.
    missing = stated - max(count, round(seconds * rate) + 1)
    if must_be_whole and missing > 0:
        raise OSError(
            f"the video breaks off after {count} of its {stated:.0f} frames; repair or replace it"
        )
    if missing > _SOUND_SECONDS * rate:
        warnings.warn(
            f"{name} ends after {count} frames, though its length suggests {stated:.0f}; "
            "it is damaged, unless it was trimmed or its sound outlasts its pictures",
            stacklevel=1,
        )
