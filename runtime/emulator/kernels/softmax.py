"""Softmax over runs of channels."""

from collections.abc import Sequence
from dataclasses import dataclass

from axfuse.ir.dialects.device.reductions import Softmax
from axfuse.ir.dialects.device.runs import split
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.codegen.logits import Offsets, exponentials
from axfuse.runtime.emulator.codegen.runs import Compute, RunKernel, Runs
from axfuse.runtime.emulator.codegen.tokens import Run, fold, store
from axfuse.runtime.emulator.kernel import Launch, Task, lower_layer
from axfuse.runtime.jit import Function, Isa, Pointer, Value


@lower_layer.register
def _lower(layer: Softmax, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    runs, operands = Runs.of(inputs[0], layer.x, layer.groups, layer.formula, result)
    bias = None if layer.bias is None else split(layer.bias, layer.groups).swapaxes(1, 2)
    offsets, offset_operands = Offsets.of(bias, layer.mask, inputs[1:])
    return SoftmaxKernel(runs, offsets).launch(operands + offset_operands)


@dataclass(frozen=True)
class SoftmaxKernel(RunKernel):
    offsets: Offsets

    def bind(self, f: Function, task: Task) -> Compute:
        offsets, length = self.offsets.bind(task), self.runs.length

        def compute(x: Run, results: Pointer, *position: Value) -> None:
            powers = exponentials(f, length, offsets.added(x, *position), results)
            factor = 1 / fold(f, "sum", length, powers)
            store(f, results, length, lambda i, count: (results + i).load(count) * factor)

        return compute
