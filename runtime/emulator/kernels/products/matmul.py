"""A product of two activations, whose scores go straight to the epilogue."""

from collections.abc import Sequence
from dataclasses import dataclass

from axfuse.ir.dialects.device.products import MatMul
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.codegen.epilogue import Epilogue
from axfuse.runtime.emulator.codegen.tokens import real_epilogue
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, lower_layer
from axfuse.runtime.emulator.kernels.products.scores import Scores
from axfuse.runtime.emulator.microkernels.dot import with_16_bit_dot
from axfuse.runtime.emulator.microkernels.tiles import Tile
from axfuse.runtime.jit import Function, Isa, Value


@lower_layer.register
def _lower(layer: MatMul, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    a, b = inputs
    tile = Tile.covering(with_16_bit_dot(isa), a.size[1], b.size[1])
    scores, packing, operands = Scores.of(tile, a, b, layer.balance)
    epilogue, epilogue_operands = real_epilogue(layer.formula, result)
    kernel, products = MatMulKernel(scores, epilogue), scores.product.depth
    operands += epilogue_operands
    return [packing, Launch(kernel, scores.spans.count, operands, products=products)]


@dataclass(frozen=True)
class MatMulKernel(Kernel):
    scores: Scores
    epilogue: Epilogue

    def emit(self, f: Function, task: Task) -> None:
        block, keys = self.scores.compute(f, task), self.scores.product.columns
        writer = self.epilogue.bind(f, task).columns(block.first, block.length)
        first = block.group * keys

        def read(query: Value, channel: Value, count: int) -> Value:
            return block.scores(query)(channel - first, count)

        writer.write(block.row, read, first=first, count=keys)
