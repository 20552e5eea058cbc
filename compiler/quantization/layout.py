"""Links each region's stages into one device segment, with padded NHWC buffers at its ends."""

from dataclasses import replace

import numpy as np

from axfuse.compiler.quantization.lowering import code_type
from axfuse.compiler.quantization.ranges import scales_of
from axfuse.compiler.stages import stages_of
from axfuse.ir.dialects.device import layers
from axfuse.ir.dialects.device.boundary import DeviceSegment, TensorInfo, add_segment
from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.tensor.composite import expanded
from axfuse.ir.graph import Builder, Graph, Value
from axfuse.ir.region import flatten
from axfuse.ir.types import Padding
from axfuse.passes.partition import DeviceRegion, HostRegion
from axfuse.passes.target import Target


def lay_out(graph: Graph, target: Target, output_names: tuple[str, ...]) -> Graph:
    """Gives the graph that a file holds: segments, and the transfers between them."""
    names, builder = buffer_names(graph, output_names), Builder()
    for node in graph.nodes:
        region = node.operator
        if isinstance(region, HostRegion):
            host = HostSegment(expanded(region.graph), name=region.name)
            builder.nodes.append(replace(node, operator=host))
            continue
        assert isinstance(region, DeviceRegion)
        program = _linked(region.graph)
        inputs = zip(node.inputs, program.inputs, strict=True)
        outputs = zip(node.outputs, program.outputs, strict=True)
        segment = DeviceSegment(
            program,
            tuple(_input_info(names[x], codes, program, target) for x, codes in inputs),
            tuple(_output_info(names[y], codes, target) for y, codes in outputs),
        )
        results = dict(zip(add_segment(builder, segment, node.inputs), node.outputs, strict=True))
        # The steps that dequantize give the region's own values, so no reader changes.
        builder.nodes = [
            replace(x, outputs=(results[x.output],)) if x.outputs[0] in results else x
            for x in builder.nodes
        ]
    return replace(graph, nodes=tuple(builder.nodes))


def buffer_names(graph: Graph, output_names: tuple[str, ...]) -> dict[Value, str]:
    """A distinct name for each tensor that crosses, the source model's own where it has one."""
    outputs, (flat, aliases) = dict(zip(graph.outputs, output_names, strict=True)), flatten(graph)
    regions = [node for node in graph.nodes if isinstance(node.operator, DeviceRegion)]
    named: dict[str, Value] = {}
    for value in dict.fromkeys(x for node in regions for x in (*node.inputs, *node.outputs)):
        source = flat.producers.get(aliases.get(value, value))
        name = outputs.get(value) or value.name or (source and source.operator.name) or "tensor"
        while name in named:
            name += f"_{len(named)}"
        named[name] = value
    return {value: name for name, value in named.items()}


def _linked(region: Graph) -> Graph:
    builder = Builder()
    codes = {x: builder.input(code_type(x)) for x in region.inputs}
    for stage in stages_of(region):
        assert stage.program
        inputs = (codes[x] for x in stage.graph.inputs)
        (codes[stage.output],) = builder.inline(stage.program, *inputs)
    return builder.finish(*(codes[y] for y in region.outputs))


def _input_info(name: str, value: Value, program: Graph, target: Target) -> TensorInfo:
    _, _, width, channels = value.type.dims
    if channels > target.image_channels:
        padding = _channel_padding(channels, target.input_channel_alignment)
        return _info(name, value, padding)
    top, left, bottom, right = _border(value, program)
    right += -(left + width + right) % (target.row_alignment // target.image_channels)
    padding = ((0, 0), (top, bottom), (left, right), (0, target.image_channels - channels))
    return _info(name, value, padding)


def _output_info(name: str, value: Value, target: Target) -> TensorInfo:
    padding = _channel_padding(value.type.dims[3], target.output_channel_alignment)
    return _info(name, value, padding)


def _border(image: Value, program: Graph) -> list[int]:
    """The padding that the convolutions of `image` need: top, left, bottom, right."""
    pads = [
        node.operator.window.pads
        for node in program.readers[image]
        if isinstance(node.operator, layers.Conv) and node.inputs[0] is image
    ]
    return [max(side) for side in zip((0, 0, 0, 0), *pads, strict=True)]


def _channel_padding(channels: int, alignment: int) -> Padding:
    return ((0, 0), (0, 0), (0, 0), (0, -channels % alignment))


def _info(name: str, value: Value, padding: Padding) -> TensorInfo:
    shape = tuple(size + sum(pads) for size, pads in zip(value.type.dims, padding, strict=True))
    scale, zero_point = scales_of(value).scale, scales_of(value).zero_point
    if np.all(scale == scale[0]) and np.all(zero_point == zero_point[0]):
        return TensorInfo(
            name, shape, padding, float(scale[0]), int(zero_point[0]), zero_point.dtype
        )
    return TensorInfo(name, shape, padding, scale, zero_point, zero_point.dtype)
