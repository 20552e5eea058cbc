"""Lets frames overlap while each stateful operator sees them in order, one at a time."""

import threading
from concurrent.futures import CancelledError
from dataclasses import dataclass, field

from axfuse.ir.operator import Operator


@dataclass(eq=False)
class Ticket:
    """One frame's position in a `FrameOrder`."""

    order: "FrameOrder"
    released: set[int] = field(default_factory=set)
    """The ids of the operators that this frame will not call again."""
    executor: object = None
    """The outermost executor, which alone knows when an operator is called for the last time."""
    cancelled: bool = False


class FrameOrder:
    """The unfinished frames of one batch or stream, oldest first."""

    def __init__(self) -> None:
        self._tickets: list[Ticket] = []
        self._changed = threading.Condition()
        self._closed = False

    def issue(self) -> Ticket:
        with self._changed:
            self._tickets.append(ticket := Ticket(self, cancelled=self._closed))
            return ticket

    def wait(self, ticket: Ticket, operator: Operator) -> None:
        """Block until every earlier frame is done with the operator."""

        def is_next() -> bool:
            earlier = self._tickets[: self._tickets.index(ticket)]
            return all(id(operator) in other.released for other in earlier)

        with self._changed:
            self._changed.wait_for(lambda: ticket.cancelled or is_next())
        if ticket.cancelled:
            raise CancelledError

    def release(self, ticket: Ticket, operators: list[Operator]) -> None:
        with self._changed:
            ticket.released.update(map(id, operators))
            self._changed.notify_all()

    def retire(self, ticket: Ticket) -> None:
        with self._changed:
            self._tickets.remove(ticket)
            self._changed.notify_all()

    def cancel(self, first: Ticket | None = None) -> None:
        """Cancel `first` and all later frames, or else every frame."""
        with self._changed:
            self._closed = True
            for ticket in self._tickets[self._tickets.index(first) if first else 0 :]:
                ticket.cancelled = True
            self._changed.notify_all()
