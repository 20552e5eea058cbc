"""Average pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.layers import INT32_MAX, AveragePool
from axfuse.ir.types import code_range
from axfuse.runtime.emulator.buffers import View, constant, round_up, zero_padded
from axfuse.runtime.emulator.codegen.bands import Band, PixelFormat
from axfuse.runtime.emulator.codegen.epilogue import Epilogue
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, lower_layer
from axfuse.runtime.jit import Function, Isa, Value


@lower_layer.register
def _lower(pool: AveragePool, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    (source,), depth = inputs, round_up(result.size[2], isa.lanes)
    band = Band.over(source, pool.window, PixelFormat(source.dtype.type, depth))
    taps, (lowest, highest) = math.prod(pool.window.kernel), code_range(source.dtype)
    dtype = np.dtype(np.int32 if taps * (highest - lowest) <= INT32_MAX else np.int64)
    epilogue, epilogue_operands = Epilogue.of(pool.formula, (), result, sum_dtype=dtype)
    bias = pool.zero_point.astype(dtype) * -taps
    operands = (
        *band.operands(source, pool.zero_point),
        constant(zero_padded(bias, depth)),
        constant(pool.divisors),
        *epilogue_operands,
    )
    return [Launch(AveragePoolKernel(band, epilogue, dtype), band.count, operands, rows=band.rows)]


@dataclass(frozen=True)
class AveragePoolKernel(Kernel):
    band: Band
    epilogue: Epilogue
    dtype: np.dtype[Any]
    """Of the sums."""

    def emit(self, f: Function, task: Task) -> None:
        band = self.band
        pixels, bias, divisors = band.fill(f, task), task.array(self.dtype), task.array(np.float32)
        writer = self.epilogue.bind(f, task)

        def average(row: Value, y: Value, column: Value, channel: Value, count: int) -> Value:
            lanes = round_up(count, f.isa.lanes)
            corner = pixels + band.corner(row, column) + channel
            total = f.variable((bias + channel).load(lanes))
            for _, offset in band.taps(f):
                total.value += (corner + offset).load(lanes).astype(self.dtype)
            return total.value.astype(np.float32) / divisors[y * band.columns + column]

        with band.each_row(f, task) as (row, y):
            writer.write(y, partial(average, row, y))
