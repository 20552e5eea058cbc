"""Element-wise arithmetic, one row for each task, or a span of a single long row."""

from collections.abc import Sequence
from dataclasses import dataclass

from axfuse.ir.dialects.device.layers import Map
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.codegen.epilogue import Epilogue
from axfuse.runtime.emulator.codegen.tokens import Spans
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, lower_layer
from axfuse.runtime.jit import Function, Isa


@lower_layer.register
def _lower(layer: Map, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    epilogue, operands = Epilogue.of(layer.formula, inputs, result, sums=0)
    spans = Spans.over(result)
    if spans.rows == 1 < spans.count:
        return [Launch(MapSpans(spans, epilogue), spans.count, operands)]
    return [Launch(MapKernel(epilogue), result.size[0], operands, rows=1)]


@dataclass(frozen=True)
class MapKernel(Kernel):
    epilogue: Epilogue

    def emit(self, f: Function, task: Task) -> None:
        self.epilogue.bind(f, task).write(task.band)


@dataclass(frozen=True)
class MapSpans(Kernel):
    spans: Spans
    epilogue: Epilogue

    def emit(self, f: Function, task: Task) -> None:
        row, first, length = self.spans.of(task)
        self.epilogue.bind(f, task).columns(first, length).write(row)
