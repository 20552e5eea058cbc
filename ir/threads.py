"""How many CPU threads axfuse, and the libraries that it calls, may use."""

import os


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
