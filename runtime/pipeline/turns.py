"""Lets frames overlap while each stateful operator sees them in order, one at a time."""

import threading
from concurrent.futures import CancelledError
from contextvars import ContextVar
from dataclasses import dataclass, field

from axfuse.ir.operator import Operator


@dataclass(eq=False)
class Turn:
    """One frame's place in the line."""

    line: "Line"
    passed: set[int] = field(default_factory=set)
    """The ids of the operators that this frame will not call again."""
    owner: object = None
    """The outermost executor. Those that its steps call cannot know which call is the last."""
    cancelled: bool = False


current_turn: ContextVar[Turn | None] = ContextVar("current_turn", default=None)


class Line:
    """The unfinished frames, oldest first."""

    def __init__(self) -> None:
        self._turns: list[Turn] = []
        self._moved = threading.Condition()
        self._closed = False

    def join(self) -> Turn:
        with self._moved:
            self._turns.append(turn := Turn(self, cancelled=self._closed))
            return turn

    def wait(self, turn: Turn, operator: Operator) -> None:
        """Block until every earlier frame is done with the operator."""

        def is_next() -> bool:
            ahead = self._turns[: self._turns.index(turn)]
            return all(id(operator) in other.passed for other in ahead)

        with self._moved:
            self._moved.wait_for(lambda: turn.cancelled or is_next())
        if turn.cancelled:
            raise CancelledError

    def release(self, turn: Turn, operators: list[Operator]) -> None:
        with self._moved:
            turn.passed.update(map(id, operators))
            self._moved.notify_all()

    def leave(self, turn: Turn) -> None:
        with self._moved:
            self._turns.remove(turn)
            self._moved.notify_all()

    def close(self, at: Turn | None = None) -> None:
        """Cancel this frame and all later ones, whose results nobody will see."""
        with self._moved:
            self._closed = True
            for turn in self._turns[self._turns.index(at) if at else 0 :]:
                turn.cancelled = True
            self._moved.notify_all()
