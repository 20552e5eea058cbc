"""Average pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from axfuse.ir.dialects.device.layers import AveragePool
from axfuse.runtime.emulator.buffers import View, constant, round_up, zero_padded
from axfuse.runtime.emulator.codegen.bands import Band, PixelFormat
from axfuse.runtime.emulator.codegen.epilogue import Epilogue
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, lower_layer
from axfuse.runtime.jit import Function, Isa, Value


@lower_layer.register
def _lower(pool: AveragePool, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    (source,), depth = inputs, round_up(result.size[2], isa.lanes)
    band = Band.over(source, pool.window, PixelFormat(np.int8, depth))
    epilogue, epilogue_operands = Epilogue.of(pool.formula, (), result)
    bias = pool.zero_point.astype(np.int32) * -math.prod(pool.window.kernel)
    operands = (
        *band.operands(source, pool.zero_point),
        constant(zero_padded(bias, depth)),
        constant(pool.divisors),
        *epilogue_operands,
    )
    return [Launch(AveragePoolKernel(band, epilogue), band.count, operands)]


@dataclass(frozen=True)
class AveragePoolKernel(Kernel):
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
