"""Packs the input rows that a band of output rows needs into scratch memory.

The copy has the window's padding, whole vectors of channels and the element type that the kernel
multiplies, and it stays in cache. So inner loops have fixed strides and no edge cases, and tensors
need no padding of their own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.types import Array
from axfuse.runtime.emulator.buffers import View, ceil_div, constant, round_up, scratch, zero_padded
from axfuse.runtime.emulator.kernel import Task, Tensor
from axfuse.runtime.jit import (
    Function,
    Index,
    Pointer,
    Value,
    chunks,
    counted,
    subroutine,
    subvector,
)

BAND_BYTES = 32 * 1024

WORD = 4
"""The bytes in a lane."""

OVERHANG = 16 * WORD
"""A kernel may read this many elements past a band's last pixel."""


@dataclass(frozen=True)
class PixelFormat:
    """A packed pixel has `depth` channels, each holding its code plus `shift`."""

    dtype: type[np.integer]
    depth: int
    shift: int = 0

    def lanes(self, f: Function) -> int:
        """The channels that fill a vector."""
        return WORD * f.isa.lanes // np.dtype(self.dtype).itemsize

    def converted(self, codes: Value) -> Value:
        return codes.astype(self.dtype) + self.shift


@dataclass(frozen=True)
class Band:
    """The packed input for `rows` by `columns` outputs, which may overhang the result's edges."""

    window: Window
    source: tuple[int, ...]
    pixel: PixelFormat
    rows: int
    columns: int
    pitch: int
    """The codes between the source's pixels if a row can be copied as one run, or else zero."""
    dtype: np.dtype[Any]
    """The source's."""

    @classmethod
    def over(
        cls, source: View, window: Window, pixel: PixelFormat, rows: int = 0, column_unit: int = 1
    ) -> Self:
        """By default, `rows` is as many as fit in cache. Columns round up to `column_unit`."""
        height, width = window.output_size(source.size)
        if not rows:
            row_bytes = source.size[1] * pixel.depth * np.dtype(pixel.dtype).itemsize
            # Adjacent bands copy the same halo rows, so very short bands waste time.
            most = max(BAND_BYTES // (row_bytes * window.strides[0]), window.kernel[0])
            rows = ceil_div(height, ceil_div(height, most))
        pitch = source.strides[2] // source.dtype.itemsize
        if not pixel.depth <= pitch <= max(pixel.depth, WORD) or source.offset % source.strides[2]:
            pitch = 0
        return cls(
            window, source.size, pixel, rows, round_up(width, column_unit), pitch, source.dtype
        )

    @property
    def count(self) -> int:
        """The bands in an image."""
        return ceil_div(self.window.output_size(self.source)[0], self.rows)

    @property
    def height(self) -> int:
        return (self.rows - 1) * self.window.strides[0] + self.window.span(0)

    @property
    def width(self) -> int:
        return (self.columns - 1) * self.window.strides[1] + self.window.span(1)

    def offset(self, row: Index, column: Index) -> Index:
        return (row * self.width + column) * self.pixel.depth

    def corner(self, row: Index, column: Index) -> Index:
        """The offset of the top left input in an output's window."""
        return self.offset(row * self.window.strides[0], column * self.window.strides[1])

    def taps(self, f: Function) -> Iterator[tuple[Value, Index]]:
        """Each position in the window: its number, and its offset from the corner."""
        (height, width), (down, across) = self.window.kernel, self.window.dilations
        for i in counted(f, height, unroll=3 if width <= 3 else 1):
            for j in counted(f, width, unroll=7):
                yield i * width + j, self.offset(i * down, j * across)

    def rows_of(self, task: Task) -> tuple[Value, Value]:
        """The task's first output row, and how many it has."""
        return task.rows(self.rows, self.window.output_size(self.source)[0])

    @contextmanager
    def each_row(self, f: Function, task: Task) -> Iterator[tuple[Value, Value]]:
        """Loop over the task's output rows, as indices in the band and in the image."""
        first, count = self.rows_of(task)
        with f.loop(count) as row:
            yield row, first + row

    def operands(self, source: View, border: Array) -> list[View]:
        """The source, a packed pixel of `border` values, and the scratch memory."""
        dtype, depth = self.pixel.dtype, self.pixel.depth
        padding = zero_padded(border.astype(np.int32) + self.pixel.shift, depth).astype(dtype)
        return [
            source,
            constant(padding),
            scratch(dtype, self.height * self.width * depth + OVERHANG),
        ]

    def fill(self, f: Function, task: Task, row_unit: int = 1) -> Pointer:
        """Consume what `operands` listed, and pack for the task's rows, rounded up to a unit."""
        source = task.tensor(self.dtype)
        padding, band = task.array(self.pixel.dtype), task.array(self.pixel.dtype)
        top, left = self.window.pads[0], min(self.window.pads[1], self.width)
        copied = min(self.source[1], self.width - left)
        (first, count), stride = self.rows_of(task), self.window.strides[0]
        last = round_up(count, row_unit) - 1
        copier, parts = self._copier(f, copied)
        rows = first * stride - top, last * stride + self.window.span(0), f.index(self.source[0])
        columns = f.index(left), f.index(copied), f.index(self.width)
        _fill(f, copier, parts, source, rows, columns, padding, band)
        return band

    def _copier(self, f: Function, pixels: int) -> tuple["_Copier", Index]:
        """With the parts that it takes a pixel in. It suits as many layers as it can at no cost."""
        depth, lanes = self.pixel.depth, self.pixel.lanes(f)
        if depth % (part := 4 * lanes) == 0 and depth == self.source[2]:
            return _Copier(replace(self.pixel, depth=part), part), f.index(depth // part)
        run = (self.pitch, pixels) if self.pitch and depth % lanes else ()
        return _Copier(self.pixel, self.source[2], *run), 1


class _Copier(NamedTuple):
    """Converts a row of the source. With a `pitch`, it takes the row's `pixels` as one run."""

    pixel: PixelFormat
    channels: int
    pitch: int = 0
    pixels: int = 0

    def copy(self, f: Function, source: Tensor, line: Pointer, pixels: Value, parts: Index) -> None:
        depth, pitch = self.pixel.depth, self.pitch
        if pitch == depth:
            self._convert(f, source.origin, line, self.pixels * depth, self.pixels * depth)
        elif pitch:
            for column, count in chunks(f, self.pixels, 16):
                codes = (source.origin + column * pitch).load(count * pitch)
                kept = [i for i in range(codes.lanes) if i % pitch < depth]
                line[column * depth] = self.pixel.converted(
                    codes.shuffle(kept) if len(kept) > 1 else codes.lane(0)
                )
        else:
            with f.loop(pixels) as column:
                for part in counted(f, parts):
                    to = line + (column * parts + part) * depth
                    self._convert(f, source.pixel(column) + part * depth, to, self.channels, depth)

    def _convert(self, f: Function, codes: Pointer, to: Pointer, size: int, padded: int) -> None:
        lanes = self.pixel.lanes(f)
        for start, count in chunks(f, size, lanes):
            # Padding channels have weights of zero, so they may hold anything.
            vector = subvector((codes + start).load(count), 0, min(lanes, count + padded - size))
            to[start] = self.pixel.converted(vector)


@subroutine
def _fill(
    f: Function,
    copier: _Copier,
    parts: Index,
    source: Tensor,
    rows: tuple[Value, Value, Value],
    columns: tuple[Value, Value, Value],
    padding: Pointer,
    band: Pointer,
) -> None:
    (first, count, height), (left, copied, width), size = rows, columns, copier.pixel.depth
    depth = parts * size

    def pad(line: Pointer, start: Index, stop: Value) -> None:
        with f.loop(start, stop) as column:
            for part in counted(f, parts):
                for channel, lanes in chunks(f, size, copier.pixel.lanes(f)):
                    place = part * size + channel
                    line[column * depth + place] = (padding + place).load(lanes)

    with f.loop(count) as row:
        line, y = band + row * width * depth, first + row
        inside = (y >= 0) & (y < height)
        pad(line, 0, inside.where(left, width))
        with f.when(inside):
            copier.copy(f, source.row(y), line + left * depth, copied, parts)
            pad(line, left + copied, width)
