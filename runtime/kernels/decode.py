"""Filters anchors by their int8 scores in the device's buffers, and dequantizes only those kept."""

import threading
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from axfuse.ir.dialects.fused.decode import AnchorGroup, DecodeSurvivors, Gate, RankCodes
from axfuse.ir.types import Array
from axfuse.runtime.jit import Function, Isa, Pointer, Value
from axfuse.runtime.jit.native import native

_VECTOR_BYTES = 32


class _Run(NamedTuple):
    """Consecutive channels of one buffer. `position` is the first one's index among the cells."""

    buffer: int
    channel: int
    position: int
    length: int


class _GroupLayout(NamedTuple):
    """A group's compile-time parameters. Thresholds are arguments, so retuning compiles nothing."""

    anchors: int
    buffers: tuple[int, ...]
    gates: tuple[tuple[_Run, ...], ...]
    cells: tuple[_Run, ...]
    rivals: tuple[tuple[int, int] | None, ...]
    """For each gate, the buffer and channel whose code chooses its bounds."""


def decode_kernel(fused: DecodeSurvivors, isa: Isa) -> Callable[..., Any]:
    count = fused.buffer_count
    scanner = _Scanner(fused.groups, fused.gates, count, isa)
    return lambda *inputs: fused.decode(*scanner.survivors(inputs[:count]), inputs[count:])


def rank_kernel(classifier: RankCodes, isa: Isa) -> Callable[..., Any]:
    count = max(classifier.group.pixels) + 1
    scanner = _Scanner([classifier.group], [()], count, isa)
    return lambda *buffers: classifier.ranking(scanner.survivors(buffers[:count])[1])


class _Findings(threading.local):
    """A scan that writes to buffers of each thread's own."""

    def __init__(self, bind: Callable[..., Any], anchors: int, cells: int, groups: int) -> None:
        self.anchors, self.ends = np.empty(anchors, np.int64), np.empty(groups, np.int64)
        self.values = np.empty((anchors, cells), np.float32)
        self.scan = bind(self.anchors, self.values, self.ends)


class _Scanner:
    """Results are views that are valid until the same thread's next call."""

    def __init__(
        self, groups: Sequence[AnchorGroup], gates: Sequence[Sequence[Gate]], buffers: int, isa: Isa
    ) -> None:
        self._groups = groups
        self._lookup_only = all(group.program is None for group in groups)
        layouts = tuple(map(_layout, groups, gates))
        offsets = [np.stack([x.anchors, *x.pixels.values()], axis=1).ravel() for x in groups]
        bounds = [x.ravel() for own in gates for gate in own for x in (gate.low, gate.high)]
        bind = partial(
            native(scan, isa, buffers, layouts).bind,
            np.concatenate(offsets),
            np.concatenate([np.empty(0, np.int8), *bounds]),
            np.concatenate([group.values for group in groups]),
        )
        anchors, cells = sum(x.anchors for x in layouts), max(len(x.cells) for x in groups)
        self._findings = _Findings(bind, anchors, cells, len(groups))

    def survivors(self, buffers: Sequence[Array]) -> tuple[Array, Array]:
        """The anchors that pass, group by group, and their rows."""
        own = self._findings
        found = own.scan(*buffers)
        anchors = own.anchors[:found]
        if self._lookup_only:
            return anchors, own.values[:found]
        ends = own.ends.tolist()
        rows = [
            group.rows(anchors[start:end], own.values[start:end, : len(group.cells)])
            for group, start, end in zip(self._groups, [0, *ends], ends, strict=False)
            if start < end
        ]
        return anchors, np.concatenate(rows) if rows else own.values[:0]


def _layout(group: AnchorGroup, gates: Sequence[Gate]) -> _GroupLayout:
    gate_runs = tuple(_runs([group.cells[cell] for cell in gate.cells]) for gate in gates)
    rivals = tuple(None if gate.rival is None else group.cells[gate.rival] for gate in gates)
    cells = _runs(group.cells)
    return _GroupLayout(len(group.anchors), tuple(group.pixels), gate_runs, cells, rivals)


def _runs(cells: Sequence[tuple[int, int]]) -> tuple[_Run, ...]:
    runs: list[_Run] = []
    for position, (buffer, channel) in enumerate(cells):
        if runs and (buffer, channel) == (runs[-1].buffer, runs[-1].channel + runs[-1].length):
            runs[-1] = runs[-1]._replace(length=runs[-1].length + 1)
        else:
            runs.append(_Run(buffer, channel, position, 1))
    return tuple(runs)


def scan(f: Function, count: int, layouts: Sequence[_GroupLayout]) -> None:
    """`offsets` has a record for each anchor: its index, then its pixel's offset in each buffer."""
    offsets, bounds, tables = f.pointer(np.int64), f.pointer(np.int8), f.pointer(np.float32)
    anchors, values, ends = f.pointer(np.int64), f.pointer(np.float32), f.pointer(np.int64)
    buffers = [f.pointer(np.int8) for _ in range(count)]
    pitch = max(_length(layout.cells) for layout in layouts)
    found = f.variable(f.constant(0, np.int64))
    for number, layout in enumerate(layouts):
        limits = []
        for runs, rival in zip(layout.gates, layout.rivals, strict=True):
            size = _length(runs) * (256 if rival else 1)
            limits.append((runs, rival, bounds, bounds + size))
            bounds += 2 * size
        with f.loop(layout.anchors) as member:
            record = offsets + member * (1 + len(layout.buffers))
            pixels = {b: buffers[b] + record[i] for i, b in enumerate(layout.buffers, 1)}
            passing = f.variable(f.constant(True, np.bool_))
            for runs, rival, low, high in limits:
                with f.when(passing.value):
                    if rival:
                        row = (pixels[rival[0]][rival[1]].astype(np.int64) + 128) * _length(runs)
                        low, high = low + row, high + row
                    hits = (_any_within(run, pixels[run.buffer], low, high) for run in runs)
                    passing.value = reduce(or_, hits)
            with f.when(passing.value):
                for run in layout.cells:
                    with f.loop(run.length) as i:
                        code, cell = pixels[run.buffer][i + run.channel], i + run.position
                        value = tables[cell * 256 + code.astype(np.int64) + 128]
                        values[found.value * pitch + cell] = value
                anchors[found.value] = record[0]
                found.value += 1
        ends[number] = found.value
        offsets += layout.anchors * (1 + len(layout.buffers))
        tables += 256 * _length(layout.cells)
    f.returns(found.value)


def _any_within(run: _Run, pixel: Pointer, low: Pointer, high: Pointer) -> Value:
    lanes = min(_VECTOR_BYTES, 1 << run.length.bit_length() - 1)
    # The last vector overlaps the one before it, so none reads past the run.
    starts = [min(start, run.length - lanes) for start in range(0, run.length, lanes)]

    def within(start: int) -> Value:
        codes = (pixel + (run.channel + start)).load(lanes)
        lowest, highest = ((bound + (run.position + start)).load(lanes) for bound in (low, high))
        return (codes >= lowest) & (codes <= highest)

    return reduce(or_, map(within, starts)).any()


def _length(runs: Sequence[_Run]) -> int:
    return runs[-1].position + runs[-1].length
