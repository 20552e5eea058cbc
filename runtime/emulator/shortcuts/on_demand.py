"""Computes the branches of a detector's head only at the pixels that the decoder will read.

The layers that lead to the scores run first. A scan then lists the pixels that survive, and each
remaining layer runs on those and on the halo that later layers read around them. For that, the
windows of the listed pixels are gathered side by side, where the layer's ordinary kernel can take
them. A layer with too many listed pixels runs whole instead.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from axfuse.ir.dialects.device.layers import Conv, Layer, Map
from axfuse.ir.dialects.fused.shortcuts import Level
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.types import Array
from axfuse.runtime.emulator.buffers import Buffer, View, constant
from axfuse.runtime.emulator.kernel import (
    Launch,
    concatenates,
    lower_layer,
    moves_channels,
    sliced_channels,
    spans,
)
from axfuse.runtime.emulator.plan.schedule import EPILOGUE_COST, Schedule
from axfuse.runtime.emulator.shortcuts import pixel_lists
from axfuse.runtime.emulator.shortcuts.pixel_lists import ROW
from axfuse.runtime.jit import Isa

_COPY_COST = 4
"""The time to gather or scatter one element, in multiplications."""

_POINTWISE = Window((1, 1))


class _Halo(NamedTuple):
    """The pixels within `reach` (up, left, down, right) of a level's survivors."""

    level: int
    reach: tuple[int, ...] = (0, 0, 0, 0)


class OnDemand:
    """`schedule` takes two more buffers than the given one, which `arguments` makes for a frame."""

    def __init__(self, schedule: Schedule, levels: Sequence[Level], isa: Isa) -> None:
        program, dense = schedule.program, schedule.banded_launches()
        halos, deferred = _halos(program, levels, dense)
        self._counts, slots = spans(2 * len(halos))
        bounds = Buffer(4 * sum(len(level.cells) for level in levels))
        early = [x for x in schedule.launches if x.result and x.result not in halos]
        survivors, offset = [], 0
        for number, level in enumerate(levels):
            cells = [(schedule.views[program.outputs[output]], c) for output, c in level.cells]
            scan = pixel_lists.scan(cells, View(bounds, offset))
            if any(halo.level == number for halo in halos.values()):
                early.append(scan)
            survivors.append(scan.operands[-1])
            offset += 4 * len(cells)
        late: list[Launch] = []
        for launch in schedule.launches:
            if launch.result in halos:
                node, halo = program.producers[launch.result], halos[launch.result]
                own, slots = slots[:2], slots[2:]
                listed = survivors[halo.level], halo.reach
                late += _either(launch, node, schedule.views, *listed, own, isa)
            elif launch.result is None or launch.result in deferred:
                late.append(launch)
        boundary = [*schedule.boundary, self._counts, bounds]
        self.schedule = replace(schedule, launches=early + late, boundary=boundary)

    def arguments(self, bounds: Array) -> list[Array]:
        # The counts belong to one call, since a helper thread may read them after it has ended.
        return [np.zeros(self._counts.size // 8, np.int64), bounds]


def _window(node: Node) -> Window | None:
    """The window of a layer that can run on listed pixels."""
    layer = node.operator
    if any(value.type.dims[:3] != node.output.type.dims[:3] for value in node.inputs):
        return None
    if type(layer) is Conv and layer.window.strides == (1, 1):
        return layer.window
    is_pointwise = type(layer) is Map and all(
        x.type.dims == node.output.type.dims for x in node.inputs
    )
    return _POINTWISE if is_pointwise else None


def _halos(
    program: Graph, levels: Sequence[Level], dense: Mapping[Value, Launch]
) -> tuple[dict[Value, _Halo], set[Value]]:
    """Where each layer that need not run whole is read, and all values that depend on those."""
    whole = {x: np.zeros(x.type.dims[3], bool) for x in (*program.inputs, *program.producers)}
    """The channels that are read at every pixel."""
    near: dict[Value, set[_Halo]] = defaultdict(set)
    level_of = {output: number for number, x in enumerate(levels) for output in x.outputs}
    for output, value in enumerate(program.outputs):
        if output in level_of:
            near[value].add(_Halo(level_of[output]))
        else:
            whole[value][:] = True
    for output, channel in (cell for level in levels for cell in level.cells):
        whole[program.outputs[output]][channel] = True
    halos = {}
    for node in reversed(program.nodes):
        value, window = node.output, _window(node)
        if moves_channels(node.operator):
            _pass_on(node, whole)
            for source in node.inputs:
                near[source] |= near[value]
        elif (
            window
            and value in dense
            and not whole[value].any()
            and len({halo.level for halo in near[value]}) == 1
        ):
            (level, *_), reaches = zip(*near[value], strict=True)
            halos[value] = halo = _Halo(level, tuple(map(max, zip(*reaches, strict=True))))
            wider = tuple(a + b for a, b in zip(halo.reach, window.pads, strict=True))
            near[node.inputs[0]].add(_Halo(level, wider))
            for other in node.inputs[1:]:
                near[other].add(halo)
        else:
            for source in node.inputs:
                whole[source][:] = True
    deferred = set(halos)
    for node in program.nodes:
        if moves_channels(node.operator) and deferred.intersection(node.inputs):
            deferred.add(node.output)
    return halos, deferred


def _pass_on(node: Node, channels: Mapping[Value, Array]) -> None:
    """Mark the input channels from which the marked channels of a slice or Concat come."""
    marked = channels[node.output]
    if concatenates(node.operator):
        for source in node.inputs:
            part, marked = np.split(marked, [source.type.dims[3]])
            channels[source][:] |= part
    elif taken := sliced_channels(node.operator):
        channels[node.inputs[0]][taken.start : taken.stop] |= marked


def _either(
    dense: Launch,
    node: Node,
    views: Mapping[Value, View],
    survivors: View,
    reach: tuple[int, ...],
    slots: Sequence[View],
    isa: Isa,
) -> Iterator[Launch]:
    """Launches for the listed pixels, and the dense one. A frame leaves one of the spans empty."""
    layer, window, result = node.operator, _window(node), views[node.output]
    assert isinstance(layer, Layer) and window
    height, width, channels = result.size
    rows = int(_break_even(dense, window, node) * height * width) // ROW + 1
    listing = pixel_lists.halo(survivors, result, reach, rows, slots)
    pixels, launches, inputs = listing.operands[-1], [], []
    for position, value in enumerate(node.inputs):
        fill = np.zeros(value.type.dims[3], value.type.dtype)
        if isinstance(layer, Conv) and position == 0:
            fill[:] = layer.zero_point
        read = _POINTWISE if position else window
        launches.append(pixel_lists.gather(views[value], pixels, read, constant(fill), rows))
        inputs.append(launches[-1].operands[-1])
    if isinstance(layer, Conv):
        layer = replace(layer, window=Window(window.kernel, strides=window.kernel))
    # A gap after each row keeps the layer from joining them, so a frame can run only the first few.
    computed = View.temporary((1, rows, ROW + 1, channels), result.dtype)[:, :, :ROW, :]
    launches += lower_layer(layer, isa, inputs, computed)
    launches.append(pixel_lists.scatter(computed, pixels, result))
    yield listing
    yield from (replace(x, span=slots[0] if x.rows else None) for x in launches)
    yield replace(dense, span=slots[1])


def _break_even(dense: Launch, window: Window, node: Node) -> float:
    """The share of the pixels at which running whole becomes faster."""
    gathered = np.prod(window.kernel) * node.inputs[0].type.dims[3] / node.output.type.dims[3]
    listed = dense.products + EPILOGUE_COST + _COPY_COST * (float(gathered) + 1)
    return (dense.products / dense.speedup + EPILOGUE_COST) / listed
