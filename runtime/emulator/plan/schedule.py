"""Lowers a segment's layers to a list of kernel launches over views."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from axfuse.ir.dialects.device.boundary import DeviceSegment, TensorInfo
from axfuse.ir.dialects.device.layers import Layer
from axfuse.ir.graph import Graph, Value
from axfuse.runtime.emulator.buffers import Buffer, View, constant
from axfuse.runtime.emulator.codegen.copy import copy
from axfuse.runtime.emulator.kernel import Launch, lower_layer
from axfuse.runtime.emulator.kernels.conv.upsampled import lower_upsampled
from axfuse.runtime.emulator.plan.placement import place
from axfuse.runtime.jit import Isa

EPILOGUE_COST = 32
"""The time of the epilogue and store of one element, in multiplications."""


@dataclass(frozen=True)
class Schedule:
    launches: Sequence[Launch]
    boundary: Sequence[Buffer]
    """The buffers of the segment's inputs, and then those of its outputs, and then any others
    that the caller provides."""
    cost: int
    """An estimate, in multiplications."""
    program: Graph
    views: Mapping[Value, View]

    def banded_launches(self) -> dict[Value, Launch]:
        """The values that one launch computes whole, in bands of rows that could be left out."""
        counts = Counter(launch.result for launch in self.launches)
        banded = (x for x in self.launches if x.rows and not x.span and counts[x.result] == 1)
        return {launch.result: launch for launch in banded if launch.result}


def lower(segment: DeviceSegment, isa: Isa) -> Schedule:
    program = segment.program
    inputs = [View.allocate(info.shape, info.dtype) for info in segment.inputs]
    outputs = [View.allocate(info.shape, info.dtype) for info in segment.outputs]
    sources = [x[info.interior] for x, info in zip(inputs, segment.inputs, strict=True)]
    targets = [x[info.interior] for x, info in zip(outputs, segment.outputs, strict=True)]
    views = place(program, sources, targets)
    launches: list[Launch] = []
    cost = 0
    for node in program.nodes:
        layer, operands = node.operator, [views[value] for value in node.inputs]
        assert isinstance(layer, Layer)
        own = lower_upsampled(node, program, views, isa)
        if own := own or lower_layer(layer, isa, operands, views[node.output]):
            launches += (replace(launch, result=node.output) for launch in own)
            cost += node.output.type.size * (own[-1].products + EPILOGUE_COST)
    for value, target in zip(program.outputs, targets, strict=True):
        launches += copy(views[value], target)
    for output, info in zip(outputs, segment.outputs, strict=True):
        launches += _pad(output, info)
    return Schedule(launches, [view.buffer for view in (*inputs, *outputs)], cost, program, views)


def _pad(output: View, info: TensorInfo) -> Iterator[Launch]:
    """Fill the padding before and after the interior, one axis at a time."""
    for axis, inside in enumerate(info.interior):
        for outside in (slice(inside.start), slice(inside.stop, None)):
            slab = (*info.interior[:axis], outside, *[slice(None)] * (3 - axis))
            yield from copy(constant(info.blank_pixel[slab[3]]), output[slab])
