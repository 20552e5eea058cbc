"""The frame of the kernels that work on each run of each pixel alone."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from axfuse.ir.dialects.device.formula import Formula
from axfuse.ir.types import Quantization
from axfuse.runtime.emulator.buffers import View, scratch
from axfuse.runtime.emulator.codegen.epilogue import Epilogue
from axfuse.runtime.emulator.codegen.tokens import (
    Batch,
    Memories,
    Reals,
    Runs,
    Spans,
    real_epilogue,
)
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task
from axfuse.runtime.jit import Function, Value


class Place(NamedTuple):
    """Of a batch's first run. The others are in the pixels that follow."""

    row: Value
    group: Value
    column: Value


Compute: TypeAlias = Callable[[Batch, Runs, Memories, Place], None]
"""`compute(batch, x, results, place)` stores the real results of one group in a span of pixels."""


@dataclass(frozen=True)
class Layout:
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
        layout = cls(spans, source.dtype, groups, source.size[2] // groups, epilogue)
        return layout, [*Reals.operands(source, x), results, *operands]


@dataclass(frozen=True)
class RunKernel(Kernel):
    layout: Layout

    @abstractmethod
    def bind(self, f: Function, task: Task) -> Compute:
        """Take the operands that follow those of `layout`."""

    def launch(self, operands: Sequence[View]) -> list[Launch]:
        return [Launch(self, self.layout.spans.count, operands)]

    def emit(self, f: Function, task: Task) -> None:
        layout, channels = self.layout, self.layout.epilogue.channels
        x, results = Reals.bind(task, layout.dtype), task.array(np.float32)
        writer, compute = layout.epilogue.bind(f, task), self.bind(f, task)
        row, first, length = layout.spans.of(task)
        batch = Batch(length, layout.spans.length, layout.length)
        with f.loop(layout.groups) as group:
            target = results + group * (channels // layout.groups)
            compute(
                batch,
                lambda i: x.run(row, first + i, group * layout.length),
                lambda i: target + i * channels,
                Place(row, group, first),
            )

        def read(column: Value, channel: Value, count: int) -> Value:
            return (results + (column * channels + channel)).load(count)

        writer.columns(first, length).write(row, read)
