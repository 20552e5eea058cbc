"""A pipeline's results over a source, which one thread reads while others work on its frames."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple, Self

from axfuse.ir.parameters import checked, whole
from axfuse.runtime.image_files import read_image
from axfuse.runtime.pipeline.sources import Source
from axfuse.runtime.pipeline.workers import FRAMES_PER_WORKER, Workers, check_reuse, frame_result

_CLOSE_TIMEOUT_SECONDS = 2
"""How long closing waits for a user's iterator, which nothing can interrupt."""


class Stream:
    """Yields `(image, result)` in order. Leaving a loop over it closes it."""

    def __init__(
        self, run: Callable[[Any], Any], source: Source, workers: int, max_in_flight: int | None
    ) -> None:
        # A live frame would only grow stale while it waited for a worker.
        limit = workers if source.is_live else FRAMES_PER_WORKER * workers
        if max_in_flight is not None:
            asked = checked("max_in_flight", max_in_flight, whole(1))
            limit = min(asked, limit) if source.is_live else asked
        # The threads hold only the queue, so that a forgotten stream is collected.
        self._queue = _FrameQueue(run, source, min(workers, limit), limit)
        self._was_left = False
        weakref.finalize(self, self._queue.close)

    @property
    def dropped(self) -> int:
        """How many of a live source's frames were skipped for newer ones."""
        return self._queue.dropped

    def close(self) -> None:
        """Stop the threads and release the source."""
        self._queue.close()

    def __next__(self) -> tuple[Any, Any]:
        if (pair := self._take()) is None:
            raise StopIteration
        return pair

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        try:
            while pair := self._take():
                yield pair
        except GeneratorExit:
            self._was_left = not self._queue.closed
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _take(self) -> tuple[Any, Any] | None:
        if self._was_left:
            raise ValueError(
                "this stream closed when a loop over it was left; to read it in parts, use next()"
            )
        pair = None
        try:
            pair = self._queue.take()
        except StopIteration as error:  # It would pass for the end of the stream.
            places = "; ".join(error.__notes__)
            raise RuntimeError(f"a step raised StopIteration: {error} ({places})") from error
        finally:
            if pair is None:
                self.close()
        return pair


class _Job(NamedTuple):
    number: int
    origin: str
    future: Future[Any]


class _FrameQueue:
    """The frames between the source and the caller: at most `limit`, and a live source's newest."""

    def __init__(self, run: Callable[[Any], Any], source: Source, workers: int, limit: int) -> None:
        self.dropped, self.closed = 0, False
        self._source, self._limit = source, limit
        self._workers = Workers(partial(_paired, run, source.are_files), workers)
        self._reader = threading.Thread(
            target=copy_context().run, args=(self._read,), name="axfuse-source", daemon=True
        )
        self._changed = threading.Condition()
        self._jobs: deque[_Job] = deque()
        self._newest: tuple[int, Any] | None = None
        self._ending: _Job | None = None
        """Gives None after the last frame, or raises the source's error."""

    def take(self) -> tuple[Any, Any] | None:
        """The next frame and its result, or None at the end."""
        with self._changed:
            if not self._reader.ident and not self.closed:
                self._reader.start()
            self._changed.wait_for(lambda: self._jobs or self._ending or self.closed)
            job = self._jobs[0] if self._jobs else self._ending
            if self.closed or job is None:
                return None
        try:
            pair: tuple[Any, Any] | None = frame_result(job.future.result, job.number, job.origin)
        except CancelledError:
            if self.closed:
                return None
            raise
        with self._changed:
            if self._jobs:
                self._jobs.popleft()
                self._dispatch()
        return pair

    def close(self) -> None:
        if threading.current_thread().name.startswith("axfuse-"):
            # The garbage collector may call this on a thread that it would then wait for.
            return threading.Thread(target=self.close).start()
        with self._changed:
            is_first, self.closed, self._newest = not self.closed, True, None
            self._jobs.clear()
            self._changed.notify_all()
        self._workers.close()
        if self._reader.ident and is_first:
            self._reader.join(_CLOSE_TIMEOUT_SECONDS if self._source.may_block else None)

    def _read(self) -> None:
        count, outcome = 0, Future[None]()
        try:
            with ExitStack() as stack:
                frames = self._source.frames()
                if close := getattr(frames, "close", None):
                    stack.callback(close)
                # Only a live source is read while the most frames are in flight.
                in_flight = self._limit if self._source.is_live else self._limit - 1
                for frame in check_reuse(frames, in_flight if self._source.may_reuse else 0):
                    if not self._offer(count, frame):
                        break
                    count += 1
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)
        with self._changed:
            self._ending = _Job(count, self._source.name, outcome)
            self._changed.notify_all()

    def _offer(self, number: int, frame: Any) -> bool:
        """Hand a frame over, wait until it is time to read another, and say if one is wanted."""
        with self._changed:
            if self.closed:
                return False
            self.dropped += self._newest is not None
            self._newest = number, frame
            self._dispatch()
            if not self._source.is_live:
                self._changed.wait_for(lambda: len(self._jobs) < self._limit)
            return not self.closed

    def _dispatch(self) -> None:
        if self._newest and len(self._jobs) < self._limit:
            (number, frame), self._newest = self._newest, None
            origin = str(frame) if self._source.are_files else self._source.name
            self._jobs.append(_Job(number, origin, self._workers.submit(frame)))
        self._changed.notify_all()


def _paired(run: Callable[[Any], Any], is_file: bool, frame: Any) -> tuple[Any, Any]:
    image = read_image(frame) if is_file else frame
    return image, run(image)
