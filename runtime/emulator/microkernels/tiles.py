"""The GEMM microkernel of dense convolutions: one register tile of accumulators at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Self, TypeAlias

import numpy as np

from axfuse.ir.types import Array
from axfuse.runtime.emulator.buffers import CACHE_LINE, ceil_div, round_up, zero_padded
from axfuse.runtime.emulator.microkernels.dot import dot_of
from axfuse.runtime.jit import Function, Index, Isa, Pointer

Term: TypeAlias = tuple[Pointer, Pointer]
"""One step of the reduction: the first pixel's word of activations, and each channel's weights."""

UNROLL = 2
"""The unroll factor of the innermost loop."""

MIN_ACCUMULATORS = 8
"""The independent accumulators that it takes to hide the multiply's latency."""


@dataclass(frozen=True)
class Tile:
    """Accumulators held in registers: `pixels` by a block of `channels` output channels."""

    isa: Isa
    pixels: int
    vectors: int

    SIDE: ClassVar[int] = 1
    """One instruction takes this many pixels, and this many words of each."""

    @classmethod
    @cache
    def covering(cls, isa: Isa, pixels: int, channels: int) -> Self:
        """The tile that fits the registers and has the lowest cost for an output of this size."""
        side = cls.SIDE
        # Besides the accumulators, registers hold the weights, an activation and a product.
        fitting = (
            cls(isa, height, vectors)
            for vectors in range(1, 7)
            for height in range(side, (isa.registers - 2) // vectors - side + 1, side)
        )
        return min(fitting, key=lambda tile: tile.cost(pixels, channels))

    @property
    def channels(self) -> int:
        return self.vectors * self.isa.lanes

    @property
    def group(self) -> int:
        """The activations in a term."""
        return self.SIDE * dot_of(self.isa).group

    @property
    def words(self) -> int:
        """The words of weights in a term."""
        return self.SIDE * self.channels

    def cost(self, pixels: int, channels: int) -> float:
        products, loads = self.pixels * self.vectors, self.pixels + self.SIDE * self.vectors
        tiles = ceil_div(pixels, self.pixels) * ceil_div(channels, self.channels)
        return tiles * (max(products, loads, MIN_ACCUMULATORS) + loads / 2)

    def pack(self, weight: Array) -> Array:
        """Put (output channel, term) weights in the order that `multiply` reads them."""
        dot = dot_of(self.isa)
        weight = zero_padded(weight, round_up(len(weight), self.channels), axis=0)
        words = np.ascontiguousarray(weight, dot.weight).view(np.int32)
        terms = words.shape[1] // self.SIDE
        return words.reshape(-1, self.channels, terms, self.SIDE).swapaxes(1, 2)

    def prefetching(
        self,
        f: Function,
        terms: Iterable[Term],
        upcoming: Pointer,
        count: int,
        part: Index,
        parts: int,
    ) -> Iterator[Term]:
        """Yield the `count` terms, while prefetching one of `parts` parts of the next weights.

        The tiles that share weights each prefetch a part, which spreads the memory traffic.
        """
        step = ceil_div(self.channels, parts)
        position = f.variable(f.index(part * (count * step)))
        for term in terms:
            for offset in range(0, step, CACHE_LINE // 4):
                (upcoming + position.value + offset).prefetch()
            position.value += step
            yield term

    def multiply(
        self,
        f: Function,
        terms: Iterable[Term],
        pixel_stride: int,
        bias: Pointer | None,
        sums: Pointer,
        pitch: int = 0,
    ) -> None:
        """Write the tile's `sums`, as (pixel, channel). `pixel_stride` counts activations.

        A pixel's sums follow those of the one before, unless `pitch` sets them further apart.
        """
        dot, lanes = dot_of(self.isa), self.isa.lanes
        starts = range(0, self.channels, lanes)
        zero = f.constant(0, np.int32, lanes)
        initial = [zero if bias is None else (bias + start).load(lanes) for start in starts]
        totals = [[f.variable(vector) for vector in initial] for _ in range(self.pixels)]
        for activations, weights in terms:
            vectors = [(weights + start).load(lanes) for start in starts]
            for pixel, row in enumerate(totals):
                word = (activations + pixel * pixel_stride).view(np.int32).load().splat(lanes)
                for total, vector in zip(row, vectors, strict=True):
                    total.value = dot(total.value, word, vector)
        for pixel, row in enumerate(totals):
            for start, total in zip(starts, row, strict=True):
                sums[pixel * (pitch or self.channels) + start] = total.value
