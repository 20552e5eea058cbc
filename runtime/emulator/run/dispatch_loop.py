"""The native loop that every thread of a frame runs.

A phase is one step on one image. Its bands are dealt out in equal runs, one for each lane, so a
thread tends to read the rows that it wrote a step earlier. Where a run ends inside a band, two
lanes divide that band's blocks of channels.

A thread claims tasks from its own lane and then from the others, and waits only for tasks that are
being computed. So any one thread can finish the frame, and one that comes late writes no tensor.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from axfuse.runtime.emulator.buffers import CACHE_LINE
from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.values import Pointer, Value

SPINS = 16384
"""A few hundred microseconds. A longer wait suggests that the awaited thread has lost its CPU."""

_SPACING = 2 * CACHE_LINE // 8


def counters(phases: int, lanes: int) -> NDArray[np.int64]:
    """A row of each phase's finished work, and a row of its claims for each lane."""
    return np.zeros((1 + lanes, phases + _SPACING), np.int64)


def walk(f: Function) -> None:
    """Gives the phase to resume at after a rest, or `phases` when this thread has finished."""
    steps, count, records = f.pointer(np.int64), f.scalar(np.int64), f.pointer(np.int64)
    phases, share = f.scalar(np.int64), f.pointer(np.int64)
    finished, bases = f.pointer(np.int64), f.pointer(np.int64)
    own, lanes, first_phase = (f.scalar(np.int64) for _ in range(3))
    position, stop = f.variable(first_phase), f.variable(phases)
    with f.repeat_while(lambda: position.value < stop.value):
        phase = position.value
        kernel, bands, blocks, record = (steps[phase % count * 4 + field] for field in range(4))
        with f.loop(lanes) as turn:
            lane = (own + turn) % lanes
            claims = finished + (lane + 1) * (phases + _SPACING) + phase
            start, end = (bands * blocks * x // lanes for x in (lane, lane + 1))
            with _claimed(f, claims, start // blocks, (end + blocks - 1) // blocks) as band:
                first, last = (
                    (start - band * blocks).maximum(0),
                    (end - band * blocks).minimum(blocks),
                )
                with f.when(first < last):
                    f.call(kernel, bases, records + record, phase // count, band, first, last)
                    (finished + phase).atomic_add(last - first)
        complete = _reaches(f, finished + phase, bands * blocks)
        stop.value = complete.where(phases, phase)
        position.value = complete.where(phase + 1, phase)
        with f.when(own >= share.atomic_load()):
            position.value = phases
    f.returns(position.value)


@contextmanager
def _claimed(f: Function, claims: Pointer, first: Value, stop: Value) -> Iterator[Value]:
    """Loop over the numbers in a range that no other thread takes first."""
    number = f.variable(first)

    def claim() -> Value:
        number.value = first + claims.atomic_load()
        with f.when(number.value < stop):  # Only looking leaves the cache line shared.
            number.value = first + claims.atomic_add(f.index(1))
        return number.value < stop

    with f.repeat_while(claim):
        yield number.value


def _reaches(f: Function, counter: Pointer, goal: Value) -> Value:
    """Spin for a while, and say whether the counter got there."""
    spins = f.variable(f.index(0))
    with f.repeat_while(lambda: (counter.atomic_load() < goal) & (spins.value < SPINS)):
        f.pause()
        spins.value += 1
    return counter.atomic_load() >= goal
