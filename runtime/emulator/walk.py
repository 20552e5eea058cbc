"""The native loop that every thread of a frame runs.

A phase is one step on one image. Its bands are dealt out in equal runs, one for each lane, so a
thread tends to read the rows that it wrote a step earlier. A thread claims bands from its own lane
and then from the others, and waits only for bands that are being computed. So any one thread can
finish the frame, and one that comes late finds nothing to claim and writes no tensor.
"""

import numpy as np
from numpy.typing import NDArray

from axfuse.runtime.emulator.views import CACHE_LINE
from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.values import Pointer, Value

SPINS = 16384
"""A few hundred microseconds. A longer wait suggests that the awaited thread has lost its CPU."""

_SPACING = 2 * CACHE_LINE // 8


def counters(phases: int, lanes: int) -> NDArray[np.int64]:
    """A row of each phase's finished bands, and a row of its claims for each lane."""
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
        kernel, bands, first_record = (steps[phase % count * 3 + field] for field in range(3))
        with f.loop(lanes) as turn:
            lane = (own + turn) % lanes
            first, end = bands * lane // lanes, bands * (lane + 1) // lanes
            claims, band = finished + (lane + 1) * (phases + _SPACING) + phase, f.variable(first)

            def claim() -> Value:
                band.value = first + claims.atomic_load()
                with f.when(band.value < end):  # Only looking leaves the cache line shared.
                    band.value = first + claims.atomic_add(1)
                return band.value < end

            with f.repeat_while(claim):
                f.call(kernel, bases, records + first_record, phase // count, band.value)
                (finished + phase).atomic_add(1)
        complete = _reaches(f, finished + phase, bands)
        stop.value = complete.where(phases, phase)
        position.value = complete.where(phase + 1, phase)
        with f.when(own >= share.atomic_load()):
            position.value = phases
    f.returns(position.value)


def _reaches(f: Function, counter: Pointer, goal: Value) -> Value:
    """Spin for a while, and say whether the counter got there."""
    spins = f.variable(f.index(0))
    with f.repeat_while(lambda: (counter.atomic_load() < goal) & (spins.value < SPINS)):
        f.pause()
        spins.value += 1
    return counter.atomic_load() >= goal
