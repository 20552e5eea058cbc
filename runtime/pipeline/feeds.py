"""How a stream reads each kind of source."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from axfuse.ir.dialects.vision.image import Image
from axfuse.runtime.image_files import find_images
from axfuse.runtime.video.inputs import locate
from axfuse.runtime.video.readers import read_photo
from axfuse.runtime.video.sources import VideoSource


@dataclass(frozen=True)
class Feed:
    frames: Callable[[], Iterator[Any]]
    """Opens the source. Closing the iterator releases it."""
    name: str = ""
    load: Callable[[Any], Any] | None = None
    """What remains to do for each frame, which the workers can do side by side."""
    is_live: bool = False
    may_block: bool = False
    """Whether a read may never return, so that closing must not insist on waiting for it."""
    may_reuse: bool = False
    """Whether it may write a frame into an earlier one's buffer."""
    queued: VideoSource | None = None
    """The source, if it has a queue of its own."""

    def origin(self, frame: Any) -> str:
        """What an error's note says that a frame came from."""
        if self.load is read_photo:
            return str(frame)
        return frame.source if isinstance(frame, Image) else self.name


def live(frames: Iterable[Any]) -> Feed:
    """Mark an iterable as live: `stream` drops the frames that the pipeline has no time for."""
    if isinstance(frames, str | bytes) or not isinstance(frames, Iterable):
        raise TypeError(
            f"live takes an iterable of frames, not {frames!r}; "
            "give a camera or an address to stream itself"
        )
    return Feed(partial(iter, frames), is_live=True, may_block=True, may_reuse=True)


def as_feed(source: Any) -> Feed:
    if isinstance(source, Feed):
        return source
    if isinstance(source, VideoSource):
        return Feed(partial(iter, source), source._name, may_block=True, queued=source)
    if isinstance(source, Integral | str | os.PathLike) and not isinstance(source, bool):
        return _named(source)
    if isinstance(source, bytes) or not (
        isinstance(source, Iterable) or hasattr(source, "__getitem__")
    ):
        raise TypeError(
            "stream takes a video, a folder, an image, a camera's number, an address or an "
            f"iterable of frames, not {type(source).__name__}"
        )
    return Feed(partial(iter, source), may_block=True, may_reuse=not isinstance(source, Sequence))


def _named(name: Any) -> Feed:
    found = locate(name)
    if found.pace:
        return Feed(partial(_played, name), found.name, _as_bgr, is_live=True, may_block=True)
    if found.kind in ("photo", "folder"):
        if not (files := find_images(name) if found.kind == "folder" else [Path(name)]):
            raise ValueError(f"the folder {name} has no images; for a video, name the file itself")
        return Feed(partial(iter, files), load=read_photo)
    is_live = found.kind != "video"
    return Feed(found.frames, found.name, _as_bgr, is_live=is_live, may_block=is_live)


def _played(name: str) -> Iterator[Image]:
    """It is the stream that drops frames, and counts them."""
    with VideoSource(name, live_source=False) as source:
        yield from source


def _as_bgr(image: Image) -> Image:
    return image.convert("BGR")
