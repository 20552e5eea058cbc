"""Nearest resizing, cropping and padding, one row for each task."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from axfuse.ir.dialects.device.layers import Sample
from axfuse.runtime.emulator.buffers import View, constant
from axfuse.runtime.emulator.codegen.copy import copy_pixel
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, lower_layer
from axfuse.runtime.jit import Function, Isa


@lower_layer.register
def _lower(layer: Sample, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    height, width, channels = result.as_bytes().size
    tables = constant(layer.rows), constant(layer.columns), constant(layer.fill)
    return [Launch(SampleKernel(width, channels), height, (*inputs, *tables, result))]


@dataclass(frozen=True)
class SampleKernel(Kernel):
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
                copy_pixel(f, fill, line.pixel(column), self.channels)
            with f.when(~outside):
                copy_pixel(f, source.row(y).pixel(x), line.pixel(column), self.channels)
