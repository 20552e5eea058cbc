"""The frame of the kernels that work on each run of each pixel alone."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from axfuse.ir.dialects.device.formula import Formula
from axfuse.ir.types import Quantization
from axfuse.runtime.emulator.buffers import View, scratch
from axfuse.runtime.emulator.codegen.epilogue import Epilogue
from axfuse.runtime.emulator.codegen.tokens import Reals, Run, Spans, real_epilogue
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task
from axfuse.runtime.jit import Function, Pointer, Value, counted

Compute: TypeAlias = Callable[[Run, Pointer, Value, Value, Value], None]
"""`compute(x, results, row, group, column)` stores the real results of one run."""


@dataclass(frozen=True)
class Runs:
    """The shape of such a layer."""

    spans: Spans
    dtype: np.dtype[Any]
    groups: int
    length: int
    epilogue: Epilogue

    @classmethod
    def of(
        cls, source: View, x: Quantization, groups: int, formula: Formula, result: View
    ) -> tuple[Self, list[View]]:
        spans, (epilogue, operands) = Spans.over(source), real_epilogue(formula, result)
        results = scratch(np.float32, spans.length * result.size[2])
        runs = cls(spans, source.dtype, groups, source.size[2] // groups, epilogue)
        return runs, [*Reals.operands(source, x), results, *operands]


@dataclass(frozen=True)
class RunKernel(Kernel):
    runs: Runs

    @abstractmethod
    def bind(self, f: Function, task: Task) -> Compute:
        """Take the operands that follow those of `runs`."""

    def launch(self, operands: Sequence[View]) -> list[Launch]:
        return [Launch(self, self.runs.spans.count, operands)]

    def emit(self, f: Function, task: Task) -> None:
        runs, channels = self.runs, self.runs.epilogue.channels
        x, results = Reals.bind(task, runs.dtype), task.array(np.float32)
        writer, compute = runs.epilogue.bind(f, task), self.bind(f, task)
        row, first, length = runs.spans.of(task)
        with f.loop(length) as i:
            for group in counted(f, runs.groups):
                target = results + (i * channels + group * (channels // runs.groups))
                compute(x.run(row, first + i, group * runs.length), target, row, group, first + i)

        def read(column: Value, channel: Value, count: int) -> Value:
            return (results + (column * channels + channel)).load(count)

        writer.columns(first, length).write(row, read)
