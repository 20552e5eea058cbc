"""Scans the device's raw output for anchors that pass their gates, and gathers their cells."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from axfuse.ir.fused.tail import AnchorGroup, DecodeSurvivors, Found, Gate, RankCodes
from axfuse.ir.types import Array
from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.isa import Isa
from axfuse.runtime.jit.native import native
from axfuse.runtime.jit.values import Pointer, Value

_BYTES = 32


class _Run(NamedTuple):
    """Neighbouring channels of one buffer, which stand from `position` on in a list of cells."""

    buffer: int
    channel: int
    position: int
    length: int


def tail_kernel(tail: DecodeSurvivors, isa: Isa) -> Callable[..., Any]:
    scans = [
        _scanner(group, gates, isa) for group, gates in zip(tail.groups, tail.gates, strict=True)
    ]
    return lambda *inputs: tail.decode(
        [scan(inputs) for scan in scans], inputs[tail.buffer_count :]
    )


def rank_kernel(classifier: RankCodes, isa: Isa) -> Callable[..., Any]:
    gather = _scanner(classifier.group, (), isa)
    return lambda *buffers: classifier.rank(gather(buffers))


def _scanner(group: AnchorGroup, gates: Sequence[Gate], isa: Isa) -> Callable[[Any], Found]:
    used = list(group.pixels)
    cells = [(used.index(buffer), channel) for buffer, channel in group.cells]
    gate_runs = tuple(_runs([cells[cell] for cell in gate.cells]) for gate in gates)
    # Thresholds are data, so retuning compiles nothing.
    kernel = native(scan, isa, len(used), gate_runs, _runs(cells))
    pixels = np.stack(list(group.pixels.values()), axis=1)
    bounds = np.array([x for gate in gates for x in (*gate.low, *gate.high)], np.int8)
    count = len(group.anchors)

    def run(inputs: Sequence[Array]) -> Found:
        members, values = np.empty(count, np.int64), np.empty((count, len(cells)), np.float32)
        buffers = [inputs[buffer] for buffer in used]
        found = kernel(*buffers, pixels, count, bounds, group.values, members, values)
        return members[:found], values[:found]

    return run


def _runs(cells: Sequence[tuple[int, int]]) -> tuple[_Run, ...]:
    runs: list[_Run] = []
    for position, (buffer, channel) in enumerate(cells):
        if runs and (buffer, channel) == (runs[-1].buffer, runs[-1].channel + runs[-1].length):
            runs[-1] = runs[-1]._replace(length=runs[-1].length + 1)
        else:
            runs.append(_Run(buffer, channel, position, 1))
    return tuple(runs)


def scan(f: Function, count: int, gates: Sequence[Sequence[_Run]], cells: Sequence[_Run]) -> None:
    buffers = [f.pointer(np.int8) for _ in range(count)]
    starts, anchors, bounds = f.pointer(np.int64), f.scalar(np.int64), f.pointer(np.int8)
    tables, members, values = f.pointer(np.float32), f.pointer(np.int64), f.pointer(np.float32)
    found = f.variable(f.constant(0, np.int64))
    with f.loop(anchors) as anchor:
        pixels = [buffer + starts[anchor * count + i] for i, buffer in enumerate(buffers)]
        passing = f.variable(f.constant(True, np.bool_))
        for runs in gates:
            low, high, bounds = bounds, bounds + _length(runs), bounds + 2 * _length(runs)
            with f.when(passing.value):
                passing.value = reduce(or_, (_any_within(x, pixels, low, high) for x in runs))
        with f.when(passing.value):
            row = values + found.value * _length(cells)
            for run in cells:
                with f.loop(run.length) as i:
                    code, cell = pixels[run.buffer][i + run.channel], i + run.position
                    row[cell] = tables[cell * 256 + code.astype(np.int64) + 128]
            members[found.value] = anchor
            found.value += 1
    f.returns(found.value)


def _any_within(run: _Run, pixels: Sequence[Pointer], low: Pointer, high: Pointer) -> Value:
    lanes = min(_BYTES, 1 << run.length.bit_length() - 1)
    # The last vector overlaps the one before it, so none reads past the run.
    starts = [min(start, run.length - lanes) for start in range(0, run.length, lanes)]

    def within(start: int) -> Value:
        codes = (pixels[run.buffer] + (run.channel + start)).load(lanes)
        lowest, highest = ((bound + (run.position + start)).load(lanes) for bound in (low, high))
        return (codes >= lowest) & (codes <= highest)

    hits = reduce(or_, map(within, starts))
    return hits if lanes == 1 else hits.bits().differs(0)


def _length(runs: Sequence[_Run]) -> int:
    return runs[-1].position + runs[-1].length
