"""Writes the nodes that bring a tensor into the arrangement that a layer needs."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from axfuse.ir.dialects.tensor.channelwise import Rearrange
from axfuse.ir.dialects.tensor.movement import Reshape, Slice, Transpose
from axfuse.ir.dialects.tensor.pointwise import Constant
from axfuse.ir.graph import Node, Value
from axfuse.ir.operator import Operator
from axfuse.ir.types import Array
from axfuse.passes.layout.views import Arrangement, View, of_one_item, separated


class LayoutBuilder:
    """A value of the source graph is a constant, has a view on the device, or is on the host."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.device: set[Node] = set()
        self.name = ""
        """That of the node which is being rewritten."""
        self.views: dict[Value, View] = {}
        self.constants: dict[Value, Array] = {}
        self.made: dict[Hashable, Value] = {}

    def add(self, operator: Operator, *inputs: Value, on_device: bool = True) -> Value:
        (type,) = operator.infer(*(x.type for x in inputs))
        node = Node(replace(operator, name=self.name), inputs, (Value(type),))
        self.nodes.append(node)
        self.device.update([node] if on_device else [])
        return node.output

    def constant(self, channels_last: Array) -> Value:
        of_one_item(channels_last)
        return self.add(Constant(np.ascontiguousarray(channels_last.transpose(0, 3, 1, 2))))

    def arranged(self, x: Value, arrangement: Arrangement, shape: tuple[int, ...] = ()) -> Value:
        """`x` on the device, after broadcasting it to `shape`."""
        shape = shape or x.shape
        if x in self.constants:
            return self.constant(arrangement.pack(np.broadcast_to(self.constants[x], shape)))
        view = self.view(x, arrangement, len(shape))
        if view.moved is None and shape == view.base.shape and arrangement.order == (0, 2, 3, 1):
            return view.base
        return self.gathered(view.base, arrangement.pack(np.broadcast_to(view.index, shape)))

    def view(self, x: Value, arrangement: Arrangement, rank: int) -> View:
        """A value that is on the host enters in `arrangement`, which is for tensors of `rank`."""
        if x in self.views:
            return self.views[x]
        shape = (1,) * (rank - len(x.shape)) + x.shape
        return arrangement.view(self.entering(x, shape, arrangement), shape)

    def entering(self, x: Value, shape: tuple[int, ...], arrangement: Arrangement) -> Value:
        size = arrangement.size(shape)
        if (key := (x, shape, arrangement)) not in self.made:
            y = x
            if (size[0], size[3], *size[1:3]) != x.shape or arrangement.order != (0, 2, 3, 1):
                steps = (
                    Reshape(shape),
                    Transpose(arrangement.order),
                    Reshape(size),
                    Transpose((0, 3, 1, 2)),
                )
                y = self.on_host(x, *steps)
            self.made[key] = y
        return self.made[key]

    def leaving(self, x: Value) -> Value:
        """A value that has a view, as the host reads it."""
        view = self.views[x]
        if view.moved is None:
            return view.base
        arrangement = natural(view)
        y, order = self.arranged(x, arrangement), arrangement.order
        if y.shape == x.shape and order == (0, 2, 3, 1):
            return y
        sizes, back = tuple(x.shape[axis] for axis in order), tuple(np.argsort(order).tolist())
        return self.on_host(y, Transpose((0, 2, 3, 1)), Reshape(sizes), Transpose(back))

    def on_host(self, x: Value, *steps: Reshape | Transpose) -> Value:
        for step in steps:
            is_idle = (
                step.shape == x.shape
                if isinstance(step, Reshape)
                else sorted(step.order) == [*step.order]
            )
            x = x if is_idle else self.add(step, x, on_device=False)
        return x

    def gathered(self, base: Value, index: Array) -> Value:
        """The tensor with these elements of `base`. The index is channels-last."""
        return self.rearranged(base, *separated(index, base))

    def rearranged(self, base: Value, pixels: Array, channels: Array) -> Value:
        _, depth, height, width = base.shape
        start, stop = int(channels[0]), int(channels[0]) + channels.size
        keeps_pixels = np.array_equal(
            pixels, depth * np.arange(height * width).reshape(height, width)
        )
        is_slice = (
            keeps_pixels and np.array_equal(channels, np.arange(start, stop)) and stop <= depth
        )
        if is_slice and channels.size == depth:
            return base
        if (key := (base, pixels.shape, pixels.tobytes(), channels.tobytes())) not in self.made:
            step = Slice(1, start, stop) if is_slice else Rearrange(pixels, channels, depth)
            self.made[key] = self.add(step, base)
        return self.made[key]


def natural(view: View, channel_axes: tuple[int, ...] | None = None) -> Arrangement:
    """The arrangement with these channel axes, or the base's own, that moves the least."""
    channel_axes = view.channel_axes if channel_axes is None else channel_axes
    return Arrangement(view.pixel_axes(channel_axes), channel_axes, view.base.shape[0])
