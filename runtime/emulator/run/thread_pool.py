"""The helper threads that share a frame with its caller, and how many of them a call may have."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from queue import SimpleQueue

import numpy as np

from axfuse.ir.support.threads import after_fork, thread_count
from axfuse.runtime.context import run_context, run_with


def single_threaded() -> AbstractContextManager[None]:
    """Run this context's frames without helpers, because other threads have frames of their own."""
    return run_with(single_threaded=True)


class ThreadPool:
    """Helpers start when first needed, and block while there is no job."""

    def __init__(self) -> None:
        self.share = np.ones(1, np.int64)
        """The threads that each call in flight may have. Helpers beyond it leave their frames."""
        self.reset()

    def reset(self) -> None:
        self._callers: set[int] = set()
        self._helpers: list[threading.Thread] = []
        self._jobs: SimpleQueue[list[Callable[[], None]]] = SimpleQueue()
        self._hiring = threading.Lock()

    @contextmanager
    def call(self) -> Iterator[int]:
        """Count a call as in flight, and give the threads that it may use, its own included."""
        caller, threads = threading.get_ident(), thread_count()
        try:
            self._callers.add(caller)
            self.share[0] = share = max(1, threads // len(self._callers))
            context = run_context()
            share = min(share, max(1, threads // context.concurrent_frames))
            yield 1 if context.single_threaded else share
        finally:
            self._callers.discard(caller)
            self.share[0] = max(1, threads // max(1, len(self._callers)))

    def offer(self, jobs: list[Callable[[], None]]) -> None:
        """Helpers take jobs from the end of the list. Clearing it withdraws the rest."""
        if len(self._helpers) < len(jobs):
            self._hire(len(jobs))
        for _ in range(min(len(jobs), len(self._helpers))):
            self._jobs.put(jobs)

    def _hire(self, count: int) -> None:
        # A process may be refused a thread, at its limit or at exit. The caller can do without.
        with self._hiring, suppress(RuntimeError):
            while len(self._helpers) < count:
                helper = threading.Thread(target=self._serve, name="axfuse-helper", daemon=True)
                helper.start()
                self._helpers.append(helper)

    def _serve(self) -> None:
        while True:
            with suppress(IndexError):  # The job was withdrawn.
                self._jobs.get().pop()()


POOL = ThreadPool()
after_fork(POOL.reset)
