"""Runs many frames, one on each thread, and keeps their order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from axfuse.runtime.emulator.team import single_threaded


def in_order(run: Callable[[Any], Any], frames: Iterable[Any], workers: int) -> Iterator[Any]:
    """Each frame's result. Frames are read only a little ahead, and the first error ends it."""
    if workers <= 1:
        yield from (_numbered(run, index, frame) for index, frame in enumerate(frames))
        return
    pending: deque[Future[Any]] = deque()
    pool = ThreadPoolExecutor(workers, "axfuse-frame")
    try:
        for index, frame in enumerate(frames):
            with single_threaded():
                context = copy_context()
            pending.append(pool.submit(context.run, _numbered, run, index, frame))
            if len(pending) >= 2 * workers:  # A frame in reserve for each keeps them busy.
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _numbered(run: Callable[[Any], Any], index: int, frame: Any) -> Any:
    try:
        return run(frame)
    except Exception as error:
        error.add_note(f"in frame {index}, counting from 0")
        raise
