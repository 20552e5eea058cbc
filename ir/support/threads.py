"""How many CPU threads axfuse, and the libraries that it calls, may use; and forking among them."""

import os
import threading
from collections.abc import Callable


def thread_count() -> int:
    """`AXFUSE_THREADS`, or else the CPUs available to this process."""
    affinity = getattr(os, "sched_getaffinity", None)
    return requested_threads() or (len(affinity(0)) if affinity else os.cpu_count() or 1)


def requested_threads() -> int | None:
    setting = os.environ.get("AXFUSE_THREADS", "").strip()
    if not setting:
        return None
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"AXFUSE_THREADS must be a whole number of 1 or more, not {setting!r}")
    return int(setting)


def fork_safe_lock() -> "threading.RLock":
    """A lock that `fork` waits for, so that no child inherits half of the work that it guards.

    `fork` takes the newest first, so code that holds one may take only those made before it.
    """
    lock = threading.RLock()
    _at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def process_lock() -> "Callable[[], threading.Lock]":
    """Call it for this process's own lock, which no thread of a forked parent can have held.

    It suits work that a child can simply do again, and any number of them nest in any order.
    """
    locks: dict[int, threading.Lock] = {}
    return lambda: locks.setdefault(os.getpid(), threading.Lock())


def after_fork(reset: Callable[[], None]) -> None:
    """Call `reset` in each forked child, which has none of its parent's other threads."""
    _at_fork(after_in_child=reset)


def _at_fork(**hooks: Callable[[], object]) -> None:
    if register := getattr(os, "register_at_fork", None):
        register(**hooks)
