"""Layers without a window: arithmetic on elements, resizing and copying. A band is one row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from axfuse.ir.dialects.device.layers import (
    INTERPOLATION_UNIT,
    Concat,
    DepthToSpace,
    Interpolate,
    Map,
    Sample,
)
from axfuse.runtime.emulator.buffers import View, constant, round_up
from axfuse.runtime.emulator.codegen.epilogue import Epilogue
from axfuse.runtime.emulator.kernel import Kernel, Step, Task, Tensor, part
from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.isa import Isa
from axfuse.runtime.jit.loops import chunks
from axfuse.runtime.jit.values import Pointer, Value


def elementwise(isa: Isa, layer: Map, inputs: Sequence[View], result: View) -> list[Step]:
    epilogue, operands = Epilogue.of(layer.formula, inputs, result, sums=0)
    return [Step(Elementwise(epilogue), result.size[0], operands)]


@dataclass(frozen=True)
class Elementwise(Kernel):
    epilogue: Epilogue

    def emit(self, f: Function, task: Task) -> None:
        self.epilogue.bind(f, task).write(task.band)


def interpolate(isa: Isa, layer: Interpolate, inputs: Sequence[View], result: View) -> list[Step]:
    epilogue, last = Epilogue.of(layer.formula, (), result)
    operands = (*inputs, constant(layer.rows), constant(layer.columns), *last)
    return [Step(Blend(epilogue), result.size[0], operands)]


@dataclass(frozen=True)
class Blend(Kernel):
    epilogue: Epilogue

    def emit(self, f: Function, task: Task) -> None:
        source, rows, columns = task.tensor(), task.array(np.int32), task.array(np.int32)
        writer = self.epilogue.bind(f, task)
        above, below, down = _neighbours(rows[task.band])
        lines = source.row(above), source.row(below)

        def blend(column: Value, channel: Value, count: int) -> Value:
            left, right, across = _neighbours(columns[column])

            def load(line: Tensor, x: Value) -> Value:
                codes = (line.pixel(x) + channel).load(count)
                return part(codes, 0, round_up(count, f.isa.lanes)).astype(np.int32)

            upper, lower = (_mix(load(line, left), load(line, right), across) for line in lines)
            return _mix(upper, lower, down)

        writer.write(task.band, blend)


def _neighbours(position: Value) -> tuple[Value, Value, Value]:
    """The pixels on both sides of a position, and the second one's share."""
    first, second = (x // INTERPOLATION_UNIT for x in (position, position + INTERPOLATION_UNIT - 1))
    return first.astype(np.int64), second.astype(np.int64), position % INTERPOLATION_UNIT


def _mix(first: Value, second: Value, share: Value) -> Value:
    return first * INTERPOLATION_UNIT + (second - first) * share


def sample(isa: Isa, layer: Sample, inputs: Sequence[View], result: View) -> list[Step]:
    height, width, channels = result.size
    tables = constant(layer.rows), constant(layer.columns), constant(layer.fill)
    return [Step(Gather(width, channels), height, (*inputs, *tables, result))]


@dataclass(frozen=True)
class Gather(Kernel):
    width: int
    channels: int

    def emit(self, f: Function, task: Task) -> None:
        source, rows, columns = task.tensor(), task.array(np.int32), task.array(np.int32)
        fill, line = task.array(np.int8), task.tensor().row(task.band)
        y = f.index(rows[task.band])
        with f.loop(self.width) as column:
            x = f.index(columns[column])
            outside = (x < 0) | (y < 0)
            with f.when(outside):
                _copy_pixel(f, fill, line.pixel(column), self.channels)
            with f.when(~outside):
                _copy_pixel(f, source.row(y).pixel(x), line.pixel(column), self.channels)


def concat(isa: Isa, layer: Concat, inputs: Sequence[View], result: View) -> list[Step]:
    steps, start = [], 0
    for source in inputs:
        steps += copy(source, result.channels(start, start + source.size[2]))
        start += source.size[2]
    return steps


def depth_to_space(
    isa: Isa, layer: DepthToSpace, inputs: Sequence[View], result: View
) -> list[Step]:
    (source,), channels, steps = inputs, result.size[2], []
    for block, (i, j) in enumerate(np.ndindex(layer.height, layer.width)):
        spread = result[:, i :: layer.height, j :: layer.width, :]
        steps += copy(source.channels(block * channels, (block + 1) * channels), spread)
    return steps


def copy(source: View, target: View) -> list[Step]:
    """No step is needed if the source is in place already, or the target is empty."""
    if source == target or 0 in target.shape:
        return []
    height, width, channels = target.size
    return [Step(Copy(width, channels), height, (source, target))]


@dataclass(frozen=True)
class Copy(Kernel):
    width: int
    channels: int

    def emit(self, f: Function, task: Task) -> None:
        source, target = task.tensor().row(task.band), task.tensor().row(task.band)
        with f.loop(self.width) as column:
            _copy_pixel(f, source.pixel(column), target.pixel(column), self.channels)


def _copy_pixel(f: Function, source: Pointer, target: Pointer, channels: int) -> None:
    for channel, count in chunks(f, channels, 4 * f.isa.lanes):
        target[channel] = (source + channel).load(count)
