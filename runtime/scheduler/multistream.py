"""Reads several streams of `(image, result)` at once."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, suppress
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, TypeAlias

from axfuse.ir.parameters import checked, one_of

Streams: TypeAlias = Iterable[Iterable[tuple[Any, Any]]]
Arrival: TypeAlias = tuple[int, Any, Any]
"""A stream's index, an image and its result. A stream ends with no image, and its error or None."""
Callback: TypeAlias = Callable[[int, Any, Any], object]

_STOP_SECONDS = 5


class Multistream:
    """A scheduler's ways to read several streams. Each closes them when it ends."""

    def as_available(
        self, streams: Streams, *, keep_going: bool = False
    ) -> Generator[Arrival, None, None]:
        """Results as they come. A failure is yielded, and then raised: at once, or with
        `keep_going` when the other streams have ended.
        """
        streams, arrivals, errors = list(streams), SimpleQueue[Arrival](), []
        turns = [threading.Semaphore(0) for _ in streams]

        # Each stream offers one result at a time, so that a fast one cannot crowd out the others.
        def offer(index: int, image: Any, result: Any) -> None:
            arrivals.put((index, image, result))
            turns[index].acquire()

        readers, running = _Readers(streams, offer), len(streams)
        try:
            while running:
                index, image, result = arrival = arrivals.get()
                if image is None and result is not None:
                    errors.append(result)
                    if not keep_going:
                        # The others' finished results come first.
                        yield from [arrivals.get() for _ in range(arrivals.qsize())]
                        running = 1
                turns[index].release()
                running -= image is None
                yield arrival
        finally:
            readers.stopping.set()
            for turn in turns:
                turn.release(2)  # For a result under way, and for the stream's end.
            readers.close()
        if errors:
            raise errors[0]

    def round_robin(self, streams: Streams) -> Generator[Arrival, None, None]:
        """Results in strict turn. A failure is yielded, and raised when the others have ended."""
        streams, errors = list(streams), []
        running = {index: _arrivals(index, stream) for index, stream in enumerate(streams)}
        try:
            while running:
                for index in list(running):
                    _, image, result = arrival = next(running[index])
                    if image is None:
                        del running[index]
                        errors += [result] * (result is not None)
                    yield arrival
        finally:
            for stream in streams:
                _close(stream)
        if errors:
            raise errors[0]

    def with_callback(self, streams: Streams, callback: Callback) -> None:
        """Call back on each stream's own thread. The first error stops all, and is raised."""
        streams, outcomes = list(streams), SimpleQueue[BaseException | None]()

        def deliver(index: int, image: Any, result: Any) -> None:
            try:
                callback(index, image, result)
            except BaseException as error:
                outcomes.put(error)
                raise
            if image is None:
                outcomes.put(result)

        with closing(_Readers(streams, deliver)):
            for _ in streams:
                if (error := outcomes.get()) is not None:
                    raise error

    def multistream(
        self, streams: Streams, *, order: str = "as_available", on_frame: Callback | None = None
    ) -> Generator[Arrival, None, None] | None:
        """The results in one of the two orders, or else each of them given to `on_frame`."""
        in_turn = checked("order", order, one_of("as_available", "round_robin")) == "round_robin"
        arrivals = self.round_robin(streams) if in_turn else self.as_available(streams)
        if on_frame is None:
            return arrivals
        with closing(arrivals):
            for arrival in arrivals:
                on_frame(*arrival)
        return None


def _arrivals(index: int, stream: Iterable[tuple[Any, Any]]) -> Generator[Arrival, None, None]:
    failure = None
    try:
        for image, result in stream:
            yield index, image, result
    except Exception as error:
        error.add_note(f"in stream {index}")
        failure = error
    yield index, None, failure


def _close(stream: object) -> None:
    if close := getattr(stream, "close", None):
        close()


class _Readers:
    """A thread for each stream, which hands `deliver` each result, and last the stream's end."""

    def __init__(self, streams: Sequence[Iterable[tuple[Any, Any]]], deliver: Callback) -> None:
        self._streams, self._deliver = streams, deliver
        self.stopping = threading.Event()
        self._threads = [_started(self._read, index) for index in range(len(streams))]

    def close(self) -> None:
        self.stopping.set()
        # Closing a stream wakes its thread. A generator can only be closed by the one that runs it.
        closers = [_started(_close, x) for x in self._streams if not isinstance(x, Generator)]
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads + closers:
            thread.join(max(deadline - time.monotonic(), 0))

    def _read(self, index: int) -> None:
        stream, failure = self._streams[index], None
        try:
            for image, result in stream:
                if not self.stopping.is_set():
                    self._deliver(index, image, result)
                if self.stopping.is_set():
                    break
            _close(stream)
        except BaseException as error:
            error.add_note(f"in stream {index}")
            failure = error
        with suppress(BaseException):  # Whoever gave `deliver` has heard of its errors.
            self._deliver(index, None, failure)


def _started(function: Callable[[Any], None], argument: Any) -> threading.Thread:
    thread = threading.Thread(
        target=copy_context().run, args=(function, argument), name="axfuse-stream", daemon=True
    )
    thread.start()
    return thread
