"""Multiplies a row of register tiles by one block of weights. Layers share this code."""

from collections.abc import Iterator
from typing import NamedTuple

from axfuse.runtime.emulator.buffers import CACHE_LINE, ceil_div
from axfuse.runtime.emulator.microkernels.tiles import UNROLL, Term, Tile
from axfuse.runtime.jit import Function, Index, Pointer, Value, subroutine


class Windows(NamedTuple):
    """The activations of a row of outputs. Each window is `runs` runs of `terms` terms."""

    corner: Pointer
    pixel_stride: int
    tiles: Index
    terms: int
    runs: int = 1
    offsets: Pointer | None = None
    """Where each run starts, from its window's corner, if there are several."""


class Upcoming(NamedTuple):
    """Memory to prefetch, a little with each term."""

    start: Pointer
    step: int
    """The bytes for each term of each tile."""


def multiply_row(
    f: Function,
    tile: Tile,
    windows: Windows,
    weights: Pointer,
    bias: Pointer | None,
    sums: Pointer,
    upcoming: Upcoming | None = None,
) -> None:
    """Write `sums` as (pixel, channel)."""
    corner, stride, tiles, terms, runs, offsets = windows
    unroll = 1 if terms % UNROLL or tile.isa.registers > 16 else UNROLL
    fetching = None
    if upcoming:
        start, step = upcoming
        fetching = start.view("i1"), f.index(step), ceil_div(step, CACHE_LINE)
    several = (offsets, f.index(runs)) if offsets and runs > 1 else None
    sizes = f.index(tiles), f.index(terms)
    _multiply_row(f, tile, stride, unroll, corner, several, *sizes, weights, bias, sums, fetching)


@subroutine
def _multiply_row(
    f: Function,
    tile: Tile,
    stride: int,
    unroll: int,
    corner: Pointer,
    runs: tuple[Pointer, Value] | None,
    tiles: Value,
    length: Value,
    weights: Pointer,
    bias: Pointer | None,
    sums: Pointer,
    fetching: tuple[Pointer, Value, int] | None,
) -> None:
    fetched = f.variable(f.index(0))

    def terms(run: Pointer, words: Pointer) -> Iterator[Term]:
        with f.loop(0, length, unroll) as first:
            for term in (first + i for i in range(unroll)):
                if fetching:
                    upcoming, step, lines = fetching
                    for line in range(lines):
                        (upcoming + fetched.value + line * CACHE_LINE).prefetch()
                    fetched.value += step
                yield run + term * tile.group, words + term * tile.words

    def window(start: Pointer) -> Iterator[Term]:
        if runs is None:
            yield from terms(start, weights)
            return
        with f.loop(runs[1]) as run:
            yield from terms(start + runs[0][run], weights + run * (length * tile.words))

    with f.loop(0, tiles * tile.pixels, tile.pixels) as column:
        own = sums + column * tile.channels
        tile.multiply(f, window(corner + column * stride), stride, bias, own)
