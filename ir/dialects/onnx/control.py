"""Lifts control flow on constants: an If becomes one branch, and a short loop is unrolled."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Protocol

import numpy as np
from onnx import GraphProto

from axfuse.ir.dialects.onnx.source import Source, Unmodelled, axis_of, require
from axfuse.ir.dialects.tensor.movement import Concat, Reshape, Slice
from axfuse.ir.graph import Value

MOST_TRIPS = 1024
# A Scan has fixed shapes even when it is left whole, so a long one is better left to the host.
_LONGEST_SCAN = 32


class Inline(Protocol):
    def __call__(self, graph: GraphProto, inputs: Sequence[Value]) -> list[Value]:
        """Append a subgraph's operators and return its results, or raise `Unmodelled`."""


def _if(node: Source, inline: Inline) -> Sequence[Value]:
    return inline(node.attribute("then_branch" if node.constant(0).item() else "else_branch"), ())


def _loop(node: Source, inline: Inline) -> Sequence[Value]:
    constant, known = node.builder.constant, node.builder.constants
    trips, going = node.constant(0), constant(np.array(node.constant(1, True)))
    states, rows = _given(node.inputs[2:]), []
    for trip in count():
        if trips is not None and trip >= trips.item():
            break
        require(going in known)
        if not known[going].item():
            break
        require(trip < MOST_TRIPS)
        inputs = [constant(np.array(trip, np.int64)), going, *states]
        going, *results = inline(node.attribute("body"), inputs)
        states, row = results[: len(states)], results[len(states) :]
        rows.append(row)
    return [*states, *(_stack(node, column, 0) for column in zip(*rows, strict=True))]


def _scan(node: Source, inline: Inline) -> Sequence[Value]:
    held = len(node.inputs) - node.attribute("num_scan_inputs")
    scanned = [
        _unstack(node, node.tensor(held + index), *_walk(node, "input", index))
        for index in range(len(node.inputs) - held)
    ]
    states, rows = _given(node.inputs[:held]), []
    for elements in zip(*scanned, strict=True):
        results = inline(node.attribute("body"), [*states, *elements])
        states = results[:held]
        rows.append(results[held:])
    for index, column in enumerate(zip(*rows, strict=True)):
        axis, step = _walk(node, "output", index)
        states.append(_stack(node, column[::step], axis))
    return states


def _walk(node: Source, side: str, index: int) -> tuple[int, int]:
    """The axis and the step along which a Scan reads an input or writes an output."""
    axes, backwards = (node.attribute(f"scan_{side}_{key}") for key in ("axes", "directions"))
    return axes[index] if axes else 0, -1 if backwards and backwards[index] else 1


def _given(values: Sequence[Value | None]) -> list[Value]:
    require(None not in values)
    return [value for value in values if value is not None]


def _unstack(node: Source, x: Value, axis: int, step: int) -> list[Value]:
    axis, shape = axis_of(axis, x.type), x.type.dims
    require(shape[axis] <= _LONGEST_SCAN)
    slices = (node.add(Slice(axis, i, i + 1), x) for i in range(shape[axis])[::step])
    return [node.add(Reshape(shape[:axis] + shape[axis + 1 :]), part) for part in slices]


def _stack(node: Source, parts: Sequence[Value], axis: int) -> Value:
    type = parts[0].type
    if not type.is_static or any(part.type != type for part in parts):
        raise Unmodelled
    axis %= len(type.dims) + 1
    shape = (*type.dims[:axis], 1, *type.dims[axis:])
    return node.add(Concat(axis), *(node.add(Reshape(shape), part) for part in parts))


LIFTS: Mapping[str, Callable[[Source, Inline], Sequence[Value]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
}
