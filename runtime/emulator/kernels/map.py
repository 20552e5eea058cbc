"""Element-wise arithmetic, one row for each task."""

from collections.abc import Sequence
from dataclasses import dataclass

from axfuse.ir.dialects.device.layers import Map
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.codegen.epilogue import Epilogue
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, lower_layer
from axfuse.runtime.jit import Function, Isa


@lower_layer.register
def _lower(layer: Map, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    epilogue, operands = Epilogue.of(layer.formula, inputs, result, sums=0)
    return [Launch(MapKernel(epilogue), result.size[0], operands, rows=1)]


@dataclass(frozen=True)
class MapKernel(Kernel):
    epilogue: Epilogue

    def emit(self, f: Function, task: Task) -> None:
        self.epilogue.bind(f, task).write(task.band)
