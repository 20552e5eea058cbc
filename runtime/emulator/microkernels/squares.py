"""The register tile for Arm's `smmla`, which does the work of two dot products of bytes.

Its operands are eight bytes of each of two pixels, and of each of two output channels. So an
accumulator is a square: two channels of one pixel, and then the same two of the next.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from axfuse.runtime.emulator.microkernels.dot import dot_of
from axfuse.runtime.emulator.microkernels.tiles import Term, Tile
from axfuse.runtime.jit import Function, Pointer, concatenate


@dataclass(frozen=True)
class SquareTile(Tile):
    SIDE: ClassVar[int] = 2

    def multiply(
        self,
        f: Function,
        terms: Iterable[Term],
        pixel_stride: int,
        bias: Pointer | None,
        sums: Pointer,
        pitch: int = 0,
    ) -> None:
        square, channels = dot_of(self.isa).square, range(0, self.channels, 2)
        assert square and bias
        initial = [(bias + channel).load(2).shuffle((0, 1, 0, 1)) for channel in channels]
        totals = {top: [f.variable(x) for x in initial] for top in range(0, self.pixels, 2)}
        for activations, weights in terms:
            vectors = [(weights + 2 * channel).load(4) for channel in channels]
            for top, row in totals.items():
                pixels = (activations + pixel * pixel_stride for pixel in (top, top + 1))
                both = concatenate([x.view(np.int32).load(2) for x in pixels])
                for total, vector in zip(row, vectors, strict=True):
                    total.value = square(total.value, both, vector)
        for top, row in totals.items():
            for channel, left, right in zip(channels[::2], row[::2], row[1::2], strict=True):
                for pixel, lanes in (top, (0, 1, 4, 5)), (top + 1, (2, 3, 6, 7)):
                    place = pixel * (pitch or self.channels) + channel
                    sums[place] = left.value.shuffle(lanes, right.value)
