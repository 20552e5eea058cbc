"""Skips the pixels of each layer that see nothing but the letterbox's border.

Such a pixel is what the layer gives for an input that is all border, whatever the frame's shape. So
the segment runs once on that input, and the results are kept. A frame then computes only the
rectangle that its image reaches, and restores the kept pixels that later layers read around it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.fused.shortcuts import Border
from axfuse.ir.graph import Value
from axfuse.ir.types import Array
from axfuse.runtime.emulator.buffers import View, constant
from axfuse.runtime.emulator.codegen.copy import copy_pixel
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, spans
from axfuse.runtime.emulator.plan.schedule import Schedule
from axfuse.runtime.emulator.shortcuts import reach
from axfuse.runtime.emulator.shortcuts.image_finder import ImageFinder
from axfuse.runtime.jit import Function, Isa

Recorder = Callable[[Array, Sequence[Value]], Mapping[Value, Array]]
"""Runs the segment on a buffer, and gives what some of its values hold."""

_SIDES = 4


class KeptBorder:
    """`schedule` takes one more buffer than the given one, which `argument` makes for a frame."""

    def __init__(
        self, schedule: Schedule, border: Border, info: TensorInfo, isa: Isa, record: Recorder
    ) -> None:
        blank = info.pad(np.array(border.pixel, info.dtype))
        self._program, self._finder = schedule.program, ImageFinder(blank, info, isa)
        least = [reach.changing(self._program, *x) for x in enumerate(self._finder.middle)]
        self._kept = [
            value
            for value, launch in schedule.banded_launches().items()
            if launch.bands > 1
            and any(x[value] != reach.whole(value, i) for i, x in enumerate(least))
        ]
        tensors = record(blank, self._kept)
        table, slots = spans((1 + _SIDES) * len(self._kept))
        free = iter(slots)
        launches: list[Launch] = []
        for launch in schedule.launches:
            if (value := launch.result) and value in tensors:
                # Restoring comes second, since a kernel may overhang the columns of its span.
                parts = launch, *[_restore(tensors[value], schedule.views[value])] * _SIDES
                launches += (replace(part, span=next(free)) for part in parts)
            else:
                launches.append(launch)
        self.schedule = replace(schedule, launches=launches, boundary=[*schedule.boundary, table])
        self._spans = lru_cache(maxsize=256)(self._spans_for)

    def argument(self, buffer: Array) -> Array:
        return self._spans(self._finder(buffer))

    def _spans_for(self, image: tuple[range, range]) -> Array:
        changing = [reach.changing(self._program, *x) for x in enumerate(image)]
        needed = [
            reach.needed(self._program, axis, {value: lines[value] for value in self._kept})
            for axis, lines in enumerate(changing)
        ]
        ends = [
            (rows.start, rows.stop if columns else 0, columns.start, x.type.dims[2] - columns.stop)
            for x in self._kept
            for rows, columns in _rectangles(*(lines[x] for lines in (*changing, *needed)))
        ]
        return np.array(ends, np.int64)


def _rectangles(
    rows: range, columns: range, needed_rows: range, needed_columns: range
) -> Iterator[tuple[range, range]]:
    """The one to compute, and those to restore on its sides."""
    yield rows, columns
    yield range(needed_rows.start, rows.start), needed_columns
    yield range(rows.stop, needed_rows.stop), needed_columns
    yield rows, range(needed_columns.start, columns.start)
    yield rows, range(columns.stop, needed_columns.stop)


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
        with f.loop(*task.columns(self.width)) as column:
            copy_pixel(f, source + column * self.channels, line.pixel(column), self.channels)
