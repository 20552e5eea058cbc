"""Normalization of each pixel in one launch, or of a whole image in three."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.reductions import Normalize
from axfuse.runtime.emulator.buffers import Buffer, View, ceil_div, constant
from axfuse.runtime.emulator.codegen.epilogue import Epilogue, sqrt
from axfuse.runtime.emulator.codegen.runs import Compute, Layout, Place, RunKernel
from axfuse.runtime.emulator.codegen.tokens import (
    Batch,
    Memories,
    Reals,
    Run,
    Runs,
    Spans,
    real_epilogue,
    squared,
    stored,
    storing,
)
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, lower_layer
from axfuse.runtime.jit import Function, Isa, Value

BANDS = 16
"""The most bands of an image that are summed apart."""


@lower_layer.register
def _lower(layer: Normalize, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    (source,), epsilon = inputs, constant(np.array([layer.epsilon], np.float32))
    if not layer.spatial:
        layout, operands = Layout.of(source, layer.x, layer.groups, layer.formula, result)
        return NormalizePixels(layout, layer.centered).launch([*operands, epsilon])
    height, width, channels = source.size
    rows, block = ceil_div(height, BANDS), 2 * isa.lanes
    bands, spans = ceil_div(height, rows), Spans.over(source)
    sums, statistics = View(Buffer(bands * 2 * channels * 8)), View(Buffer(2 * channels * 4))
    epilogue, operands = real_epilogue(layer.formula, result)
    summing = SumChannels(source.size, source.dtype, rows, block)
    combining = CombineSums(channels, layer.groups, bands, height * width, layer.centered)
    return [
        Launch(
            summing, bands, (source, constant(layer.x.zero_point), sums), ceil_div(channels, block)
        ),
        Launch(combining, 1, (sums, constant(layer.x.scale), epsilon, statistics)),
        Launch(
            Standardize(spans, source.dtype, epilogue),
            spans.count,
            (*Reals.operands(source, layer.x), statistics, *operands),
        ),
    ]


@dataclass(frozen=True)
class NormalizePixels(RunKernel):
    centered: bool

    def bind(self, f: Function, task: Task) -> Compute:
        epsilon, length = task.array(np.float32).load(), self.layout.length

        def compute(batch: Batch, x: Runs, results: Memories, _: Place) -> None:
            if self.centered:
                x = _deviations(f, batch, x, results)
            squares = batch.fold(f, "sum", lambda i: squared(storing(results(i), x(i))))
            batch.scale(f, results, batch.map(f, lambda s: 1 / sqrt(s / length + epsilon), squares))

        return compute


def _deviations(f: Function, batch: Batch, x: Runs, memory: Memories) -> Runs:
    totals = batch.fold(f, "sum", lambda i: storing(memory(i), x(i)))
    means = batch.map(f, lambda total: total / batch.length, totals)

    def deviations(i: Value) -> Run:
        kept, mean = stored(memory(i)), means[i]
        return lambda *part: kept(*part) - mean

    return deviations


@dataclass(frozen=True)
class SumChannels(Kernel):
    """Writes each band's sums of steps and of their squares, as int64 (band, 2, channel)."""

    size: tuple[int, ...]
    dtype: np.dtype[Any]
    rows: int
    block: int

    def emit(self, f: Function, task: Task) -> None:
        (height, width, channels), top = self.size, task.band * self.rows
        source, zero_points = task.tensor(self.dtype), task.array(self.dtype)
        sums = task.array(np.int64) + task.band * (2 * channels)
        for first, count in task.blocks(channels, self.block):
            zero_point = (zero_points + first).load(count).astype(np.int32)
            total, squares = (f.variable(f.constant(0, np.int64, count)) for _ in range(2))
            with f.loop(top, (top + self.rows).minimum(height)) as row, f.loop(width) as column:
                codes = (source.row(row).pixel(column) + first).load(count)
                steps = codes.astype(np.int32) - zero_point
                total.value += steps.astype(np.int64)
                squares.value += (steps * steps).astype(np.uint32).astype(np.int64)
            sums[first], sums[first + channels] = total.value, squares.value


@dataclass(frozen=True)
class CombineSums(Kernel):
    """Writes each channel's mean, and then each one's inverse deviation."""

    channels: int
    groups: int
    bands: int
    pixels: int
    centered: bool

    def emit(self, f: Function, task: Task) -> None:
        channels, length = self.channels, self.channels // self.groups
        sums = task.array(np.int64)
        scales, epsilon, statistics = (task.array(np.float32) for _ in range(3))

        def average(first: Value, power: int) -> Value:
            total = f.variable(f.constant(-0.0, np.float64))
            with f.loop(first, first + length) as channel:
                exact, scale = f.variable(f.index(0)), scales[channel].astype(np.float64)
                with f.loop(self.bands) as band:
                    exact.value += sums[(2 * band + power - 1) * channels + channel]
                unit = scale if power == 1 else scale * scale
                total.value += exact.value.astype(np.float64) * unit
            return total.value / (self.pixels * length)

        with f.loop(0, channels, length) as first:
            mean = average(first, 1) if self.centered else f.constant(0, np.float64)
            variance = (average(first, 2) - mean * mean).maximum(0).astype(np.float32)
            factor = 1 / sqrt(variance + epsilon.load())
            with f.loop(first, first + length) as channel:
                statistics[channel] = mean.astype(np.float32)
                statistics[channel + channels] = factor


@dataclass(frozen=True)
class Standardize(Kernel):
    spans: Spans
    dtype: np.dtype[Any]
    epilogue: Epilogue

    def emit(self, f: Function, task: Task) -> None:
        x, statistics = Reals.bind(task, self.dtype), task.array(np.float32)
        mean, factor = stored(statistics), stored(statistics + self.epilogue.channels)
        row, first, length = self.spans.of(task)

        def read(column: Value, channel: Value, count: int) -> Value:
            real = x.run(row, first + column, 0)(channel, count)
            return (real - mean(channel, count)) * factor(channel, count)

        self.epilogue.bind(f, task).columns(first, length).write(row, read)
