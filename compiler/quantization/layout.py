"""The padded NHWC buffers at a device segment's boundary."""

import numpy as np

from axfuse.ir.dialects.device import layers
from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.graph import Graph, Value
from axfuse.ir.types import Padding, Quantization
from axfuse.passes.target import Target


def input_info(
    name: str, value: Value, quantization: Quantization, program: Graph, target: Target
) -> TensorInfo:
    _, _, width, channels = value.type.dims
    if channels > target.image_channels:
        padding = _channel_padding(channels, target.input_channel_alignment)
        return _info(name, value, quantization, padding)
    top, left, bottom, right = _border(value, program)
    right += -(left + width + right) % (target.row_alignment // target.image_channels)
    padding = ((0, 0), (top, bottom), (left, right), (0, target.image_channels - channels))
    return _info(name, value, quantization, padding)


def output_info(name: str, value: Value, quantization: Quantization, target: Target) -> TensorInfo:
    padding = _channel_padding(value.type.dims[3], target.output_channel_alignment)
    return _info(name, value, quantization, padding)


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


def _info(name: str, value: Value, quantization: Quantization, padding: Padding) -> TensorInfo:
    shape = tuple(size + sum(pads) for size, pads in zip(value.type.dims, padding, strict=True))
    scale, zero_point = quantization.scale, quantization.zero_point
    if np.all(scale == scale[0]) and np.all(zero_point == zero_point[0]):
        return TensorInfo(name, shape, padding, float(scale[0]), int(zero_point[0]))
    return TensorInfo(name, shape, padding, scale, zero_point)
