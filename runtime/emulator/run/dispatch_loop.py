"""The native loop that every worker thread of a call runs.

A phase is one launch on one image, and ends at a barrier. Its bands are split into equal contiguous
ranges, one for each worker, so a worker tends to read rows that it wrote in the phase before. Where
a range ends inside a band, two workers divide that band's blocks of channels.

A worker claims tasks from its own range and then steals from the others. It waits only for tasks
that are running, so any one worker can finish the call, and one that starts late writes no tensor.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from axfuse.runtime.emulator.buffers import CACHE_LINE, ceil_div
from axfuse.runtime.jit import Function, Pointer, Value

SPINS = 16384
"""A few hundred microseconds. A longer wait suggests that the awaited thread has lost its CPU."""

_PADDING = 2 * CACHE_LINE // 8
"""Extra counters at the end of each row, against false sharing."""


class Entry(NamedTuple):
    """A launch, as a row of the table that the loop reads."""

    kernel: int
    bands: int
    blocks: int
    record: int
    """Where the records of its operands start."""
    operands: int
    rows: int
    span_base: int
    span_offset: int


def counters(phases: int, workers: int) -> NDArray[np.int64]:
    """A column for each phase. Row 0 counts finished tasks, and row 1 + w claims on range w."""
    return np.zeros((1 + workers, phases + _PADDING), np.int64)


def dispatch(f: Function, most_operands: int) -> None:
    """Returns `phases` when this worker is done, or else the phase whose barrier timed out.

    An operand's record is five numbers: the index of a base address, an offset, and three strides.
    """
    launches, count, records = f.pointer(np.int64), f.scalar(np.int64), f.pointer(np.int64)
    phases, thread_limit = f.scalar(np.int64), f.pointer(np.int64)
    finished, bases = f.pointer(np.int64), f.pointer(np.int64)
    own, workers, first_phase = (f.scalar(np.int64) for _ in range(3))
    position, stop = f.variable(first_phase), f.variable(phases)
    operands = f.local(np.int64, 3 * most_operands)
    with f.repeat_while(lambda: position.value < stop.value):
        phase = position.value
        entry = launches + phase % count * len(Entry._fields)
        kernel, bands, blocks, record, operand_count, rows, base, offset = (
            entry[field] for field in range(len(Entry._fields))
        )
        image, span = phase // count, f.at(bases[base] + offset, np.int64)
        bands = ceil_div(span[1] - span[0], rows).minimum(bands).maximum(0)
        with f.loop((bands > 0).where(operand_count, 0)) as i:
            _locate(records + (record + 5 * i), bases, image, operands + 3 * i)
        with f.loop(workers) as distance:
            worker = (own + distance) % workers
            claims = finished + (worker + 1) * (phases + _PADDING) + phase
            start, end = (bands * blocks * x // workers for x in (worker, worker + 1))
            with _claim_loop(f, claims, start // blocks, ceil_div(end, blocks)) as band:
                first, last = (
                    (start - band * blocks).maximum(0),
                    (end - band * blocks).minimum(blocks),
                )
                with f.when(first < last):
                    f.call(kernel, operands, band, first, last, span)
                    (finished + phase).atomic_add(last - first)
        complete = _spin_until(f, finished + phase, bands * blocks)
        stop.value = complete.where(phases, phase)
        position.value = complete.where(phase + 1, phase)
        with f.when(own >= thread_limit.atomic_load()):  # Free this thread for another call.
            position.value = phases
    f.returns(position.value)


def _locate(record: Pointer, bases: Pointer, image: Value, operand: Pointer) -> None:
    base, offset, image_stride, operand[1], operand[2] = (record[i] for i in range(5))
    operand[0] = bases[base] + offset + image * image_stride


@contextmanager
def _claim_loop(f: Function, claims: Pointer, first: Value, stop: Value) -> Iterator[Value]:
    """Loop over `first..stop`, claiming each number atomically so that only one worker gets it."""
    number = f.variable(first)

    def claim() -> Value:
        number.value = first + claims.atomic_load()
        with f.when(number.value < stop):  # A load avoids contention on the cache line.
            number.value = first + claims.atomic_add(f.index(1))
        return number.value < stop

    with f.repeat_while(claim):
        yield number.value


def _spin_until(f: Function, counter: Pointer, goal: Value) -> Value:
    """Whether the counter reaches `goal` within `SPINS` spins."""
    spins = f.variable(f.index(0))
    with f.repeat_while(lambda: (counter.atomic_load() < goal) & (spins.value < SPINS)):
        f.pause()
        spins.value += 1
    return counter.atomic_load() >= goal
