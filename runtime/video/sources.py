"""Sources that decode ahead of their reader, into a bounded queue."""

import errno
import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Self

from axfuse.ir.dialects.vision.image import Image
from axfuse.ir.parameters import checked, one_of, optional, whole
from axfuse.runtime.video.inputs import locate
from axfuse.runtime.video.readers import Reader, Report

_FILE_BUFFER, _LIVE_BUFFER = 30, 2
_PATIENCE_SECONDS = 1
"""How long a live input that was told to wait does so."""
_CLOSE_TIMEOUT_SECONDS = 2
"""How long closing waits for a read, which nothing can interrupt."""


class SourceError(OSError, RuntimeError):
    """An input cannot be opened. Voyager's scripts expect a `RuntimeError`."""


class Source(ABC):
    """An iterable of images."""

    @abstractmethod
    def __iter__(self) -> Iterator[Image]: ...

    @property
    def fps(self) -> float:
        """0 if it has no rate."""
        return 0.0

    @property
    def frame_count(self) -> int:
        """0 if it is not known."""
        return 0


class VideoSource(Source):
    """The frames of a photo, video, folder, camera or address. A second loop goes on reading.

    `event_callback(code, message)` hears of each damaged frame, which is then skipped, and of the
    error that ends the source. `live_source` says whether a full queue drops its oldest frame.
    """

    def __init__(
        self,
        input_path: int | str | os.PathLike[str],
        event_callback: Report | None = None,
        buffer_size: int | None = None,
        backend: str = "ffmpeg",
        live_source: bool | None = None,
    ) -> None:
        as_bgr = checked("backend", backend, one_of("ffmpeg", "opencv")) == "opencv"
        size = checked("buffer_size", buffer_size, optional(whole(0)))
        try:
            found = locate(input_path)
            self._is_live = found.is_live if live_source is None else bool(live_source)
            self._may_drop = self._is_live or found.is_live
            if size == 0 and self._may_drop:
                raise ValueError("a live source needs a buffer_size of 1 or more")
            reader = replace(found, is_live=self._may_drop).open(event_callback)
        except (OSError, ValueError) as error:
            raise SourceError(error) from error
        self._name, self._fps, self._frame_count = found.name, reader.fps, reader.frame_count
        if isinstance(found.pace, float):
            self._fps = found.pace
        if size is None:
            has_queue = self._may_drop or found.kind not in ("photo", "folder")
            size = _LIVE_BUFFER if self._is_live else _FILE_BUFFER * has_queue
        frames = _reported(reader, event_callback, as_bgr)
        patience = 0 if self._is_live else _PATIENCE_SECONDS if self._may_drop else None
        # The thread holds only the queue, so that a forgotten source is collected.
        self._queue = _Queue(frames, size, patience, found.pace) if size else _NoQueue(frames)
        weakref.finalize(self, self._queue.close)

    @property
    def fps(self) -> float:
        return self._fps

    @property
    def frame_count(self) -> int:
        """What the file states or its length suggests, or 0."""
        return self._frame_count

    @property
    def dropped(self) -> int:
        """How many frames a full queue has lost."""
        return self._queue.dropped

    @property
    def is_live(self) -> bool:
        return self._is_live

    @property
    def may_drop(self) -> bool:
        return self._may_drop

    @property
    def buffer_size(self) -> int:
        return self._queue.size

    def queue_depth(self) -> int | None:
        """How many frames are waiting, or None if there is no queue."""
        return self._queue.depth()

    def close(self) -> None:
        self._queue.close()

    def __iter__(self) -> Iterator[Image]:
        while (image := self._queue.take()) is not None:
            yield image

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _reported(reader: Reader, report: Report | None, as_bgr: bool) -> Generator[Image, None, None]:
    with closing(reader):
        try:
            for image in reader.frames():
                yield image.convert("BGR") if as_bgr else image
        except OSError as error:
            if report:
                code = errno.ETIMEDOUT if isinstance(error, TimeoutError) else errno.EIO
                report(error.errno or code, str(error))
            raise


class _NoQueue:
    """Decodes each frame when it is asked for."""

    size = dropped = 0

    def __init__(self, frames: Generator[Image, None, None]) -> None:
        self._frames, self._reading = frames, threading.RLock()

    def depth(self) -> None:
        return None

    def take(self) -> Image | None:
        with self._reading:
            return next(self._frames, None)

    def close(self) -> None:
        with self._reading:
            self._frames.close()


class _Queue:
    """Once it is full, its thread waits for `patience` seconds, and then drops the oldest frame."""

    def __init__(
        self,
        frames: Generator[Image, None, None],
        size: int,
        patience: float | None,
        pace: float | str | None,
    ) -> None:
        self.size, self.dropped, self._patience, self._pace = size, 0, patience, pace
        self._images: deque[Image] = deque(maxlen=size)
        self._changed = threading.Condition()
        self._closed = self._has_ended = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(
            target=self._fill, args=(frames,), name="axfuse-decoder", daemon=True
        )
        self._thread.start()

    def depth(self) -> int:
        return len(self._images)

    def take(self) -> Image | None:
        with self._changed:
            self._changed.wait_for(lambda: self._images or self._has_ended or self._closed)
            if self._images:
                self._changed.notify_all()
                return self._images.popleft()
            error, self._error = self._error, None
        if error and not self._closed:
            raise error
        return None

    def close(self) -> None:
        with self._changed:
            is_first, self._closed = not self._closed, True
            self._images.clear()
            self._changed.notify_all()
        if is_first and self._thread is not threading.current_thread():
            self._thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _fill(self, frames: Generator[Image, None, None]) -> None:
        try:
            with closing(frames):
                for image in self._paced(frames) if self._pace else frames:
                    if not self._put(image):
                        break
        except BaseException as error:
            self._error = error
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def _paced(self, frames: Iterator[Image]) -> Iterator[Image]:
        start = time.monotonic()
        for number, image in enumerate(frames):
            own = (image.presentation_timestamp or 0) / 1e6
            due = start + (number / self._pace if isinstance(self._pace, float) else own)
            with self._changed:
                self._changed.wait_for(lambda: self._closed, due - time.monotonic())
            yield image

    def _put(self, image: Image) -> bool:
        """Says whether more are wanted."""
        with self._changed:
            has_room = self._changed.wait_for(lambda: len(self._images) < self.size, self._patience)
            if not self._closed:
                self.dropped += not has_room
                self._images.append(image)
                self._changed.notify_all()
            return not self._closed
