"""Decoding straight from the device's buffers, with no float tensor of the whole output."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.vision.decoding import Decoder
from axfuse.ir.dialects.vision.ranking import Softmax, TopK
from axfuse.ir.operator import Primitive
from axfuse.ir.types import Array, TensorType, tensor


@dataclass(frozen=True, eq=False)
class AnchorGroup:
    """Anchors that read the same channels, each at its own pixel, and compute their rows alike.

    A cell is a (buffer, channel) pair that each anchor reads one int8 code from.
    `values[cell, code + 128]` is that code's float value.
    """

    anchors: NDArray[np.int64]
    """In increasing order."""
    pixels: dict[int, NDArray[np.int64]]
    """For each buffer that the group reads, where each anchor's pixel starts in it."""
    cells: tuple[tuple[int, int], ...]
    values: NDArray[np.float32]
    program: HostSegment | None
    """From cells and constants to rows. None when the cells are the rows already."""
    constants: NDArray[np.float32]

    def survivors(self, buffers: Sequence[Array], gates: Sequence["Gate"]) -> tuple[Array, Array]:
        """The anchors that pass every gate, and their rows."""
        columns = [buffers[b].ravel()[self.pixels[b] + channel] for b, channel in self.cells]
        anchors, codes = self.anchors, np.stack(columns, axis=1)
        for gate in gates:
            tested = codes[:, gate.cells]
            row = ... if gate.rival is None else codes[:, gate.rival] + np.int64(128)
            passing = ((gate.low[row] <= tested) & (tested <= gate.high[row])).any(axis=1)
            anchors, codes = anchors[passing], codes[passing]
        return anchors, self.rows(
            anchors, self.values[range(len(self.cells)), codes + np.int64(128)]
        )

    def rows(self, anchors: Array, values: Array) -> Array:
        """The rows of some of the anchors, from the values of their cells."""
        if self.program is None or not len(anchors):
            return values
        return np.asarray(self.program(values, self.constants[self.anchors.searchsorted(anchors)]))


@dataclass(frozen=True, eq=False)
class Gate:
    """An int8 pre-filter. An anchor passes if any of `cells` has a code in its `low..high`."""

    cells: tuple[int, ...]
    low: NDArray[np.int8]
    high: NDArray[np.int8]
    rival: int | None = None
    """A cell that the others compete with in a softmax. The bounds have a row for each code."""


class DecodeSurvivors(Primitive):
    """Filters anchors by their int8 scores, and decodes only those that survive.

    It takes `buffer_count` device buffers, and then whatever else the decoder takes.
    Every anchor that the decoder would keep passes all of its group's gates.
    """

    decoder: Decoder
    buffer_count: int = field(repr=False)
    groups: tuple[AnchorGroup, ...] = field(repr=False)
    gates: tuple[tuple[Gate, ...], ...] = field(repr=False)

    def __call__(self, *inputs: Array) -> Any:
        pairs = zip(self.groups, self.gates, strict=True)
        anchors, rows = zip(
            *(group.survivors(inputs, gates) for group, gates in pairs), strict=True
        )
        table = np.concatenate([x.reshape(-1, self.decoder.width) for x in rows])
        return self.decode(np.concatenate(anchors), table, inputs[self.buffer_count :])

    def decode(self, anchors: Array, rows: Array, others: Sequence[Array]) -> Any:
        if self._interleaved:
            order = anchors.argsort()
            anchors, rows = anchors[order], rows[order]
        rows = rows.reshape(-1, self.decoder.width)  # With no anchor, it has the cells' width.
        return self.decoder.decode(rows, anchors, self._anchor_count, *others)

    @cached_property
    def _anchor_count(self) -> int:
        return sum(len(group.anchors) for group in self.groups)

    @cached_property
    def _interleaved(self) -> bool:
        return bool((np.diff(np.concatenate([group.anchors for group in self.groups])) < 0).any())

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        rows = tensor(np.float32, None, self.decoder.width)
        return self.decoder.infer(rows, *inputs[self.buffer_count :])


class SoftmaxTopK(Primitive):
    top_k: TopK
    softmax: Softmax = field(default_factory=Softmax, repr=False)

    def __call__(self, logits: Array) -> Any:
        return self.top_k(self.softmax(logits))


class RankCodes(Primitive):
    """A classifier's top-k, from the device's int8 buffers. All the scores form one anchor."""

    ranking: TopK | SoftmaxTopK
    group: AnchorGroup = field(repr=False)

    def __call__(self, *buffers: Array) -> Any:
        return self.ranking(self.group.survivors(buffers, ())[1])
