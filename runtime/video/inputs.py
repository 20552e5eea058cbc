"""What a path, an address or a camera's number stands for."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

from axfuse.ir.dialects.vision.image import Image
from axfuse.runtime.image_files import STILL_SUFFIXES, SUFFIXES, find_files
from axfuse.runtime.video.readers import Camera, Photo, Reader, Report

VIDEO_SUFFIXES = {".3gp", ".asf", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v"}
VIDEO_SUFFIXES |= {".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv"}
VIDEO_SUFFIXES |= {".ts", ".webm", ".wmv", ".y4m"}
_LIVE_SCHEMES = ("mjpeg", "rtmp", "rtmps", "rtp", "rtsp", "rtsps", "srt", "tcp", "udp")


@dataclass(frozen=True)
class Input:
    kind: Literal["address", "camera", "folder", "photo", "video"]
    location: Any
    name: str
    """What messages and images call it. It holds no password."""
    is_live: bool = False
    pace: float | Literal["auto"] | None = None
    """The rate at which to play it, as a camera would."""

    def open(self, report: Report | None = None) -> Reader:
        if self.kind == "camera":
            return Camera(self.location, self.name)
        if self.kind == "photo":
            return Photo(self.name)
        if self.kind == "folder":
            return _Folder(self.name, lambda path: locate(path).open(report))
        from axfuse.runtime.video import decoding  # PyAV is slow to import.

        if self.kind == "address":
            return decoding.NetworkVideo(self.location, self.name, report, is_live=self.is_live)
        return decoding.Video(self.location, self.name, report)

    def frames(self) -> Iterator[Image]:
        with closing(self.open()) as reader:
            yield from reader.frames()


def locate(given: int | str | os.PathLike[str]) -> Input:
    if isinstance(given, Integral):
        return Input("camera", int(given), f"camera {given}", is_live=True)
    name = os.fsdecode(given)  # type: ignore[arg-type]
    if re.fullmatch(r"/dev/(video\d+|v4l/.+)", name):
        return Input("camera", name, f"camera {name}", is_live=True)
    if (scheme := re.match(r"([A-Za-z][A-Za-z0-9+.-]+)://", name)) and scheme[1] != "file":
        shown = re.sub(r"(?<=://)[^/]*@|\?.*", "", name)
        location = re.sub("^mjpeg", "http", scheme[1].lower()) + name[scheme.end(1) :]
        return Input("address", location, shown, is_live=scheme[1].lower() in _LIVE_SCHEMES)
    path = Path(name)
    if name and path.exists():
        if path.is_dir():
            return Input("folder", path, name)
        # FFmpeg would take a relative name with a colon for an address.
        kind: Any = "photo" if path.suffix.lower() in STILL_SUFFIXES else "video"
        return Input(kind, str(path.absolute()), name)
    if paced := re.fullmatch(r"(.+)@(auto|(?=.*[1-9])\d+\.?\d*)", name, re.DOTALL):
        pace: Any = paced[2] if paced[2] == "auto" else float(paced[2])
        return replace(locate(paced[1]), is_live=True, pace=pace)
    hint = f"; for a camera, pass the number {name} itself" if name.isdecimal() else ""
    raise FileNotFoundError(f"there is no video, image or folder at {name!r}{hint}")


def find_media(folder: str | os.PathLike[str]) -> list[Path]:
    return find_files(folder, SUFFIXES | VIDEO_SUFFIXES)


class _Folder(Reader):
    """Its photos and videos, one after another."""

    def __init__(self, name: str, open_file: Callable[[Path], Reader]) -> None:
        self._paths, self._open_file = find_media(name), open_file
        if not self._paths:
            raise ValueError(f"the folder {name} has no photos or videos")
        if all(path.suffix.lower() in STILL_SUFFIXES for path in self._paths):
            self.frame_count = len(self._paths)

    def frames(self) -> Iterator[Image]:
        for path in self._paths:
            try:
                with closing(self._open_file(path)) as reader:
                    yield from reader.frames()
            except OSError as error:
                error.add_note(f"in {path}")
                raise
