"""Lends cores to calls, in the order in which they came."""

import threading
from collections.abc import Sequence

from axfuse.runtime.scheduler.cores import Core, Seat


class Turn:
    """One call, from asking for a seat to leaving it."""

    tenant: object = None
    choices: Sequence[Seat] = ()
    seat: Seat = ()
    granted: "threading.Lock | None" = None
    """Made only if the call must wait, and released when it has its seat."""


class Turns:
    """Its owner holds a lock around every use."""

    def __init__(self, most_at_once: int | None) -> None:
        self._most_at_once = most_at_once
        self._waiting: list[Turn] = []
        self._running: set[Turn] = set()
        self.busy: set[Core] = set()
        self._last_tenants: dict[Core, object] = {}

    def is_idle(self) -> bool:
        return not (self._running or self._waiting)

    def join(self, turn: Turn) -> None:
        if self._waiting or not self._seat(turn, self.busy):
            turn.granted = threading.Lock()
            turn.granted.acquire()
            self._waiting.append(turn)
            self._advance()

    def leave(self, turn: Turn) -> None:
        """Safe at any stage, since an interrupt may come at any."""
        self._running.discard(turn)
        self.busy.difference_update(turn.seat)
        if self._waiting:
            self._waiting = [other for other in self._waiting if other is not turn]
            self._advance()

    def _advance(self) -> None:
        # A waiting call keeps later ones off its cores, or one that needs several would starve.
        barred = set(self.busy)
        for turn in list(self._waiting):
            if self._seat(turn, barred) and turn.granted:
                self._waiting.remove(turn)
                turn.granted.release()
            barred.update(*([turn.seat] if turn.seat else turn.choices))

    def _seat(self, turn: Turn, barred: set[Core]) -> bool:
        """A core that last ran the same model is best, and then one that has run none."""
        if len(self._running) == self._most_at_once:
            return False
        best: Seat = ()
        for seat in turn.choices:
            if barred.isdisjoint(seat):
                last = self._last_tenants.get(seat[0])
                if last == turn.tenant:
                    best = seat
                    break
                if not best or (last is None and best[0] in self._last_tenants):
                    best = seat
        if best:
            turn.seat, self._last_tenants[best[0]] = best, turn.tenant
            self.busy.update(best)
            self._running.add(turn)
        return bool(best)
