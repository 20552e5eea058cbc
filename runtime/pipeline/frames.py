"""Runs many frames, one on each thread, and keeps their order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np

from axfuse.ir.support.threads import thread_count
from axfuse.ir.types import Array
from axfuse.runtime.emulator.run.thread_pool import frames_at_once, side_by_side
from axfuse.runtime.pipeline.turns import Line, Turn, current_turn
from axfuse.runtime.scheduler.scheduler import current

FRAMES_PER_WORKER = 2
"""A frame in reserve for each keeps them busy."""

_WHOLE_FRAMES, _SAMPLED_VALUES = 4, 1021


def default_workers() -> int:
    return current().num_workers or thread_count()


class Workers:
    """Threads that take a frame each, in the context of the code that made them."""

    def __init__(self, run: Callable[[Any], Any], count: int) -> None:
        self._run, self._line = run, Line()
        self._pool = ThreadPoolExecutor(count, "axfuse-frame")
        with side_by_side(count * frames_at_once()):
            self._context = copy_context()

    def submit(self, frame: Any) -> Future[Any]:
        return self._pool.submit(self._context.copy().run, self._work, frame, self._line.join())

    def close(self) -> None:
        """Drop the frames that have not begun, and wait for the others."""
        self._line.close()
        self._pool.shutdown(cancel_futures=True)

    def _work(self, frame: Any, turn: Turn) -> Any:
        current_turn.set(turn)
        try:
            return self._run(frame)
        except BaseException:
            self._line.close(at=turn)
            raise
        finally:
            self._line.leave(turn)


def run_batch(run: Callable[[Any], Any], frames: Iterable[Any], count: int) -> list[Any]:
    """Each frame's result. Frames are read only a little ahead, and the first error ends it."""
    if count <= 1:
        return [naming(partial(run, frame), index) for index, frame in enumerate(frames)]
    results: list[Any] = []
    pending: deque[Future[Any]] = deque()
    with closing(Workers(run, count)) as workers:
        for frame in refusing_reuse(frames, FRAMES_PER_WORKER * count - 1):
            pending.append(workers.submit(frame))
            if len(pending) >= FRAMES_PER_WORKER * count:
                results.append(naming(pending.popleft().result, len(results)))
        for future in pending:
            results.append(naming(future.result, len(results)))
    return results


def refusing_reuse(frames: Iterable[Any], in_use: int) -> Iterator[Any]:
    """The frames, with an error if one overwrites any of the `in_use` before it.

    Copying each would be safe too, but a large frame takes as long as a small model. A source that
    reuses buffers does so from its start, so only the first frames are kept whole.
    """
    recent: deque[tuple[Array, int, bytes]] = deque(maxlen=in_use)
    for index, frame in enumerate(frames):
        if isinstance(frame, np.ndarray) and in_use:
            shared = (kept for kept in recent if np.may_share_memory(frame, kept[0]))
            if any(_sample(x, step) != was for x, step, was in shared):
                raise ValueError(
                    "the source wrote a frame over an earlier one that was still in use, "
                    "so results may belong to the wrong frame; yield frame.copy()"
                )
            step = 1 if index < _WHOLE_FRAMES else frame.size // _SAMPLED_VALUES | 1
            recent.append((frame, step, _sample(frame, step)))
        yield frame


def _sample(frame: Array, step: int) -> bytes:
    return (frame if step == 1 else frame.flat[::step]).tobytes()


def naming(result: Callable[[], Any], index: int, origin: str = "") -> Any:
    """A frame's result. Its error keeps its type, and says which frame it was."""
    try:
        return result()
    except Exception as error:
        _amend(error, f"in frame {index}, counting from 0" + (origin and f", from {origin}"))
        raise


def _amend(error: Exception, place: str) -> None:
    """Add to the message, unless the arguments are data, as a `KeyError`'s are."""
    is_plain = type(error).__str__ in (BaseException.__str__, OSError.__str__, NameError.__str__)
    is_plain |= type(error) is AttributeError
    if isinstance(error, OSError) and error.strerror:
        error.strerror += f" ({place})"
    elif is_plain and list(map(type, error.args)) in ([], [str]):
        error.args = (f"{str(error).rstrip()} ({place})".lstrip(),)
    if place not in str(error):
        error.add_note(place)
