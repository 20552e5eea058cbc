"""Compiled models made by hand: any host graph before or behind a device that only copies.

The copy shows every byte that the device gets, and lets a test choose every byte that it gives.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from axfuse.ir.dialects.device import layers
from axfuse.ir.dialects.device.boundary import (
    Depad,
    Dequantize,
    DeviceSegment,
    Pad,
    Quantize,
    TensorInfo,
)
from axfuse.ir.dialects.device.formula import Formula
from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.graph import Builder, Graph, Value
from axfuse.ir.model import Model
from axfuse.ir.types import INT8, TensorType, code_range
from axfuse.runtime.models import CompiledModel


def with_preamble(
    graph: Graph, seed: int = 0, low: float = -3, high: float = 3, dtype: DTypeLike = INT8
) -> CompiledModel:
    """`low` and `high` are about the range that the device's codes cover."""
    builder = Builder()
    x = builder.input(graph.inputs[0].type, "image")
    if graph.nodes:
        x = builder.add(HostSegment(graph, name="preamble"), x)
    info = _buffer_for(x.type, np.random.default_rng(seed), low, high, dtype)
    return _model(builder, _through_device(builder, [x], [info]))


def with_postamble(graph: Graph, seed: int = 0, dtype: DTypeLike = INT8) -> CompiledModel:
    builder, random = Builder(), np.random.default_rng(seed)
    inputs = [builder.input(x.type, x.name) for x in graph.inputs]
    infos = [_buffer_for(x.type, random, -9, 6, dtype) for x in inputs]
    given = dict(zip(graph.inputs, _through_device(builder, inputs, infos), strict=True))
    # As in a compiled model, what the device has finished goes around the postamble.
    read = [x for x in graph.inputs if graph.readers[x]]
    made = [y for y in graph.outputs if y not in given]
    postamble = HostSegment(graph.between(read, made), name="postamble")
    results = builder.node(postamble, *(given[x] for x in read)).outputs if made else ()
    given.update(zip(made, results, strict=True))
    return _model(builder, [given[y] for y in graph.outputs])


def _buffer_for(
    type: TensorType, random: np.random.Generator, low: float, high: float, dtype: DTypeLike
) -> TensorInfo:
    """Unusual padding and per-channel scales, so that nothing can rely on our own conventions."""
    batch, channels, height, width = type.dims
    padding = ((0, 0), *(tuple(pair) for pair in random.integers(0, 3, (3, 2)).tolist()))
    shape = tuple(np.add((batch, height, width, channels), np.sum(padding, axis=1)).tolist())
    lowest, highest = code_range(dtype)
    scale = ((high - low) / (highest - lowest) * random.uniform(0.8, 1.2, channels)).astype(
        np.float32
    )
    zero_point = np.clip(np.rint(-low / scale + lowest), lowest, highest).astype(dtype)
    return TensorInfo("x", shape, padding, scale, zero_point, zero_point.dtype)


def _through_device(
    builder: Builder, values: Sequence[Value], infos: Sequence[TensorInfo]
) -> list[Value]:
    program = Builder()
    copies = [
        program.add(layers.Map(Formula((), x.dtype)), program.input(x.unpadded_type)) for x in infos
    ]
    segment = DeviceSegment(program.finish(*copies), tuple(infos), tuple(infos))
    pairs = zip(infos, values, strict=True)
    buffers = [builder.add(Pad(info), builder.add(Quantize(info), x)) for info, x in pairs]
    results = zip(infos, builder.node(segment, *buffers).outputs, strict=True)
    return [builder.add(Dequantize(info), builder.add(Depad(info), x)) for info, x in results]


def _model(builder: Builder, outputs: Sequence[Value]) -> CompiledModel:
    names = tuple(f"out{i}" for i in range(len(outputs)))
    return CompiledModel(Model(builder.finish(*outputs), names))
