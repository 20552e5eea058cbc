"""Runs many frames, one on each thread, and keeps their order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np

from axfuse.ir.support.threads import thread_count
from axfuse.ir.types import Array
from axfuse.runtime import scheduler
from axfuse.runtime.context import run_context, run_with
from axfuse.runtime.pipeline.ordering import FrameOrder, Ticket

FRAMES_PER_WORKER = 2
"""One running and one queued, so that no worker waits for the source."""


def default_workers() -> int:
    return scheduler.current().num_workers or thread_count()


class _SameThread(Executor):
    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        future = Future[Any]()
        future.set_result(function(*arguments))
        return future


class Workers:
    """Threads that take a frame each, with the context variables of the code that made them.

    With a `count` of 0, each frame runs on the thread that submits it.
    """

    def __init__(self, run: Callable[[Any], Any], count: int) -> None:
        self._run, self._count, self._order = run, count or 1, FrameOrder()
        self._pool = ThreadPoolExecutor(count, "axfuse-frame") if count else _SameThread()
        self._variables = copy_context()

    def submit(self, frame: Any) -> Future[Any]:
        return self._pool.submit(self._variables.copy().run, self._work, frame, self._order.issue())

    def close(self) -> None:
        """Drop the frames that have not begun, and wait for the others."""
        self._order.cancel()
        self._pool.shutdown(cancel_futures=True)

    def _work(self, frame: Any, ticket: Ticket) -> Any:
        frames = self._count * run_context().concurrent_frames
        try:
            with run_with(ticket=ticket, concurrent_frames=frames):
                return self._run(frame)
        except BaseException:
            self._order.cancel(ticket)
            raise
        finally:
            self._order.retire(ticket)


def run_batch(run: Callable[[Any], Any], frames: Iterable[Any], count: int) -> list[Any]:
    """Each frame's result. Frames are read only a little ahead, and the first error ends it."""
    if count <= 1:
        return [frame_result(partial(run, frame), index) for index, frame in enumerate(frames)]
    results: list[Any] = []
    pending: deque[Future[Any]] = deque()
    with closing(Workers(run, count)) as workers:
        for frame in check_reuse(frames, FRAMES_PER_WORKER * count - 1):
            pending.append(workers.submit(frame))
            if len(pending) >= FRAMES_PER_WORKER * count:
                results.append(frame_result(pending.popleft().result, len(results)))
        for future in pending:
            results.append(frame_result(future.result, len(results)))
    return results


def check_reuse(frames: Iterable[Any], in_flight: int) -> Iterator[Any]:
    """The frames, with an error if one overwrites any of the `in_flight` frames before it.

    Copying a large frame takes as long as a small model. So only the first frames, and those that
    share memory with a recent one, are copied for comparison.
    """
    may_reuse = in_flight and not isinstance(frames, Sequence | np.ndarray)
    recent: deque[tuple[Array, bytes | None]] = deque(maxlen=in_flight)
    for index, frame in enumerate(frames):
        if may_reuse and isinstance(frame, np.ndarray):
            shared = [(x, was) for x, was in recent if np.may_share_memory(frame, x)]
            if any(was and x.tobytes() != was for x, was in shared[-1:]):
                raise ValueError(
                    "the source wrote a frame over an earlier one that was still in use, "
                    "so results may belong to the wrong frame; yield frame.copy()"
                )
            recent.append((frame, frame.tobytes() if shared or index < in_flight else None))
        yield frame


def frame_result(result: Callable[[], Any], index: int, origin: str = "") -> Any:
    """Call `result`, and add to its error a note that says which frame it was."""
    try:
        return result()
    except Exception as error:
        error.add_note(f"in frame {index}, counting from 0" + (origin and f", from {origin}"))
        raise
