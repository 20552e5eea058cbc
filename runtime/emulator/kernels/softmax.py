"""Softmax over runs of channels."""

from collections.abc import Sequence
from dataclasses import dataclass

from axfuse.ir.dialects.device.reductions import Softmax
from axfuse.ir.dialects.device.runs import split
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.codegen.logits import Offsets, exponentials
from axfuse.runtime.emulator.codegen.runs import Compute, Layout, Place, RunKernel
from axfuse.runtime.emulator.codegen.tokens import Batch, Memories, Run, Runs
from axfuse.runtime.emulator.kernel import Launch, Task, lower_layer
from axfuse.runtime.jit import Function, Isa, Value


@lower_layer.register
def _lower(layer: Softmax, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    layout, operands = Layout.of(inputs[0], layer.x, layer.groups, layer.formula, result)
    bias = None if layer.bias is None else split(layer.bias, layer.groups).swapaxes(1, 2)
    offsets, offset_operands = Offsets.of(bias, layer.mask, inputs[1:])
    return SoftmaxKernel(layout, offsets).launch(operands + offset_operands)


@dataclass(frozen=True)
class SoftmaxKernel(RunKernel):
    offsets: Offsets

    def bind(self, f: Function, task: Task) -> Compute:
        offsets = self.offsets.bind(task)

        def compute(batch: Batch, x: Runs, results: Memories, place: Place) -> None:
            def logits(i: Value) -> Run:
                return offsets.added(x(i), place.row, place.group, place.column + i)

            totals = batch.fold(f, "sum", exponentials(f, batch, logits, results))
            batch.scale(f, results, batch.map(f, lambda total: 1 / total, totals))

        return compute
