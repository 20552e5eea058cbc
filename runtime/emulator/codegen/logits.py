"""From logits to a softmax's numerators, as the reference's `exponentials` has it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from axfuse.ir.dialects.device.formula import EXP2_LIMIT
from axfuse.ir.dialects.device.reductions import LOG2_E, MASKED
from axfuse.ir.types import Array, Quantization, code_range
from axfuse.runtime.emulator.buffers import View, constant
from axfuse.runtime.emulator.codegen.tokens import (
    Batch,
    Memories,
    Reals,
    Run,
    Runs,
    stored,
    storing,
)
from axfuse.runtime.emulator.kernel import Task
from axfuse.runtime.emulator.microkernels.exp2 import unclamped_exp2
from axfuse.runtime.jit import Function, Pointer, Value


@dataclass(frozen=True)
class Offsets:
    """The form of the bias and of the mask that are added to logits. Either may be `None`."""

    bias_strides: tuple[int, ...] | None
    """By row, group and column."""
    mask_dtype: np.dtype[Any] | None

    @classmethod
    def of(
        cls, bias: Array | None, mask: Quantization | None, masks: Sequence[View]
    ) -> tuple[Self, list[View]]:
        """With the operands that `bind` takes. `bias` is (rows, groups, columns, one run)."""
        operands, strides = [], None
        if bias is not None:
            operands.append(constant(bias))
            axes = enumerate(bias.shape[:3])
            strides = tuple(0 if n == 1 else bias[(0,) * (axis + 1)].size for axis, n in axes)
        if mask is not None:
            operands += Reals.operands(masks[0], mask)
        return cls(strides, None if mask is None else mask.dtype), operands

    def bind(self, task: Task) -> "BoundOffsets":
        bias = None if self.bias_strides is None else task.array(np.float32)
        mask = None if self.mask_dtype is None else Reals.bind(task, self.mask_dtype)
        return BoundOffsets(bias, self.bias_strides or (), mask)


@dataclass(frozen=True)
class BoundOffsets:
    bias: Pointer | None
    bias_strides: tuple[int, ...]
    mask: Reals | None

    def added(self, logits: Run, row: Value, group: Value, column: Value) -> Run:
        bias, mask = self.bias, self.mask
        if bias is not None:
            for index, stride in zip((row, group, column), self.bias_strides, strict=True):
                bias += index * stride

        def run(start: Value, count: int) -> Value:
            offset = None if bias is None else (bias + start).load(count)
            if mask is not None:
                codes = (mask.codes.row(row).pixel(column) + start).load(count)
                real = mask.run(row, column, 0)(start, count)
                offset = (real if offset is None else real + offset).maximum(MASKED)
                visible = codes.astype(np.int32).differs(code_range(codes.dtype)[0])
                offset = visible.where(offset.minimum(-MASKED), MASKED)
            return logits(start, count) if offset is None else logits(start, count) + offset

        return run


def exponentials(f: Function, batch: Batch, logits: Runs, memory: Memories) -> Runs:
    """Finds the largest logits now. Each run that it returns is read once, and fills its memory."""
    largest = batch.fold(f, "max", lambda i: storing(memory(i), logits(i)))

    def powers(i: Value) -> Run:
        kept, peak = stored(memory(i)), largest[i]
        return storing(
            memory(i),
            lambda *part: unclamped_exp2(((kept(*part) - peak) * LOG2_E).maximum(-EXP2_LIMIT)),
        )

    return powers
