"""Compiled models made by hand: any host graph before or behind a device that only copies."""

import numpy as np

from axfuse.ir.device import layers
from axfuse.ir.device.boundary import Depad, Dequantize, DeviceSegment, Pad, Quantize, TensorInfo
from axfuse.ir.device.formula import Formula
from axfuse.ir.graph import Builder
from axfuse.ir.model import Model
from axfuse.ir.onnx.host import HostSegment
from axfuse.runtime.models import CompiledModel


def buffer_for(type, rng, low=-12.0, high=6.0):
    """Unusual padding and per-channel scales, so that nothing can rely on our own conventions."""
    batch, channels, height, width = type.dims
    padding = ((0, 0), *(tuple(pair) for pair in rng.integers(0, 3, (3, 2)).tolist()))
    shape = tuple(np.add((batch, height, width, channels), np.sum(padding, axis=1)).tolist())
    scale = ((high - low) / 255 * rng.uniform(0.8, 1.2, channels)).astype(np.float32)
    zero_point = np.clip(np.rint(-low / scale - 128), -128, 127).astype(np.int8)
    return TensorInfo("x", shape, padding, scale, zero_point)


def through_device(builder, values, infos):
    program = Builder()
    copies = [program.add(layers.Map(Formula()), program.input(x.unpadded_type)) for x in infos]
    segment = DeviceSegment(program.finish(*copies), tuple(infos), tuple(infos))
    pairs = zip(infos, values, strict=True)
    buffers = [builder.add(Pad(info), builder.add(Quantize(info), x)) for info, x in pairs]
    results = zip(infos, builder.node(segment, *buffers).outputs, strict=True)
    return [builder.add(Dequantize(info), builder.add(Depad(info), x)) for info, x in results]


def with_postamble(graph, seed=0):
    builder, rng = Builder(), np.random.default_rng(seed)
    inputs = [builder.input(x.type, f"in{i}") for i, x in enumerate(graph.inputs)]
    values = through_device(builder, inputs, [buffer_for(x.type, rng) for x in inputs])
    return _model(builder, builder.node(HostSegment(graph, name="postamble"), *values).outputs)


def with_preamble(graph, seed=0, low=-3.0, high=3.0):
    builder = Builder()
    x = builder.input(graph.inputs[0].type, "image")
    if graph.nodes:
        x = builder.add(HostSegment(graph, name="preamble"), x)
    info = buffer_for(x.type, np.random.default_rng(seed), low, high)
    return _model(builder, through_device(builder, [x], [info]))


def _model(builder, outputs):
    names = tuple(f"out{i}" for i in range(len(outputs)))
    return CompiledModel(Model(builder.finish(*outputs), names))
