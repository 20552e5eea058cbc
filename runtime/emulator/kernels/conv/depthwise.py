"""Depthwise convolutions. A lane holds one channel, and its dot product spans window rows.

For one row of the result and one block of channels, the window's rows are first interleaved into
lines of words, which stay in cache. Each column of the window is then one dot product a line.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from axfuse.ir.dialects.device.layers import Conv
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.runtime.emulator.buffers import View, ceil_div, constant, round_up, scratch, zero_padded
from axfuse.runtime.emulator.codegen.epilogue import Epilogue, Line, StoredSums
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task, Tensor
from axfuse.runtime.emulator.kernels.conv.direct import epilogue_of, folded_bias
from axfuse.runtime.emulator.microkernels.columns import interleaved
from axfuse.runtime.emulator.microkernels.dot import dot_of
from axfuse.runtime.jit import (
    Function,
    Index,
    Isa,
    Pointer,
    Value,
    chunks,
    counted,
    subroutine,
    subvector,
)

VECTORS = 4
"""The vectors in a block of channels."""

PIXELS = 4
"""So many neighbours are summed at once, and share their loads."""

UNROLLED_TAPS = 7

TASK_ELEMENTS = 8192
"""Shorter rows than this are joined in a task."""


def lower_depthwise(isa: Isa, conv: Conv, inputs: Sequence[View], result: View) -> Launch:
    dot, (source, *others) = dot_of(isa), inputs
    height, width, channels = result.size
    epilogue, epilogue_operands = epilogue_of(conv, others, result)
    rows = min(ceil_div(TASK_ELEMENTS, width * channels), height)
    kernel = Depthwise(conv.window, source.size, rows, epilogue)
    lines, depth = ceil_div(conv.window.kernel[0], dot.group), round_up(channels, isa.lanes)
    taps = zero_padded(zero_padded(conv.weight[..., 0], lines * dot.group, axis=1), depth, axis=0)
    words = taps.reshape(depth, lines, dot.group, -1).transpose(1, 3, 0, 2)
    block = VECTORS * isa.lanes
    operands = (
        source,
        constant(conv.zero_point),
        scratch(np.int32, lines * kernel.line_width * block),
        constant(words.astype(dot.weight)),
        folded_bias(conv, dot.shift, depth),
        scratch(np.int32, width * block),
        *epilogue_operands,
    )
    return Launch(kernel, ceil_div(height, rows), operands, ceil_div(channels, block), rows=rows)


class _Taps(NamedTuple):
    """A window over the lines."""

    lines: int
    columns: int
    stride: int
    dilation: int


@dataclass(frozen=True)
class Depthwise(Kernel):
    window: Window
    source: tuple[int, ...]
    rows: int
    epilogue: Epilogue

    @property
    def line_width(self) -> int:
        """The pixels of a line, with its padding."""
        return (self.epilogue.width - 1) * self.window.strides[1] + self.window.span(1)

    def emit(self, f: Function, task: Task) -> None:
        source, padding = task.tensor(), task.array(np.int8)
        lines, weights, bias, sums = (task.array(np.int32) for _ in range(4))
        writer = self.epilogue.bind(f, task)
        height, channels = self.window.output_size(self.source)[0], self.source[2]
        window, (top, rows) = self.window, task.rows(self.rows, height)
        lines_down = ceil_div(window.kernel[0], dot_of(f.isa).group)
        taps = _Taps(lines_down, window.kernel[1], window.strides[1], window.dilations[1])
        pixels = min(PIXELS, self.epilogue.width)
        with f.loop(top, top + rows) as y:
            for first, count in task.blocks(channels, VECTORS * f.isa.lanes):
                pitch = round_up(count, f.isa.lanes)
                block = source._replace(origin=source.origin + first)
                self._fill(f, block, padding + first, y, count, lines)
                line = Line(lines, f.index(self.line_width * pitch))
                own = Line(weights + first, f.index(round_up(channels, f.isa.lanes)))
                _convolve(f, taps, pixels, pitch, line, own, bias + first, writer.span, sums)
                writer.write_sums(y, StoredSums.at(sums, pitch), first, count)

    def _fill(
        self, f: Function, source: Tensor, padding: Pointer, y: Value, count: int, lines: Pointer
    ) -> None:
        window, (height, width, _), group = self.window, self.source, dot_of(f.isa).group
        pitch, blank = round_up(count, f.isa.lanes), (padding, f.index(0))
        used = self.line_width
        left = min(window.pads[1], used)
        right = min(left + width, used)

        def row(tap: Index) -> tuple[Pointer, Value]:
            at = y * window.strides[0] + tap * window.dilations[0] - window.pads[0]
            inside = (at >= 0) & (at < height)
            address = inside.where(source.row(at).origin.address, padding.address)
            return f.at(address, np.int8), inside.where(source.pixel_stride, 0)

        for top, taps in chunks(f, window.kernel[0], group):
            line, rows = lines + top // group * (self.line_width * pitch), range(taps)
            for start, stop in (0, left), (left, right), (right, used):
                if start < stop:
                    own = tuple(row(top + i) if start == left < right else blank for i in rows)
                    _interleave(f, count, own, f.index(stop - start), line + start * pitch)


@subroutine
def _interleave(
    f: Function, count: int, rows: tuple[tuple[Pointer, Value], ...], pixels: Value, line: Pointer
) -> None:
    """Each row is its first pixel's `count` codes, and the stride of its pixels."""
    dot, lanes = dot_of(f.isa), f.isa.lanes
    with f.loop(pixels) as x:
        for start in range(0, count, dot.group * lanes):
            size = min(count - start, dot.group * lanes)
            codes = [(origin + (x * stride + start)).load(size) for origin, stride in rows]
            wide = [subvector(c, 0, dot.group * lanes).astype(dot.activation) for c in codes]
            # Rows beyond the window have weights of zero, so they may hold anything.
            words = interleaved([*wide, *[wide[-1]] * (dot.group - len(wide))])
            for i in range(ceil_div(size, lanes)):
                word = (words[i].view(dot.activation) ^ dot.shift).view(np.int32)
                line[x * round_up(count, lanes) + (start + i * lanes)] = word


@subroutine
def _convolve(
    f: Function,
    taps: _Taps,
    pixels: int,
    pitch: int,
    lines: Line,
    weights: Line,
    bias: Pointer,
    span: tuple[Value, Value],
    sums: Pointer,
) -> None:
    """Write `sums` as (pixel, channel). A pixel has `pitch` words, there and in a line."""
    dot, lanes, last = dot_of(f.isa), f.isa.lanes, (span[1] - pixels).maximum(0)
    with f.loop(*span, pixels) as first, f.loop(0, pitch, lanes) as channel:
        start = first.minimum(last)
        totals = [f.variable((bias + channel).load(lanes)) for _ in range(pixels)]
        for i in counted(f, taps.lines, unroll=3):
            line = lines.at(i) + (start * (taps.stride * pitch) + channel)
            for j in counted(f, taps.columns, UNROLLED_TAPS):
                weight = (weights.at(i * taps.columns + j) + channel).load(lanes)
                for pixel, total in enumerate(totals):
                    words = line + (j * taps.dilation + pixel * taps.stride) * pitch
                    total.value = dot(total.value, words.load(lanes), weight)
        for pixel, total in enumerate(totals):
            sums[(start + pixel) * pitch + channel] = total.value
