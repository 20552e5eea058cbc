"""How far an image reaches into each tensor of a program, and what is read around that.

Each function works along one axis: 0 for rows, 1 for columns.
"""

from collections.abc import Mapping, Sequence

from axfuse.ir.dialects.device.layers import AveragePool, Conv, Map, MaxPool
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Graph, Node, Value
from axfuse.runtime.emulator.buffers import ceil_div
from axfuse.runtime.emulator.kernel import moves_channels

_POINTWISE = Window((1, 1))


def whole(value: Value, axis: int) -> range:
    return range(value.type.dims[1 + axis])


def changing(program: Graph, axis: int, image: range) -> dict[Value, range]:
    """The lines of each value that the image reaches, if it fills these lines of the input."""

    def reached(lines: range, window: Window) -> range:
        pad, stride = window.pads[axis], window.strides[axis]
        first = (lines.start + pad - window.span(axis)) // stride + 1
        return range(first, ceil_div(lines.stop + pad, stride))

    found = dict.fromkeys(program.inputs, image)
    for node in program.nodes:
        found[node.output] = everything = whole(node.output, axis)
        if windows := _windows(node):
            parts = [reached(found[x], y) for x, y in zip(node.inputs, windows, strict=True)]
            found[node.output] = _hull(parts, len(everything))
    return found


def needed(program: Graph, axis: int, computed: Mapping[Value, range]) -> dict[Value, range]:
    """The lines of each value that are read, if some layers compute only the given lines."""

    def read(lines: range, window: Window) -> range:
        pad, stride = window.pads[axis], window.strides[axis]
        last = (lines.stop - 1) * stride - pad
        return range(lines.start * stride - pad, last + window.span(axis))

    found = dict(computed) | {value: whole(value, axis) for value in program.outputs}
    for node in reversed(program.nodes):
        lines = (found if moves_channels(node.operator) else computed).get(node.output)
        for position, value in enumerate(node.inputs):
            windows, everything = lines and _windows(node), whole(value, axis)
            part = read(lines, windows[position]) if lines and windows else everything
            found[value] = _hull([part, found.get(value, part)], len(everything))
    return found


def _windows(node: Node) -> Sequence[Window] | None:
    """How a layer's pixels depend on those of each input, if that is known."""
    layer = node.operator
    if type(layer) in (Conv, MaxPool, AveragePool):
        return [layer.parameters()["window"], *[_POINTWISE] * (len(node.inputs) - 1)]
    is_pointwise = type(layer) is Map or moves_channels(layer)
    if is_pointwise and all(x.type.dims[1:3] == node.output.type.dims[1:3] for x in node.inputs):
        return [_POINTWISE] * len(node.inputs)
    return None


def _hull(ranges: Sequence[range], length: int) -> range:
    """One range of lines, never empty, that holds the lines of all."""
    start = min(max(min(x.start for x in ranges), 0), length - 1)
    return range(start, min(max(*(x.stop for x in ranges), start + 1), length))
