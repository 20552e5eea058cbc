"""A pipeline's results over a source, which one thread reads while others work on its frames."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from axfuse.ir.parameters import checked, whole
from axfuse.runtime.context import run_with
from axfuse.runtime.pipeline.feeds import Feed
from axfuse.runtime.pipeline.workers import FRAMES_PER_WORKER, Workers, check_reuse, frame_result

_CLOSE_TIMEOUT_SECONDS = 2
"""How long closing waits for a user's iterator, which nothing can interrupt."""


@dataclass(frozen=True)
class Work:
    """What a stream does with each frame."""

    run: Callable[[Any], Any]
    before: Callable[[Any], Any] | None = None
    """Runs on the thread that iterates, and gives the image that `run` takes."""
    after_read: Callable[[], object] | None = None


class Stream:
    """Yields `(image, result)` in order. Leaving a loop over it closes it."""

    def __init__(self, work: Work, feed: Feed, workers: int, max_in_flight: int | None) -> None:
        # A live frame would only grow stale while it waited for a worker.
        is_live = feed.is_live or (feed.queued is not None and feed.queued.is_live)
        limit = workers if is_live else FRAMES_PER_WORKER * workers
        if max_in_flight is not None:
            asked = checked("max_in_flight", max_in_flight, whole(1))
            limit = min(asked, limit) if is_live else asked
        # The threads hold only the queue, so that a forgotten stream is collected.
        threads = 0 if max_in_flight == 1 else min(workers, limit)
        self._queue = _FrameQueue(work, feed, threads, limit)
        self._queued, self._was_left = feed.queued, False
        weakref.finalize(self, self._queue.close)

    @property
    def dropped(self) -> int:
        """How many of a live source's frames were skipped for newer ones."""
        return self._queue.dropped + (self._queued.dropped if self._queued else 0)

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


@dataclass
class _Job:
    number: int
    origin: str
    frame: Any = None
    future: Future[Any] | None = None
    """None until the frame's work has begun."""


class _FrameQueue:
    """The frames between the source and the caller: at most `limit`, and a live source's newest.

    With no `threads`, the caller runs each frame itself.
    """

    def __init__(self, work: Work, feed: Feed, threads: int, limit: int) -> None:
        self.dropped, self.closed = 0, False
        self._work, self._feed, self._limit = work, feed, limit
        self._caller_starts = bool(work.before) or not threads
        with run_with(stream_states={}):
            self._workers = Workers(
                partial(_paired, work.run, None if work.before else feed.load), threads
            )
        self._reader = threading.Thread(
            target=copy_context().run, args=(self._read,), name="axfuse-source", daemon=True
        )
        self._changed = threading.Condition()
        self._jobs: deque[_Job] = deque()
        self._newest: _Job | None = None
        self._ending: _Job | None = None
        """Gives None after the last frame, or raises the source's error."""

    def take(self) -> tuple[Any, Any] | None:
        """The next frame and its result, or None at the end."""
        with self._changed:
            if not self._reader.ident and not self.closed:
                self._reader.start()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self.closed or self._next_job())
                if self.closed or not (job := self._next_job()):
                    return None
            if job.future:
                break
            self._start(job)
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
        if threading.current_thread().name.startswith(("axfuse-frame", "axfuse-source")):
            # The garbage collector may call this on a thread that it would then wait for.
            return threading.Thread(target=self.close).start()
        with self._changed:
            is_first, self.closed, self._newest = not self.closed, True, None
            self._jobs.clear()
            self._changed.notify_all()
        self._workers.close()
        if self._reader.ident and is_first:
            self._reader.join(_CLOSE_TIMEOUT_SECONDS if self._feed.may_block else None)

    def _next_job(self) -> _Job | None:
        """The first frame that the caller must start, or else the oldest one if it is done."""
        for waiting in self._jobs:
            if not (future := waiting.future):
                return waiting
            if future.done() and (future.cancelled() or future.exception()):
                break
        job = self._jobs[0] if self._jobs else self._ending
        return job if job and job.future and job.future.done() else None

    def _start(self, job: _Job) -> None:
        frame, job.frame = job.frame, None
        try:
            if before := self._work.before:
                frame = before(self._feed.load(frame) if self._feed.load else frame)
            job.future = self._workers.submit(frame)
        except Exception as error:
            job.future = Future()
            job.future.set_exception(error)
        job.future.add_done_callback(self._wake)

    def _wake(self, _: object) -> None:
        with self._changed:
            self._changed.notify_all()

    def _read(self) -> None:
        feed, count, outcome = self._feed, 0, Future[None]()
        try:
            with ExitStack() as stack:
                frames = feed.frames()
                if close := getattr(frames, "close", None):
                    stack.callback(close)
                # Only a live source is read while the most frames are in flight.
                in_flight = self._limit if feed.is_live else self._limit - 1
                for frame in check_reuse(frames, in_flight if feed.may_reuse else 0):
                    if self._work.after_read:
                        self._work.after_read()
                    if not self._offer(_Job(count, feed.origin(frame), frame)):
                        break
                    count += 1
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)
        with self._changed:
            self._ending = _Job(count, feed.name, future=outcome)
            self._changed.notify_all()

    def _offer(self, job: _Job) -> bool:
        """Hand a frame over, wait until it is time to read another, and say if one is wanted."""
        with self._changed:
            if self.closed:
                return False
            self.dropped += self._newest is not None
            self._newest = job
            self._dispatch()
            if not self._feed.is_live:
                self._changed.wait_for(lambda: len(self._jobs) < self._limit)
            return not self.closed

    def _dispatch(self) -> None:
        if self._newest and len(self._jobs) < self._limit:
            job, self._newest = self._newest, None
            self._jobs.append(job)
            if not self._caller_starts:
                self._start(job)
        self._changed.notify_all()


def _paired(
    run: Callable[[Any], Any], load: Callable[[Any], Any] | None, frame: Any
) -> tuple[Any, Any]:
    image = load(frame) if load else frame
    return image, run(image)
