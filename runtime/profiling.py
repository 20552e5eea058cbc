"""Where the time goes, step by step."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from axfuse.ir.dialects.device.boundary import Segment
from axfuse.ir.graph import Node
from axfuse.ir.support.threads import process_lock


class Profile:
    """Times are summed over every call, in every thread, made while the profile was open."""

    def __init__(self) -> None:
        self._seconds: dict[Node, float] = {}
        self._calls: Counter[Node] = Counter()

    @property
    def device_seconds(self) -> float:
        return sum(seconds for node, seconds in self._seconds.items() if _on_device(node))

    @property
    def host_seconds(self) -> float:
        return sum(seconds for node, seconds in self._seconds.items() if not _on_device(node))

    def steps(self) -> list[tuple[str, str, float]]:
        """Each step's label, `"host"` or `"device"`, and seconds, in the order of first use."""
        return [
            (node.label, "device" if _on_device(node) else "host", seconds)
            for node, seconds in self._seconds.items()
        ]

    def __str__(self) -> str:
        width = max((len(node.label) for node in self._seconds), default=4)
        total = sum(self._seconds.values())
        lines = [f"{'step':{width}}  where   calls  ms/call  share"]
        for node, seconds in self._seconds.items():
            where, calls = "device" if _on_device(node) else "host", self._calls[node]
            lines.append(
                f"{node.label:{width}}  {where:6}  {calls:5}  "
                f"{1000 * seconds / calls:7.3f}  {seconds / (total or 1):5.0%}"
            )
        host, device = 1000 * self.host_seconds, 1000 * self.device_seconds
        return "\n".join([*lines, f"in all: host {host:.2f} ms, device {device:.2f} ms"])


class _ThreadClock(threading.local):
    recorded = 0.0
    """The time already recorded on this thread, so that a step can leave out its nested steps."""


class Profiler:
    """A profile sees every thread's calls, so this belongs to the process, not to a run context."""

    def __init__(self) -> None:
        self.profiles: list[Profile] = []
        self._lock = process_lock()
        self._clock = _ThreadClock()

    def timed(self, node: Node, kernel: Callable[..., Any]) -> Callable[..., Any]:
        clock = self._clock

        def run(*arguments: Any) -> Any:
            recorded, start = clock.recorded, time.perf_counter()
            result = kernel(*arguments)
            seconds = time.perf_counter() - start - (clock.recorded - recorded)
            clock.recorded += seconds
            with self._lock():
                for opened in self.profiles:
                    opened._seconds[node] = opened._seconds.get(node, 0) + seconds
                    opened._calls[node] += 1
            return result

        return run

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave a block, such as a wait for a core, out of the time of the step around it."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self._clock.recorded += time.perf_counter() - start


profiler = Profiler()


@contextmanager
def profile() -> Iterator[Profile]:
    """Time every pipeline that runs inside the block."""
    profiler.profiles.append(opened := Profile())
    try:
        yield opened
    finally:
        profiler.profiles.remove(opened)


def _on_device(node: Node) -> bool:
    return isinstance(node.operator, Segment)
