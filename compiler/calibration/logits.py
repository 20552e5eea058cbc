"""Finds the channels that only a Sigmoid reads, however they are moved about on the way."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from axfuse.compiler.calibration.types import CalibratedType
from axfuse.ir.dialects.tensor.pointwise import Sigmoid
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.region import flatten, retyped
from axfuse.ir.traits import Trait

Mask: TypeAlias = NDArray[np.bool_]


def mark_logits(graph: Graph) -> Graph:
    """Marks such channels in the calibrated types."""
    types = {
        x: replace(x.type, logits=np.asarray(mask.all(axis=(0, 2, 3))))
        for x, mask in _find_logits(flatten(graph)[0]).items()
        if isinstance(x.type, CalibratedType)
    }
    return retyped(graph, types)


def _find_logits(graph: Graph) -> dict[Value, Mask]:
    # A mask marks the elements that nothing but a Sigmoid needs. Values with none are left out.
    masks: dict[Value, Mask] = {}
    reach_a_sigmoid: set[Value] = set()
    outputs = set(graph.outputs)
    for value in reversed([*graph.readers]):
        readers = graph.readers[value]
        if value in outputs or not all(map(_is_transparent, readers)):
            continue
        if any(isinstance(x.operator, Sigmoid) or x.output in reach_a_sigmoid for x in readers):
            reach_a_sigmoid.add(value)
            masks[value] = np.logical_and.reduce([_spared(value, x, masks) for x in readers])
    return masks


def _is_transparent(node: Node) -> bool:
    static = all(x.type.is_static for x in (*node.inputs, *node.outputs))
    return static and (isinstance(node.operator, Sigmoid) or node.has(Trait.MOVES_DATA))


def _spared(value: Value, reader: Node, masks: Mapping[Value, Mask]) -> Mask:
    """The elements of `value` that `reader` drops, or hands to nothing but a Sigmoid."""
    # The spare last entry takes what comes from the reader's other inputs.
    spared = np.ones(value.type.size + 1, np.bool_)
    if not isinstance(reader.operator, Sigmoid):
        numbers = np.arange(value.type.size, dtype=np.int32).reshape(value.type.dims)
        inputs = (
            numbers if x is value else np.broadcast_to(np.int32(-1), x.type.dims)
            for x in reader.inputs
        )
        moved = reader.operator(*inputs)
        spared[moved[~masks[reader.output]] if reader.output in masks else moved] = False
    return spared[:-1].reshape(value.type.dims)
