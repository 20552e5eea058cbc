"""Tells a device segment at which pixels the fused decoder will read its outputs."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from axfuse.ir.dialects.device.boundary import DeviceSegment, TensorInfo
from axfuse.ir.dialects.device.layers import Concat
from axfuse.ir.dialects.fused.decode import AnchorGroup, DecodeSurvivors
from axfuse.ir.dialects.fused.shortcuts import Demand, Level
from axfuse.ir.graph import Graph, Node
from axfuse.passes.rule import Decline

_Test = tuple[tuple[int, int], int, int]
"""A cell of the segment's outputs, and its lowest and highest code that pass."""


def heads_on_demand(graph: Graph, segment: Node) -> Demand | Decline | None:
    readers = (reader for value in segment.outputs for reader in graph.readers[value])
    decoder = next((x for x in readers if type(x.operator) is DecodeSurvivors), None)
    if decoder is None:
        return None
    decode, device = decoder.operator, segment.operator
    assert isinstance(decode, DecodeSurvivors) and isinstance(device, DeviceSegment)
    buffers = decoder.inputs[: decode.buffer_count]
    if not set(buffers) <= set(segment.outputs):
        return Decline("the decoder also reads another segment")
    outputs = [segment.outputs.index(value) for value in buffers]
    infos = [device.outputs[output] for output in outputs]
    tests: dict[int, list[_Test]] = defaultdict(list)
    for group, gates in zip(decode.groups, decode.gates, strict=True):
        if not gates:
            return Decline("the decoder reads every anchor")
        if not (fixed := [gate for gate in gates if gate.rival is None]):
            return Decline("a softmax leaves no fixed bound on a score's code")
        if not _has_one_pixel(group, infos):
            return Decline("an anchor reads different pixels of the device's outputs")
        # A survivor passes every gate, so any one will do. The smallest is the objectness, if any.
        gate = min(fixed, key=lambda gate: len(gate.cells))
        for cell, low, high in zip(gate.cells, gate.low.tolist(), gate.high.tolist(), strict=True):
            buffer, channel = group.cells[cell]
            test = (outputs[buffer], channel - infos[buffer].padding[3][0]), low, high
            for read in group.pixels:
                tests[outputs[read]].append(test)
    levels: dict[tuple[_Test, ...], list[int]] = defaultdict(list)
    for output, own in tests.items():
        value = segment.outputs[output]
        if list(graph.readers[value]) == [decoder] and value not in graph.outputs:
            levels[tuple(own)].append(output)
    if not levels:
        return Decline("the device's outputs are also needed elsewhere")
    scores = {cell[0] for own in levels for cell, _, _ in own}
    producers = (device.program.producers.get(device.program.outputs[x]) for x in scores)
    if scores == tests.keys() and not any(x and type(x.operator) is Concat for x in producers):
        return Decline("the layers that give the scores also give all the rest")
    bounds = [test[side] for own in levels for side in (1, 2) for test in own]
    return Demand(
        tuple(Level(tuple(read), tuple(test[0] for test in own)) for own, read in levels.items()),
        np.array(bounds, np.int16),
    )


def _has_one_pixel(group: AnchorGroup, infos: Sequence[TensorInfo]) -> bool:
    """Whether each anchor has the same row and column in all its buffers, which have one size."""
    places = set()
    for buffer, starts in group.pixels.items():
        info = infos[buffer]
        _, y, x, _ = np.unravel_index(starts, info.shape)
        pixels = np.array([y - info.padding[1][0], x - info.padding[2][0]])
        places.add((info.unpadded_shape[:3], pixels.tobytes()))
    return len(places) == 1
