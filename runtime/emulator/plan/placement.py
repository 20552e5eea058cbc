"""Assigns a view to each value, so that slices and concatenations need no copy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from axfuse.ir.graph import Graph, Value
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.kernel import concatenates, constant_result, sliced_channels


class _Slice(NamedTuple):
    """A range of channels of `whole`, a value that is not itself a slice."""

    whole: Value
    start: int
    stop: int


def place(program: Graph, inputs: Sequence[View], outputs: Sequence[View]) -> dict[Value, View]:
    """A view for every value.

    A layer writes in place into an output that holds all of its result, or else into such a Concat.
    """
    slices = _slices(program)
    views = dict(zip(program.inputs, inputs, strict=True))

    def place_in(parts: Sequence[Value], target: View) -> None:
        for whole, start in _covered([slices[value] for value in parts]):
            views.setdefault(whole, target.channels(start, start + whole.type.dims[3]))

    for value, output in zip(program.outputs, outputs, strict=True):
        place_in([value], output)
    for node in reversed(program.nodes):
        if sliced_channels(node.operator) is None:
            type = node.output.type
            own = constant_result(node.operator) or View.temporary(type.dims, np.dtype(type.dtype))
            view = views.setdefault(node.output, own)
            if concatenates(node.operator):
                place_in(node.inputs, view)
    return {value: views[x.whole].channels(x.start, x.stop) for value, x in slices.items()}


def _slices(program: Graph) -> Mapping[Value, _Slice]:
    slices = {x: _Slice(x, 0, x.type.dims[3]) for x in (*program.inputs, *program.producers)}
    for node in program.nodes:
        if taken := sliced_channels(node.operator):
            whole, start, _ = slices[node.inputs[0]]
            slices[node.output] = _Slice(whole, start + taken.start, start + taken.stop)
    return slices


def _covered(slices: Sequence[_Slice]) -> Iterator[tuple[Value, int]]:
    """The values that consecutive slices cover completely and in order, with their offsets."""
    end, run = 0, None
    for piece in slices:
        end += piece.stop - piece.start
        if run and (run.whole, run.stop) == (piece.whole, piece.start):
            run = run._replace(stop=piece.stop)
        else:
            run = piece
        if (run.start, run.stop) == (0, run.whole.type.dims[3]):
            yield run.whole, end - run.stop
