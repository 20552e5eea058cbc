"""Sums and maxima over runs of channels."""

from collections.abc import Sequence
from dataclasses import dataclass

from axfuse.ir.dialects.device.reductions import Reduce
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.codegen.runs import Compute, Layout, Place, RunKernel
from axfuse.runtime.emulator.codegen.tokens import Batch, Memories, Runs, fold
from axfuse.runtime.emulator.kernel import Launch, Task, lower_layer
from axfuse.runtime.jit import Function, Isa


@lower_layer.register
def _lower(layer: Reduce, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    layout, operands = Layout.of(inputs[0], layer.x, layer.groups, layer.formula, result)
    return ReduceKernel(layout, layer.operation).launch(operands)


@dataclass(frozen=True)
class ReduceKernel(RunKernel):
    operation: str

    def bind(self, f: Function, task: Task) -> Compute:
        def compute(batch: Batch, x: Runs, results: Memories, _: Place) -> None:
            with f.loop(batch.count) as i:
                results(i).store(fold(f, self.operation, batch.length, x(i)))

        return compute
