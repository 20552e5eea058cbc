"""Kernels that make lists of pixels, and that move listed pixels to and from a compact image.

A list is int32: its length, and then a row and a column for each pixel. Each function gives a
launch whose last operand is its result.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from axfuse.ir.dialects.tensor.windows import Window
from axfuse.runtime.emulator.buffers import Buffer, View, ceil_div, scratch
from axfuse.runtime.emulator.codegen.copy import copy_pixel
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task
from axfuse.runtime.jit import Function, Index, Pointer, Value, chunks

ROW = 12
"""The listed pixels in one row of a compact image. Register tiles divide it."""


def _new_list(pixels: int) -> View:
    return View(Buffer(4 * (1 + 2 * pixels)))


def _get(pixels: Pointer, index: Index) -> tuple[Value, Value]:
    return pixels[index * 2 + 1].astype(np.int64), pixels[index * 2 + 2].astype(np.int64)


def _put(pixels: Pointer, index: Value, y: Value, x: Value) -> None:
    pixels[index * 2 + 1], pixels[index * 2 + 2] = y.astype(np.int32), x.astype(np.int32)


def scan(cells: Sequence[tuple[View, int]], bounds: View) -> Launch:
    """Lists the pixels at which any of these channels is within its bounds."""
    runs = []
    # Along a run of adjacent channels, the channel less its position stays the same.
    for (view, _), run in itertools.groupby(enumerate(cells), lambda x: (x[1][0], x[1][1] - x[0])):
        channels = [channel for _, (_, channel) in run]
        runs.append(view.channels(channels[0], channels[-1] + 1))
    height, width, _ = runs[0].size
    kernel = Scan(height, width, tuple((run.dtype, run.size[2]) for run in runs))
    return Launch(kernel, 1, (*runs, bounds, _new_list(height * width)))


@dataclass(frozen=True)
class Scan(Kernel):
    height: int
    width: int
    runs: tuple[tuple[np.dtype[Any], int], ...]

    def emit(self, f: Function, task: Task) -> None:
        tensors = [task.tensor(dtype) for dtype, _ in self.runs]
        lows, found = task.array(np.int16), task.array(np.int32)
        lengths = [length for _, length in self.runs]
        highs, count = lows + sum(lengths), f.variable(f.index(0))

        def hits(codes: Pointer, cell: int, length: int) -> Iterator[Value]:
            lanes = min(2 * f.isa.lanes, 1 << length.bit_length() - 1)
            # The last vector overlaps the one before it, so none reads past the run.
            for start in (min(x, length - lanes) for x in range(0, length, lanes)):
                low, high = ((bound + (cell + start)).load(lanes) for bound in (lows, highs))
                vector = (codes + start).load(lanes).astype(np.int16)
                yield (vector >= low) & (vector <= high)

        with f.loop(self.height) as y, f.loop(self.width) as x:
            runs = zip(tensors, itertools.accumulate([0, *lengths]), lengths, strict=False)
            passing = (reduce(or_, hits(t.row(y).pixel(x), *run)).any() for t, *run in runs)
            with f.when(reduce(or_, passing)):
                _put(found, count.value, y, x)
                count.value += 1
        found[0] = count.value.astype(np.int32)


def halo(
    survivors: View, image: View, reach: tuple[int, ...], rows: int, spans: Sequence[View]
) -> Launch:
    """Lists the pixels within reach of a survivor, and sets two spans.

    The first has the rows of a compact image that they fill. If they need more than `rows`, it is
    empty, and the second has all the rows of `image`.
    """
    height, width, _ = image.size
    seen = scratch(np.int8, height * width)
    operands = survivors, seen, *spans, _new_list(height * width + ROW)
    return Launch(Halo(height, width, reach, rows), 1, operands)


@dataclass(frozen=True)
class Halo(Kernel):
    height: int
    width: int
    reach: tuple[int, ...]
    rows: int

    def emit(self, f: Function, task: Task) -> None:
        survivors, seen = task.array(np.int32), task.array(np.int8)
        compact, whole, pixels = task.array(np.int64), task.array(np.int64), task.array(np.int32)
        (up, left, down, right), count = self.reach, f.variable(f.index(0))
        for start, lanes in chunks(f, self.height * self.width, 4 * f.isa.lanes):
            seen[start] = f.constant(0, np.int8, lanes)
        with f.loop(survivors[0]) as survivor:
            row, column = _get(survivors, survivor)
            with (
                f.loop((row - up).maximum(0), (row + down + 1).minimum(self.height)) as y,
                f.loop((column - left).maximum(0), (column + right + 1).minimum(self.width)) as x,
            ):
                # Without a branch, which could not be predicted.
                _put(pixels, count.value, y, x)
                count.value += 1 - seen[y * self.width + x].astype(np.int64)
                seen[y * self.width + x] = 1
        rows = ceil_div(count.value, ROW)
        with f.loop(count.value, rows * ROW) as spare:  # The last row repeats its last pixel.
            _put(pixels, spare, *_get(pixels, count.value - 1))
        compact[1] = (rows <= self.rows).where(rows, 0)
        whole[1] = (rows <= self.rows).where(f.index(0), self.height)


@contextmanager
def _each_listed(f: Function, task: Task, pixels: Pointer) -> Iterator[tuple[Value, Value, Value]]:
    """Each column of the task's compact row, and the row and column of the pixel listed for it."""
    with f.loop(ROW) as column:
        yield column, *_get(pixels, task.band * ROW + column)


def gather(source: View, pixels: View, window: Window, fill: View, rows: int) -> Launch:
    """Puts the windows of the listed pixels side by side, with `fill` for their padding."""
    shape = 1, rows * window.kernel[0], ROW * window.kernel[1], source.size[2]
    operands = source, pixels, fill, View.temporary(shape, source.dtype)
    return Launch(Gather(source.as_bytes().size, window), rows, operands, rows=1)


@dataclass(frozen=True)
class Gather(Kernel):
    source: tuple[int, ...]
    window: Window

    def emit(self, f: Function, task: Task) -> None:
        source, pixels = task.tensor(), task.array(np.int32)
        fill, target = task.array(np.int8), task.tensor()
        (height, width, channels), window = self.source, self.window
        with (
            _each_listed(f, task, pixels) as (place, row, column),
            f.loop(window.kernel[0]) as i,
            f.loop(window.kernel[1]) as j,
        ):
            y = row + i * window.dilations[0] - window.pads[0]
            x = column + j * window.dilations[1] - window.pads[1]
            inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
            codes = f.at(inside.where(source.row(y).pixel(x).address, fill.address), np.int8)
            line = target.row(task.band * window.kernel[0] + i)
            copy_pixel(f, codes, line.pixel(place * window.kernel[1] + j), channels)


def scatter(compact: View, pixels: View, target: View) -> Launch:
    """Copies each pixel of a compact image to its listed place."""
    kernel = Scatter(target.as_bytes().size[2])
    return Launch(kernel, compact.size[0], (compact, pixels, target), rows=1)


@dataclass(frozen=True)
class Scatter(Kernel):
    channels: int

    def emit(self, f: Function, task: Task) -> None:
        line, pixels, target = task.tensor().row(task.band), task.array(np.int32), task.tensor()
        with _each_listed(f, task, pixels) as (place, y, x):
            copy_pixel(f, line.pixel(place), target.row(y).pixel(x), self.channels)
