"""Skips the rows of each layer that see nothing but the letterbox's border.

Such a row is what the layer gives for an input that is all border, whatever the frame's shape. So
the segment runs once on that input, and those rows are kept. A frame then computes only the rows
that its image reaches, and restores the kept rows that later layers read around them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.device.layers import AveragePool, Conv, Map, MaxPool
from axfuse.ir.dialects.fused.shortcuts import Border
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.types import Array
from axfuse.runtime.emulator.buffers import View, ceil_div, constant
from axfuse.runtime.emulator.codegen.copy import copy_pixel
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, moves_channels, spans
from axfuse.runtime.emulator.plan.schedule import Schedule
from axfuse.runtime.jit import Function, Isa, chunks
from axfuse.runtime.jit.native import native

Recorder = Callable[[Array, Sequence[Value]], Mapping[Value, Array]]
"""Runs the segment on a buffer, and gives what some of its values hold."""

_POINTWISE = Window((1, 1))


class KeptBorder:
    """`schedule` takes one more buffer than the given one, which `argument` makes for a frame."""

    def __init__(
        self, schedule: Schedule, border: Border, info: TensorInfo, isa: Isa, record: Recorder
    ) -> None:
        self._program, self._top = schedule.program, info.padding[1][0]
        blank = info.pad(np.array(border.pixel, info.dtype))
        height = info.unpadded_shape[1]
        self._middle = range(height // 2, height // 2 + 1)
        changing = _changing_rows(self._program, self._middle)
        self._kept = [
            value
            for value, launch in schedule.banded_launches().items()
            if launch.bands > 1 and len(changing[value]) < _height(value)
        ]
        tensors = record(blank, self._kept)
        table, slots = spans(3 * len(self._kept))
        launches: list[Launch] = []
        for launch in schedule.launches:
            if (value := launch.result) and value in tensors:
                restore = _restore(tensors[value], schedule.views[value])
                first = 3 * self._kept.index(value)
                parts = zip((launch, restore, restore), slots[first:], strict=False)
                launches += (replace(part, span=span) for part, span in parts)
            else:
                launches.append(launch)
        self.schedule = replace(schedule, launches=launches, boundary=[*schedule.boundary, table])
        row = blank[0, self._top].view(np.int8)
        self._count_blank_rows = native(count_blank_rows, isa, row.size).bind(row.copy())
        self._spans = lru_cache(maxsize=256)(self._spans_for)

    def argument(self, buffer: Array) -> Array:
        codes, middle = buffer.view(np.int8), self._middle.start
        height = _height(self._program.inputs[0])
        top = self._count_blank_rows(codes, self._top, 1, middle)
        bottom = self._count_blank_rows(codes, self._top + height - 1, -1, height - 1 - middle)
        return self._spans(top, height - bottom)

    def _spans_for(self, start: int, stop: int) -> Array:
        """For each kept tensor: the rows to compute, and those to restore above and below."""
        changing = _changing_rows(self._program, range(start, stop))
        needed = _needed_rows(self._program, {value: changing[value] for value in self._kept})
        pairs = ((changing[value], needed[value]) for value in self._kept)
        ends = [(a.start, a.stop, b.start, a.start, a.stop, b.stop) for a, b in pairs]
        return np.array(ends, np.int64)


def _height(value: Value) -> int:
    return value.type.dims[1]


def _windows(node: Node) -> Sequence[Window] | None:
    """How a layer's rows depend on those of each input, if that is known."""
    layer = node.operator
    if type(layer) in (Conv, MaxPool, AveragePool):
        return [layer.parameters()["window"], *[_POINTWISE] * (len(node.inputs) - 1)]
    is_pointwise = type(layer) is Map or moves_channels(layer)
    if is_pointwise and all(_height(value) == _height(node.output) for value in node.inputs):
        return [_POINTWISE] * len(node.inputs)
    return None


def _hull(ranges: Sequence[range], height: int) -> range:
    """One range of rows, never empty, that holds the rows of all."""
    start = min(max(min(x.start for x in ranges), 0), height - 1)
    return range(start, min(max(*(x.stop for x in ranges), start + 1), height))


def _changing_rows(program: Graph, image: range) -> dict[Value, range]:
    """The rows of each value that the image reaches, if it fills these rows of the input."""

    def reached(rows: range, window: Window) -> range:
        top, stride = window.pads[0], window.strides[0]
        first = (rows.start + top - window.span(0)) // stride + 1
        return range(first, ceil_div(rows.stop + top, stride))

    changing = dict.fromkeys(program.inputs, image)
    for node in program.nodes:
        changing[node.output] = everything = range(_height(node.output))
        if windows := _windows(node):
            parts = [reached(changing[x], y) for x, y in zip(node.inputs, windows, strict=True)]
            changing[node.output] = _hull(parts, len(everything))
    return changing


def _needed_rows(program: Graph, computed: Mapping[Value, range]) -> dict[Value, range]:
    """The rows of each value that are read, if some layers compute only the given rows."""

    def read(rows: range, window: Window) -> range:
        top, stride = window.pads[0], window.strides[0]
        return range(rows.start * stride - top, (rows.stop - 1) * stride - top + window.span(0))

    needed = dict(computed) | {value: range(_height(value)) for value in program.outputs}
    for node in reversed(program.nodes):
        rows = (needed if moves_channels(node.operator) else computed).get(node.output)
        for position, value in enumerate(node.inputs):
            windows = rows and _windows(node)
            part = read(rows, windows[position]) if rows and windows else range(_height(value))
            needed[value] = _hull([part, needed.get(value, part)], _height(value))
    return needed


def _restore(tensor: Array, target: View) -> Launch:
    """Away from the edges all rows are equal, so few are stored."""
    distinct: dict[bytes, int] = {}
    numbers = [distinct.setdefault(row.tobytes(), len(distinct)) for row in tensor[0]]
    rows = constant(np.frombuffer(b"".join(distinct), np.int8))
    height, width, channels = target.as_bytes().size
    operands = rows, constant(np.array(numbers, np.int64)), target
    return Launch(Restore(width, channels), height, operands, rows=1)


@dataclass(frozen=True)
class Restore(Kernel):
    width: int
    channels: int

    def emit(self, f: Function, task: Task) -> None:
        rows, numbers, target = task.array(np.int8), task.array(np.int64), task.tensor()
        source, line = (
            rows + numbers[task.band] * (self.width * self.channels),
            target.row(task.band),
        )
        with f.loop(self.width) as column:
            copy_pixel(f, source + column * self.channels, line.pixel(column), self.channels)


def count_blank_rows(f: Function, size: int) -> None:
    """How many rows of `size` bytes equal `blank`, from `first` on in steps of `step`."""
    blank, rows = f.pointer(np.int8), f.pointer(np.int8)
    first, step, most = (f.scalar(np.int64) for _ in range(3))
    count, limit = f.variable(f.index(0)), f.variable(most)
    with f.repeat_while(lambda: count.value < limit.value):
        row = rows + (first + count.value * step) * size
        count.value += 1
        seen = count.value
        for start, lanes in chunks(f, size, 64):
            with f.when((row + start).load(lanes).differs((blank + start).load(lanes)).any()):
                limit.value = seen - 1
    f.returns(limit.value)
