"""A 1x1 convolution of a Concat that starts or ends with an upsampled image, as in a neck.

Nearest upsampling only repeats pixels, so it also repeats their share of the sums. That share is
computed once, on the coarse image, and the other channels' sums are added to it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from axfuse.ir import graph
from axfuse.ir.dialects.device.layers import Concat, Conv, Sample
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.runtime.emulator.buffers import View, constant, round_up
from axfuse.runtime.emulator.codegen.epilogue import Epilogue, Line, StoredSums, Sums, Writer
from axfuse.runtime.emulator.kernel import Launch, Task, Tensor
from axfuse.runtime.emulator.kernels.conv.direct import epilogue_of, finishing
from axfuse.runtime.jit import Function, Isa, Pointer, Value

MIN_SAVING = 24
"""The multiplications that each output must save to cover storing and adding the coarse sums."""


def lower_upsampled(
    node: graph.Node, program: graph.Graph, views: Mapping[graph.Value, View], isa: Isa
) -> list[Launch]:
    """The launches of such a convolution, or none if the node is anything else."""
    conv = node.operator
    if type(conv) is not Conv or conv.window != Window((1, 1)) or conv.depthwise or conv.is_wide:
        return []
    joined, *others = (views[x] for x in node.inputs)
    for upsampling, own, rest in _ends(node.inputs[0], program):
        if type(sample := upsampling.operator) is not Sample:
            continue
        coarse, result = views[upsampling.inputs[0]], views[node.output]
        (height, width, depth), channels = coarse.size, result.size[2]
        saving = depth * (1 - height * width / (sample.rows.size * sample.columns.size))
        if saving < MIN_SAVING or min(sample.rows.min(), sample.columns.min()) < 0:
            continue
        shape = result.shape[0], height, width, round_up(channels, isa.lanes)
        sums, unbiased = View.temporary(shape, np.int32), replace(conv, bias=0 * conv.bias)
        first = finishing(isa, _part(unbiased, own), coarse, _Keeping(width, channels), [sums])
        epilogue, operands = epilogue_of(conv, others, result)
        operands += sums, constant(sample.rows), constant(sample.columns)
        fine = joined[:, :, :, rest]
        second = finishing(isa, _part(conv, rest), fine, _Adding(epilogue), operands)
        return [first, replace(second, products=conv.weight[0].size)]
    return []


def _ends(joined: graph.Value, program: graph.Graph) -> Iterator[tuple[graph.Node, slice, slice]]:
    """The layers that give a Concat's first and last channels, those channels, and the others."""
    concat = program.producers.get(joined)
    if concat and type(concat.operator) is Concat and len(concat.inputs) > 1:
        if first := program.producers.get(concat.inputs[0]):
            yield first, slice(depth := first.output.type.dims[3]), slice(depth, None)
        if last := program.producers.get(concat.inputs[-1]):
            yield last, slice(-(depth := last.output.type.dims[3]), None), slice(-depth)


def _part(conv: Conv, channels: slice) -> Conv:
    return replace(conv, weight=conv.weight[..., channels], zero_point=conv.zero_point[channels])


@dataclass(frozen=True)
class _Keeping:
    width: int
    channels: int

    def bind(self, f: Function, task: Task) -> "_Keeper":
        return _Keeper(f, self.width, task.tensor(np.int32))


class _Keeper(NamedTuple):
    f: Function
    width: int
    kept: Tensor

    def write_sums(self, row: Value, sums: Sums, first: Value, count: int) -> None:
        with self.f.loop(self.width) as column:
            self.kept.row(row).pixel(column)[first] = sums.read(self.f, column, count)


@dataclass(frozen=True)
class _Adding:
    epilogue: Epilogue

    @property
    def channels(self) -> int:
        return self.epilogue.channels

    def bind(self, f: Function, task: Task) -> "_Adder":
        writer, kept = self.epilogue.bind(f, task), task.tensor(np.int32)
        return _Adder(writer, kept, task.array(np.int32), task.array(np.int32))


class _Adder(NamedTuple):
    writer: Writer
    kept: Tensor
    rows: Pointer
    columns: Pointer

    def write_sums(self, row: Value, sums: Sums, first: Value, count: int) -> None:
        kept = self.kept.row(self.rows[row].astype(np.int64))
        coarse = StoredSums(Line(kept.origin + first, kept.pixel_stride // 4))
        self.writer.write_sums(row, _Added(sums, coarse, self.columns), first, count)


class _Added(NamedTuple):
    fine: Sums
    coarse: Sums
    columns: Pointer

    def skipping(self, channels: Value) -> "_Added":
        return _Added(self.fine.skipping(channels), self.coarse.skipping(channels), self.columns)

    def read(self, f: Function, column: Value, count: int) -> Value:
        source = f.index(self.columns[column])
        return self.fine.read(f, column, count) + self.coarse.read(f, source, count)
