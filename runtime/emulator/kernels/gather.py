"""Gathers, as copies of runs, as shuffles of vectors, or as transposes. All offsets count bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from axfuse.ir.dialects.device.indexing import Gather
from axfuse.ir.types import Array
from axfuse.runtime.emulator.buffers import View, ceil_div, constant
from axfuse.runtime.emulator.codegen.copy import copy, copy_pixel
from axfuse.runtime.emulator.codegen.tokens import Spans
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, lower_layer
from axfuse.runtime.jit import Function, Isa, Pointer, Value, counted, subvector

VECTOR = 16
"""The bytes within which every instruction set can shuffle."""

MOST_LOADS = 192
"""Shuffles are unrolled, so more would take long to compile."""

SIDE = 8
"""Transposes work on squares of this many elements a side."""


class Load(NamedTuple):
    """Some bytes of the source, and which of them each lane takes. A lane of -1 takes none."""

    start: int
    size: int
    lanes: tuple[int, ...]


Shuffles: TypeAlias = tuple[tuple[Load, ...], ...]
"""The loads that make each vector of a pixel."""


@lower_layer.register
def _lower(layer: Gather, isa: Isa, inputs: Sequence[View], result: View) -> list[Launch]:
    (source,), launches = inputs, []
    if not _offsets_add_up(layer, source):
        dense = View.temporary(source.shape, source.dtype)
        launches, source = copy(source, dense), dense
    itemsize, (height, width, count) = source.dtype.itemsize, result.size
    pixels = np.where(layer.pixels < 0, -1, _addresses(layer.pixels, source))
    channels = _addresses(layer.channels, source)
    breaks = np.flatnonzero(np.diff(channels) != itemsize) + 1
    run = int(np.gcd.reduce(breaks, initial=count))
    adjacent = pixels.min() >= 0 and (np.diff(pixels) == itemsize).all()
    spans = Spans.over(result)
    # A load and its shuffle take about as long as copying two runs.
    shuffles = _shuffles(channels, itemsize, min(MOST_LOADS, count // run // 2))
    if not shuffles and adjacent and min(width, count) >= SIDE and run < SIDE:
        spans, run = Spans(height, width, 4 * SIDE), 1
        kernel: Kernel = Transpose(spans, count, source.dtype)
    else:
        kernel = GatherPixels(spans, count * itemsize, run * itemsize, shuffles)
    tables = map(constant, (pixels, channels[::run], layer.fill))
    return [*launches, Launch(kernel, spans.count, (source, result, *tables))]


def _addresses(offsets: Array, source: View) -> Array:
    """Where the elements of a raveled image lie in a view."""
    pixel, channel = np.divmod(offsets.astype(np.int64), source.size[2])
    row, column = np.divmod(pixel, source.size[1])
    _, down, across = source.strides
    return np.asarray(row * down + column * across + channel * source.dtype.itemsize)


def _offsets_add_up(layer: Gather, source: View) -> bool:
    """Whether adding a pixel's and a channel's offsets never carries across a gap in the view."""
    (_, width, channels), (_, down, across) = source.size, source.strides
    offsets = layer.pixels[layer.pixels >= 0].astype(np.int64), layer.channels.astype(np.int64)

    def carries(period: int) -> bool:
        return sum(int((x % period).max(initial=0)) for x in offsets) >= period

    after_pixels = across != channels * source.dtype.itemsize and carries(channels)
    return not (after_pixels or (down != width * across and carries(width * channels)))


def _shuffles(channels: Array, itemsize: int, most: int) -> Shuffles:
    """Nothing, if it takes more than `most` loads. No load reaches beyond the channels' extent."""
    if ceil_div(channels.size * itemsize, VECTOR) > most:
        return ()
    wanted = (channels[:, None] + np.arange(itemsize)).ravel().tolist()
    lowest, end = min(wanted), max(wanted) + 1
    size, vectors = min(VECTOR, end - lowest), []
    for first in range(0, len(wanted), VECTOR):
        part, loads, covered = wanted[first : first + VECTOR], [], lowest
        for address in sorted(part):
            if address >= covered:
                start = min(address, end - size)
                lanes = (x - start if 0 <= x - start < size else -1 for x in part)
                loads.append(Load(start, size, tuple(lanes)))
                covered = start + size
        vectors.append(tuple(loads))
    return tuple(vectors) if sum(map(len, vectors)) <= most else ()


@dataclass(frozen=True)
class GatherPixels(Kernel):
    """Makes each pixel of `size` bytes by `shuffles`, or else from runs of `run` bytes."""

    spans: Spans
    size: int
    run: int
    shuffles: Shuffles

    def emit(self, f: Function, task: Task) -> None:
        row, first, length = self.spans.of(task)
        source, line = task.array(np.int8), task.tensor().row(row)
        pixels, channels, fill = task.array(np.int64), task.array(np.int64), task.array(np.int8)
        with f.loop(first, first + length) as column:
            offset, target = pixels[row * self.spans.width + column], line.pixel(column)
            with f.when(offset < 0):
                copy_pixel(f, fill, target, self.size)
            with f.when(offset >= 0):
                self._gather(f, source + offset, channels, target)

    def _gather(self, f: Function, pixel: Pointer, channels: Pointer, target: Pointer) -> None:
        for i, loads in enumerate(self.shuffles):
            target[i * VECTOR] = _shuffled(pixel, loads)
        if not self.shuffles:
            for n in counted(f, self.size // self.run, unroll=8 if self.run <= VECTOR else 1):
                copy_pixel(f, pixel + channels[n], target + n * self.run, self.run)


def _shuffled(pixel: Pointer, loads: Sequence[Load]) -> Value:
    vector = pixel.function.constant(0, np.int8, VECTOR)
    for start, size, lanes in loads:
        picks = [i if lane < 0 else VECTOR + lane for i, lane in enumerate(lanes)]
        loaded = subvector((pixel + start).load(size), 0, VECTOR)
        vector = vector.shuffle([*picks, *range(len(lanes), VECTOR)], loaded)
    return subvector(vector, 0, len(loads[0].lanes))


@dataclass(frozen=True)
class Transpose(Kernel):
    """For a result whose pixels lie side by side in the source. The last squares overlap."""

    spans: Spans
    channels: int
    dtype: np.dtype[Any]

    def emit(self, f: Function, task: Task) -> None:
        row, first, length = self.spans.of(task)
        source, line = task.array(np.int8), task.tensor(self.dtype).row(row)
        pixels, channels = task.array(np.int64), task.array(np.int64)
        with f.loop(0, self.channels, SIDE) as c, f.loop(first, first + length, SIDE) as w:
            channel, column = c.minimum(self.channels - SIDE), w.minimum(self.spans.width - SIDE)
            corner = source + pixels[row * self.spans.width + column]
            starts = (corner + channels[channel + i] for i in range(SIDE))
            square = _transposed([start.view(self.dtype).load(SIDE) for start in starts])
            for i, vector in enumerate(square):
                line.pixel(column + i)[channel] = vector


def _transposed(rows: list[Value]) -> list[Value]:
    """Interleaving the two halves of the rows, once for each bit of an index, transposes them."""
    half = SIDE // 2
    interleaved = [i // 2 + i % 2 * SIDE for i in range(2 * SIDE)]
    for _ in range(half.bit_length()):
        pairs = [rows[i].shuffle(interleaved, rows[i + half]) for i in range(half)]
        rows = [subvector(pair, start, SIDE) for pair in pairs for start in (0, SIDE)]
    return rows
