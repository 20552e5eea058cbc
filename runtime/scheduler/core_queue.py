"""Grants cores to calls, first come, first served."""

import threading
from collections.abc import Sequence

from axfuse.runtime.scheduler.cores import Core, CoreGroup


class Call:
    """One run of a segment, from asking for cores to giving them back."""

    model_id: int | None = None
    choices: Sequence[CoreGroup] = ()
    cores: CoreGroup = ()
    granted: "threading.Lock | None" = None
    """Made only if the call must wait, and released when it has its cores."""


class CoreQueue:
    """Not thread-safe: the scheduler's lock guards it."""

    def __init__(self, most_at_once: int | None) -> None:
        self._most_at_once = most_at_once
        self._waiting: list[Call] = []
        self._running: set[Call] = set()
        self.busy: set[Core] = set()
        self._last_models: dict[Core, int | None] = {}

    def is_idle(self) -> bool:
        return not (self._running or self._waiting)

    def join(self, call: Call) -> None:
        if self._waiting or not self._grant(call, self.busy):
            call.granted = threading.Lock()
            call.granted.acquire()
            self._waiting.append(call)
            self._advance()

    def leave(self, call: Call) -> None:
        """Also safe for a call that is waiting or never joined, as after Ctrl-C."""
        self._running.discard(call)
        self.busy.difference_update(call.cores)
        if self._waiting:
            self._waiting = [other for other in self._waiting if other is not call]
            self._advance()

    def _advance(self) -> None:
        # A waiting call keeps later ones off its cores, or one that needs several would starve.
        reserved = set(self.busy)
        for call in list(self._waiting):
            if self._grant(call, reserved) and call.granted:
                self._waiting.remove(call)
                call.granted.release()
            reserved.update(*([call.cores] if call.cores else call.choices))

    def _grant(self, call: Call, reserved: set[Core]) -> bool:
        """Prefers cores that last ran the same model, and then those that have run none."""

        def cost(cores: CoreGroup) -> tuple[bool, bool]:
            last = self._last_models.get(cores[0])
            return last != call.model_id, last is not None

        if len(self._running) == self._most_at_once:
            return False
        if best := min(filter(reserved.isdisjoint, call.choices), key=cost, default=()):
            call.cores, self._last_models[best[0]] = best, call.model_id
            self.busy.update(best)
            self._running.add(call)
        return bool(best)
