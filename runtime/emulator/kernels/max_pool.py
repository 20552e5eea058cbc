"""Max pooling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from axfuse.ir.dialects.device.layers import MaxPool
from axfuse.ir.types import code_range
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.codegen.bands import Band, PixelFormat
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, lower_layer
from axfuse.runtime.jit import Function, Isa, chunks


@lower_layer.register
def _lower(pool: MaxPool, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    (source,), channels = inputs, result.size[2]
    band = Band.over(source, pool.window, PixelFormat(source.dtype.type, channels))
    operands = (*band.operands(source, np.full(channels, code_range(source.dtype)[0])), result)
    return [Launch(MaxPoolKernel(band), band.count, operands, rows=band.rows)]


@dataclass(frozen=True)
class MaxPoolKernel(Kernel):
    band: Band

    def emit(self, f: Function, task: Task) -> None:
        band = self.band
        pixels, result = band.fill(f, task), task.tensor(band.dtype)
        with band.each_row(f, task) as (row, y), f.loop(band.columns) as column:
            for channel, count in chunks(
                f, band.pixel.depth, 16 * f.isa.lanes // band.dtype.itemsize
            ):
                corner = pixels + band.corner(row, column) + channel
                largest = f.variable(f.constant(code_range(band.dtype)[0], band.dtype, count))
                for _, offset in band.taps(f):
                    largest.value = largest.value.maximum((corner + offset).load(count))
                result.row(y).pixel(column)[channel] = largest.value
