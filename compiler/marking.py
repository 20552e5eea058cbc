"""Gives a region's tensors shapes of their own, for a compiler that keeps neither names nor order.

An input gets spare channels, and an output spare rows: what such a device can drop and add.
"""

from collections.abc import Sequence

import numpy as np

from axfuse.ir import Builder, Graph, Value, ops
from axfuse.ir.types import Array


def marked(region: Graph) -> Graph:
    builder = Builder()

    def enter(x: Value, spare: int) -> Value:
        batch, channels, *size = x.shape
        given = builder.input(x.type.with_shape((batch, channels + spare, *size)))
        return builder.add(ops.Slice(1, 0, channels), given) if spare else given

    results = builder.inline(region, *map(enter, region.inputs, _spares(region.inputs, axis=1)))
    pairs = zip(results, _spares(results, axis=2), strict=True)
    return builder.finish(*(builder.add(ops.Pad((0, 0, n, 0)), y) if n else y for y, n in pairs))


def unmarked(inner: Graph, region: Graph) -> Graph:
    """`inner`, which has the marked region's inputs and outputs, with those of `region`."""
    builder = Builder()

    def enter(x: Value, wider: Value) -> Value:
        given = builder.input(x.type)
        if x.shape == wider.shape:
            return given
        zeros = np.zeros((x.shape[0], wider.shape[1] - x.shape[1], *x.shape[2:]), np.float32)
        return builder.add(ops.Concat(1), given, builder.add(ops.Constant(zeros)))

    def leave(y: Value, taller: Value) -> Value:
        return (
            taller if y.shape == taller.shape else builder.add(ops.Slice(2, 0, y.shape[2]), taller)
        )

    results = builder.inline(inner, *map(enter, region.inputs, inner.inputs))
    return builder.finish(*map(leave, region.outputs, results))


def widened(x: Array, wider: Value) -> Array:
    """A sample of a marked input."""
    return np.pad(x, [(0, new - old) for old, new in zip(x.shape, wider.shape, strict=True)])


def _spares(values: Sequence[Value], axis: int) -> list[int]:
    """How much each must grow along `axis`. The first of each shape stays as it is."""
    shapes = [x.shape for x in values]
    taken, spares = set(shapes), []
    for index, shape in enumerate(shapes):
        grown = shape
        while shape in shapes[:index] and grown in taken:
            grown = (*grown[:axis], grown[axis] + 1, *grown[axis + 1 :])
        taken.add(grown)
        spares.append(grown[axis] - shape[axis])
    return spares
