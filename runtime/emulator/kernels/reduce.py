"""Sums and maxima over runs of channels."""

from collections.abc import Sequence
from dataclasses import dataclass

from axfuse.ir.dialects.device.reductions import Reduce
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.codegen.runs import Compute, RunKernel, Runs
from axfuse.runtime.emulator.codegen.tokens import Run, fold
from axfuse.runtime.emulator.kernel import Launch, Task, lower_layer
from axfuse.runtime.jit import Function, Isa, Pointer, Value


@lower_layer.register
def _lower(layer: Reduce, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    runs, operands = Runs.of(inputs[0], layer.x, layer.groups, layer.formula, result)
    return ReduceKernel(runs, layer.operation).launch(operands)


@dataclass(frozen=True)
class ReduceKernel(RunKernel):
    operation: str

    def bind(self, f: Function, task: Task) -> Compute:
        def compute(x: Run, results: Pointer, *_: Value) -> None:
            results.store(fold(f, self.operation, self.runs.length, x))

        return compute
