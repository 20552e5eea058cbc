"""The pool of helper threads that work on a call beside its caller, divided among the calls."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from queue import SimpleQueue

import numpy as np

from axfuse.ir.support.threads import after_fork, thread_count
from axfuse.runtime.context import run_context, run_with


def single_threaded() -> AbstractContextManager[None]:
    """Use no helper threads in this block. It suits callers that run one frame on each thread."""
    return run_with(single_threaded=True)


class ThreadPool:
    """Helpers start when first needed, and block while there is no job."""

    def __init__(self) -> None:
        self.thread_limit = np.ones(1, np.int64)
        """The threads that each call may use. Helpers beyond it leave the dispatch loop."""
        self.reset()

    def reset(self) -> None:
        self._callers: set[int] = set()
        self._helpers: list[threading.Thread] = []
        self._jobs: SimpleQueue[list[Callable[[], None]]] = SimpleQueue()
        self._spawn_lock = threading.Lock()

    @contextmanager
    def call(self) -> Iterator[int]:
        """Count a call as in flight, and give the threads that it may use, its own included."""
        caller, threads = threading.get_ident(), thread_count()
        try:
            self._callers.add(caller)
            self.thread_limit[0] = share = max(1, threads // len(self._callers))
            context = run_context()
            share = min(share, max(1, threads // context.concurrent_frames))
            yield 1 if context.single_threaded else share
        finally:
            self._callers.discard(caller)
            self.thread_limit[0] = max(1, threads // max(1, len(self._callers)))

    def submit(self, jobs: list[Callable[[], None]]) -> None:
        """Helpers take jobs from the end of the list. Clearing it cancels the rest."""
        if len(self._helpers) < len(jobs):
            self._spawn(len(jobs))
        for _ in range(min(len(jobs), len(self._helpers))):
            self._jobs.put(jobs)

    def _spawn(self, count: int) -> None:
        # Starting a thread fails at the process's limit or at exit. The caller then works alone.
        with self._spawn_lock, suppress(RuntimeError):
            while len(self._helpers) < count:
                helper = threading.Thread(target=self._serve, name="axfuse-helper", daemon=True)
                helper.start()
                self._helpers.append(helper)

    def _serve(self) -> None:
        while True:
            with suppress(IndexError):  # The job was cancelled.
                self._jobs.get().pop()()


POOL = ThreadPool()
after_fork(POOL.reset)
