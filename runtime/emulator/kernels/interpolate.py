"""Bilinear resizing, one row for each task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.layers import INTERPOLATION_UNIT, Interpolate
from axfuse.runtime.emulator.buffers import View, constant, round_up
from axfuse.runtime.emulator.codegen.epilogue import Epilogue
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, Tensor, lower_layer
from axfuse.runtime.jit import Function, Isa, Value, subvector


@lower_layer.register
def _lower(layer: Interpolate, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    dtype = inputs[0].dtype
    # The second blend of int16 takes 36 bits, which float64 holds exactly.
    blend_dtype = np.dtype(np.int32 if dtype == np.int8 else np.float64)
    epilogue, epilogue_operands = Epilogue.of(layer.formula, (), result, sum_dtype=blend_dtype)
    operands = (*inputs, constant(layer.rows), constant(layer.columns), *epilogue_operands)
    return [Launch(InterpolateKernel(epilogue, dtype, blend_dtype), result.size[0], operands)]


@dataclass(frozen=True)
class InterpolateKernel(Kernel):
    epilogue: Epilogue
    dtype: np.dtype[Any]
    blend_dtype: np.dtype[Any]

    def emit(self, f: Function, task: Task) -> None:
        source, rows, columns = task.tensor(self.dtype), task.array(np.int32), task.array(np.int32)
        writer = self.epilogue.bind(f, task)
        above, below, down = _neighbours(rows[task.band])
        lines = source.row(above), source.row(below)

        def blend(column: Value, channel: Value, count: int) -> Value:
            left, right, across = _neighbours(columns[column])

            def load(line: Tensor, x: Value) -> Value:
                codes = (line.pixel(x) + channel).load(count)
                return subvector(codes, 0, round_up(count, f.isa.lanes)).astype(np.int32)

            upper, lower = (_lerp(load(line, left), load(line, right), across) for line in lines)
            return _lerp(*(x.astype(self.blend_dtype) for x in (upper, lower, down)))

        writer.write(task.band, blend)


def _neighbours(position: Value) -> tuple[Value, Value, Value]:
    """The pixels on both sides of a position, and the second one's weight."""
    first, second = (x // INTERPOLATION_UNIT for x in (position, position + INTERPOLATION_UNIT - 1))
    return first.astype(np.int64), second.astype(np.int64), position % INTERPOLATION_UNIT


def _lerp(first: Value, second: Value, weight: Value) -> Value:
    return first * INTERPOLATION_UNIT + (second - first) * weight
