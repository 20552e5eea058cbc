"""Decoding straight from the device's buffers, with no float tensor of the whole output."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from axfuse.ir.onnx.host import HostSegment
from axfuse.ir.operator import Primitive
from axfuse.ir.types import Array, TensorType, tensor
from axfuse.ir.vision.decoding import Decoder
from axfuse.ir.vision.ranking import Softmax, TopK


@dataclass(frozen=True, eq=False)
class AnchorGroup:
    """Anchors that read the same channels, each at its own pixel, and compute their rows alike.

    A cell is one code that each anchor reads. `values[cell, code + 128]` is what it stands for.
    """

    anchors: NDArray[np.int64]
    pixels: dict[int, NDArray[np.int64]]
    """For each buffer that the group reads, where each anchor's pixel starts in it."""
    cells: tuple[tuple[int, int], ...]
    """The buffer and channel of each."""
    values: NDArray[np.float32]
    program: HostSegment | None
    """From cells and constants to rows. None when the cells are the rows already."""
    constants: NDArray[np.float32]

    def read(self, buffers: Sequence[Array], members: Array, cells: Sequence[int]) -> Array:
        """The codes of some cells, with a row for each of the members."""
        places = (self.cells[cell] for cell in cells)
        columns = [buffers[b].ravel()[self.pixels[b][members] + channel] for b, channel in places]
        return np.stack(columns, axis=1)

    def lookup(self, buffers: Sequence[Array], members: Array) -> Array:
        """The values of every cell."""
        cells = range(len(self.cells))
        return self.values[cells, self.read(buffers, members, cells).astype(np.int64) + 128]

    def rows(self, members: Array, values: Array) -> Array:
        if self.program is None:
            return values
        return np.asarray(self.program(values, self.constants[members]))


@dataclass(frozen=True, eq=False)
class Gate:
    """An anchor passes when the code of any of `cells` lies from its `low` to its `high`."""

    cells: tuple[int, ...]
    low: NDArray[np.int8]
    high: NDArray[np.int8]


Found: TypeAlias = tuple[Array, Array]
"""The members of a group that pass its gates, and the values of their cells."""


class DecodeSurvivors(Primitive):
    """Takes `buffer_count` device buffers, and then whatever else the decoder takes.

    Every anchor that the decoder would keep passes all of its group's gates.
    """

    decoder: Decoder
    buffer_count: int = field(repr=False)
    groups: tuple[AnchorGroup, ...] = field(repr=False)
    gates: tuple[tuple[Gate, ...], ...] = field(repr=False)

    def __call__(self, *inputs: Array) -> Any:
        found = [
            _scan(group, gates, inputs)
            for group, gates in zip(self.groups, self.gates, strict=True)
        ]
        return self.decode(found, inputs[self.buffer_count :])

    def decode(self, found: Sequence[Found], others: Sequence[Array]) -> Any:
        anchors, rows = [np.empty(0, np.int64)], [np.empty((0, self.decoder.width), np.float32)]
        for group, (members, values) in zip(self.groups, found, strict=True):
            if len(members):
                anchors.append(group.anchors[members])
                rows.append(group.rows(members, values))
        numbers = np.concatenate(anchors)
        order = numbers.argsort(kind="stable")
        count = sum(len(group.anchors) for group in self.groups)
        return self.decoder.decode(np.concatenate(rows)[order], numbers[order], count, *others)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        rows = tensor(np.float32, None, self.decoder.width)
        return self.decoder.infer(rows, *inputs[self.buffer_count :])


class SoftmaxTopK(Primitive):
    top_k: TopK

    def __call__(self, logits: Array) -> Any:
        return self.top_k(Softmax()(logits))


class RankCodes(Primitive):
    """A classifier's ranking, straight from the device's buffers. Its scores are one anchor."""

    ranking: TopK | SoftmaxTopK
    group: AnchorGroup = field(repr=False)

    def __call__(self, *buffers: Array) -> Any:
        return self.rank(_scan(self.group, (), buffers))

    def rank(self, found: Found) -> Any:
        return self.ranking(self.group.rows(*found))


def _scan(group: AnchorGroup, gates: Sequence[Gate], buffers: Sequence[Array]) -> Found:
    members = np.arange(len(group.anchors))
    for gate in gates:
        codes = group.read(buffers, members, gate.cells)
        members = members[((gate.low <= codes) & (codes <= gate.high)).any(axis=1)]
    return members, group.lookup(buffers, members)
