"""Decides where each tensor lives, so that little is copied and little memory is used."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from axfuse.ir.dialects.device.layers import Channels, Concat
from axfuse.ir.graph import Graph, Value
from axfuse.runtime.emulator.buffers import CACHE_LINE, Buffer, View, round_up


class _Piece(NamedTuple):
    """Some channels of a value that has memory of its own."""

    whole: Value
    start: int
    stop: int


def place(program: Graph, inputs: Sequence[View], outputs: Sequence[View]) -> dict[Value, View]:
    """A view for every value.

    A layer writes straight into the output, or else the last Concat, that takes all of its result.
    """
    pieces = _pieces(program)
    views = dict(zip(program.inputs, inputs, strict=True))

    def offer(parts: Sequence[Value], target: View) -> None:
        for whole, start in _wholes([pieces[value] for value in parts]):
            views.setdefault(whole, target.channels(start, start + whole.type.dims[3]))

    for value, output in zip(program.outputs, outputs, strict=True):
        offer([value], output)
    for node in reversed(program.nodes):
        if not isinstance(node.operator, Channels):
            view = views.setdefault(node.output, View.temporary(node.output.type.dims))
            if isinstance(node.operator, Concat):
                offer(node.inputs, view)
    return {value: views[x.whole].channels(x.start, x.stop) for value, x in pieces.items()}


def _pieces(program: Graph) -> Mapping[Value, _Piece]:
    pieces = {x: _Piece(x, 0, x.type.dims[3]) for x in (*program.inputs, *program.producers)}
    for node in program.nodes:
        if isinstance(layer := node.operator, Channels):
            whole, start, _ = pieces[node.inputs[0]]
            pieces[node.output] = _Piece(whole, start + layer.start, start + layer.stop)
    return pieces


def _wholes(pieces: Sequence[_Piece]) -> Iterator[tuple[Value, int]]:
    """The values that a row of pieces holds complete and in order, and where each starts."""
    end, run = 0, None
    for piece in pieces:
        end += piece.stop - piece.start
        if run and (run.whole, run.stop) == (piece.whole, piece.start):
            run = run._replace(stop=piece.stop)
        else:
            run = piece
        if (run.start, run.stop) == (0, run.whole.type.dims[3]):
            yield run.whole, end - run.stop


def share_memory(uses: Sequence[Sequence[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """An offset for each buffer that some step uses, and the bytes that they need in all.

    A buffer takes the first gap that is free from its first use to its last.
    """
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    live: list[Buffer] = []
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in offsets:
                start = 0
                for other in sorted(live, key=offsets.__getitem__):
                    if start + buffer.size <= offsets[other]:
                        break
                    start = round_up(offsets[other] + other.size, CACHE_LINE)
                offsets[buffer] = start
                live.append(buffer)
        live = [buffer for buffer in live if last_use[buffer] > step]
    return offsets, max((start + buffer.size for buffer, start in offsets.items()), default=0)
