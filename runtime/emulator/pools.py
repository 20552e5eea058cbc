"""Max and average pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from axfuse.ir.dialects.device.layers import AveragePool, MaxPool
from axfuse.runtime.emulator.buffers import View, constant, round_up, zero_padded
from axfuse.runtime.emulator.codegen.bands import Band, Pixel
from axfuse.runtime.emulator.codegen.epilogue import Epilogue
from axfuse.runtime.emulator.kernel import Kernel, Step, Task
from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.isa import Isa
from axfuse.runtime.jit.loops import chunks
from axfuse.runtime.jit.values import Value


def max_pool(isa: Isa, pool: MaxPool, inputs: Sequence[View], result: View) -> list[Step]:
    (source,), channels = inputs, result.size[2]
    band = Band.over(source, pool.window, Pixel(np.int8, channels))
    operands = (*band.operands(source, np.full(channels, -128)), result)
    return [Step(Maximum(band), band.count, operands)]


@dataclass(frozen=True)
class Maximum(Kernel):
    band: Band

    def emit(self, f: Function, task: Task) -> None:
        band = self.band
        pixels, result = band.fill(f, task), task.tensor()
        with band.each_row(f, task) as (row, y), f.loop(band.columns) as column:
            for channel, count in chunks(f, band.pixel.depth, 16 * f.isa.lanes):
                corner = pixels + band.corner(row, column) + channel
                largest = f.variable(f.constant(-128, np.int8, count))
                for _, offset in band.taps(f):
                    largest.value = largest.value.maximum((corner + offset).load(count))
                result.row(y).pixel(column)[channel] = largest.value


def average_pool(isa: Isa, pool: AveragePool, inputs: Sequence[View], result: View) -> list[Step]:
    (source,), depth = inputs, round_up(result.size[2], isa.lanes)
    band = Band.over(source, pool.window, Pixel(np.int8, depth))
    epilogue, last = Epilogue.of(pool.formula, (), result)
    bias = pool.zero_point.astype(np.int32) * -math.prod(pool.window.kernel)
    operands = (
        *band.operands(source, pool.zero_point),
        constant(zero_padded(bias, depth)),
        constant(pool.divisors),
        *last,
    )
    return [Step(Average(band, epilogue), band.count, operands)]


@dataclass(frozen=True)
class Average(Kernel):
    band: Band
    epilogue: Epilogue

    def emit(self, f: Function, task: Task) -> None:
        band = self.band
        pixels, bias, divisors = band.fill(f, task), task.array(np.int32), task.array(np.float32)
        writer = self.epilogue.bind(f, task)

        def average(row: Value, y: Value, column: Value, channel: Value, count: int) -> Value:
            lanes = round_up(count, f.isa.lanes)
            corner = pixels + band.corner(row, column) + channel
            total = f.variable((bias + channel).load(lanes))
            for _, offset in band.taps(f):
                total.value += (corner + offset).load(lanes).astype(np.int32)
            return total.value.astype(np.float32) / divisors[y * band.columns + column]

        with band.each_row(f, task) as (row, y):
            writer.write(y, partial(average, row, y))
