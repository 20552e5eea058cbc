"""Finds the rectangle of a segment's input that is more than border."""

import numpy as np

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.types import Array
from axfuse.runtime.jit import Function, Isa, chunks
from axfuse.runtime.jit.native import native

_STRIP = 4
"""Columns are compared this many at a time."""


class ImageFinder:
    """The rectangle always holds `middle`, so that what can be kept is known in advance."""

    def __init__(self, blank: Array, info: TensorInfo, isa: Isa) -> None:
        self._size = info.unpadded_shape[1:3]
        self.middle = tuple(range(size // 2, size // 2 + 1) for size in self._size)
        _, self._row, self._pixel, _ = blank.strides
        top, left = info.padding[1][0], info.padding[2][0]
        self._corner = top * self._row + left * self._pixel
        line = blank[0, top, left : left + self._size[1]].view(np.int8).copy()
        self._blank_rows, self._blank_strips = (
            native(count_blank, isa, x.size).bind(x) for x in (line, line[:_STRIP])
        )

    def __call__(self, buffer: Array) -> tuple[range, range]:
        """Its rows and its columns."""
        codes, (height, width) = buffer.view(np.int8), self._size
        row, pixel, corner = self._row, self._pixel, self._corner
        top = self._blank_rows(codes, corner, row, height // 2, 1, 0)
        bottom = self._blank_rows(codes, corner + (height - 1) * row, -row, (height - 1) // 2, 1, 0)
        corner, lines = corner + top * row, (height - top - bottom, row)
        strip, last = _STRIP * pixel, corner + (width - _STRIP) * pixel
        left = self._blank_strips(codes, corner, strip, width // 2 // _STRIP, *lines)
        right = self._blank_strips(codes, last, -strip, (width - 1) // 2 // _STRIP, *lines)
        return range(top, height - bottom), range(_STRIP * left, width - _STRIP * right)


def count_blank(f: Function, size: int) -> None:
    """How many blocks in a row hold only `blank`, at most `most`. Places count bytes.

    A block is `lines` runs of `size` bytes, `pitch` apart.
    """
    blank, codes = f.pointer(np.int8), f.pointer(np.int8)
    first, step, most, lines, pitch = (f.scalar(np.int64) for _ in range(5))
    count, limit = f.variable(f.index(0)), f.variable(most)
    with f.repeat_while(lambda: count.value < limit.value):
        block = count.value
        with f.loop(lines) as line:
            run = codes + (first + block * step + line * pitch)
            for start, lanes in chunks(f, size, 64):
                with f.when((run + start).load(lanes).differs((blank + start).load(lanes)).any()):
                    limit.value = block
        count.value += 1
    f.returns(limit.value)
