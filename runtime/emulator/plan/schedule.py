"""From a segment's layers to kernel steps over views."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from axfuse.ir.dialects.device import layers
from axfuse.ir.dialects.device.boundary import DeviceSegment, TensorInfo
from axfuse.runtime.emulator import pixels, pools
from axfuse.runtime.emulator.buffers import Buffer, View, constant
from axfuse.runtime.emulator.kernel import Step
from axfuse.runtime.emulator.kernels.conv import depthwise, direct, winograd
from axfuse.runtime.emulator.plan.placement import place
from axfuse.runtime.jit.isa import Isa


def _convolution(isa: Isa, layer: layers.Conv, inputs: Sequence[View], result: View) -> list[Step]:
    if transform := winograd.best_transform(isa, layer, result):
        return [winograd.winograd(isa, layer, transform, inputs, result)]
    return [(depthwise.depthwise if layer.depthwise else direct.dense)(isa, layer, inputs, result)]


_LOWERINGS: Mapping[type, Callable[[Isa, Any, Sequence[View], View], list[Step]]] = {
    layers.Conv: _convolution,
    layers.Map: pixels.elementwise,
    layers.MaxPool: pools.max_pool,
    layers.AveragePool: pools.average_pool,
    layers.Concat: pixels.concat,
    layers.Channels: lambda *_: [],  # Its result is a view of its input.
    layers.Sample: pixels.sample,
    layers.Interpolate: pixels.interpolate,
    layers.DepthToSpace: pixels.depth_to_space,
}


@dataclass(frozen=True)
class Plan:
    """`boundary` has the buffers of the segment's inputs, and then those of its outputs."""

    steps: Sequence[Step]
    boundary: Sequence[Buffer]


def lower(segment: DeviceSegment, isa: Isa) -> Plan:
    program = segment.program
    inputs = [View.allocate(info.shape) for info in segment.inputs]
    outputs = [View.allocate(info.shape) for info in segment.outputs]
    sources = [x[info.interior] for x, info in zip(inputs, segment.inputs, strict=True)]
    targets = [x[info.interior] for x, info in zip(outputs, segment.outputs, strict=True)]
    views = place(program, sources, targets)
    steps: list[Step] = []
    for node in program.nodes:
        layer, operands = node.operator, [views[value] for value in node.inputs]
        assert isinstance(layer, layers.Layer)
        lowered = _LOWERINGS[type(layer)](isa, layer, operands, views[node.output])
        steps += (replace(step, layer=layer) for step in lowered)
    for value, target in zip(program.outputs, targets, strict=True):
        steps += pixels.copy(views[value], target)
    for output, info in zip(outputs, segment.outputs, strict=True):
        steps += _pad(output, info)
    return Plan(steps, [view.buffer for view in (*inputs, *outputs)])


def _pad(output: View, info: TensorInfo) -> Iterator[Step]:
    """Fill the slabs before and after the interior, one axis at a time."""
    for axis, inside in enumerate(info.interior):
        for outside in (slice(inside.start), slice(inside.stop, None)):
            slab = (*info.interior[:axis], outside, *[slice(None)] * (3 - axis))
            yield from pixels.copy(constant(info.blank_pixel[slab[3]]), output[slab])
