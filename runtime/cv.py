"""Photos, videos, folders, cameras and network streams, as sources of images."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from axfuse.ir.dialects.vision.color_formats import ColorFormat
from axfuse.ir.dialects.vision.image import Image
from axfuse.runtime.image_files import SUFFIXES
from axfuse.runtime.video.inputs import find_media, locate
from axfuse.runtime.video.sources import Source, VideoSource

__all__ = [
    "ColorFormat",
    "Image",
    "Source",
    "VideoSource",
    "create_source",
    "frame_count",
    "get_media_files",
    "is_single_image",
    "iter_results",
]

create_source = VideoSource


def iter_results(
    pipeline: Callable[[Any], Any],
    source: int | str | os.PathLike[str] | Iterable[Any],
    *,
    max_frames: int | None = None,
) -> Iterator[tuple[Any, Any]]:
    """`(image, result)`, one frame at a time. A source that you have opened stays open."""
    with ExitStack() as opened:
        if isinstance(source, int | str | os.PathLike):
            size = None if max_frames is None or _is_live(source) else 0
            source = opened.enter_context(VideoSource(source, buffer_size=size))
        for image in islice(source, max_frames):
            yield image, pipeline(image)


def frame_count(source: Any) -> int | None:
    """How many frames a source or a file has, if that is known."""
    if isinstance(source, str | os.PathLike):
        if _is_live(source):
            return None
        with VideoSource(source, buffer_size=0) as opened:
            return frame_count(opened)
    count = getattr(source, "frame_count", None) or 0
    return int(count) if count > 0 else None


def is_single_image(source: Any) -> bool:
    return frame_count(source) == 1


def get_media_files(directory: str | os.PathLike[str]) -> tuple[list[str], bool]:
    """The absolute paths of the photos and videos at any depth, and whether all are photos."""
    if not Path(directory).is_dir():
        raise NotADirectoryError(f"there is no folder at {os.fspath(directory)!r}")
    paths = find_media(Path(directory).absolute())
    return sorted(map(str, paths)), all(path.suffix.lower() in SUFFIXES for path in paths)


def _is_live(name: int | str | os.PathLike[str]) -> bool:
    try:
        return locate(name).is_live
    except FileNotFoundError:  # Opening it gives the error.
        return False
