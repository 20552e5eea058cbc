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


class _Clock(threading.local):
    accounted = 0.0
    """This thread's recorded time, by which a step leaves out the steps that it contains."""


open_profiles: list[Profile] = []
_lock = process_lock()
_clock = _Clock()


@contextmanager
def profile() -> Iterator[Profile]:
    """Time every pipeline that runs inside the block."""
    opened = Profile()
    open_profiles.append(opened)
    try:
        yield opened
    finally:
        open_profiles.remove(opened)


def timed(node: Node, step: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        accounted, start = _clock.accounted, time.perf_counter()
        result = step(*arguments)
        seconds = time.perf_counter() - start - (_clock.accounted - accounted)
        _clock.accounted += seconds
        with _lock():
            for opened in open_profiles:
                opened._seconds[node] = opened._seconds.get(node, 0) + seconds
                opened._calls[node] += 1
        return result

    return run


@contextmanager
def untimed() -> Iterator[None]:
    """Leave the block, such as a wait for a core, out of the step that it is in."""
    start = time.perf_counter()
    try:
        yield
    finally:
        _clock.accounted += time.perf_counter() - start


def _on_device(node: Node) -> bool:
    return isinstance(node.operator, Segment)
