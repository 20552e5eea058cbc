"""The run context: what a call inherits from the code around it.

Worker threads start with a copy of their creator's. The IR cannot import the runtime, so the frame
of an `op.frame_context` block is kept beside the image operators that read it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from axfuse.runtime.pipeline.ordering import Ticket


class RunContext(NamedTuple):
    scheduler: object = None
    """The scheduler of the innermost `scheduler.create` block."""
    ticket: Ticket | None = None
    """This frame's position in its batch or stream."""
    concurrent_frames: int = 1
    """How many frames may run at once, and so divide the CPU threads."""
    single_threaded: bool = False
    """Whether the emulator must stay on the calling thread."""
    stream_states: dict[int, Any] | None = None
    """Inside a stream, what each tracker remembers of that stream, by the operator's id."""


_context: ContextVar[RunContext] = ContextVar("run_context", default=RunContext())  # noqa: B039
run_context = _context.get


@contextmanager
def run_with(**changes: Any) -> Iterator[None]:
    """Replace some fields of the run context for the length of a block."""
    outer = _context.get()
    _context.set(outer._replace(**changes))
    try:
        yield
    finally:
        _context.set(outer)  # `reset` would fail if the block ends on another thread.
