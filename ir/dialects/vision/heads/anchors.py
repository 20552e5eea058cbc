"""What a head's boxes are measured from: the cells of a grid, or a list of priors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np

from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.types import Array

_STRIDES = (2, 4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True, eq=False)
class Anchors:
    """Three arrays with an (x, y) row for each anchor, in the model's pixels."""

    centres: Array
    sizes: Array
    strides: Array

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, chosen: Any) -> "Anchors":
        return Anchors(self.centres[chosen], self.sizes[chosen], self.strides[chosen])


@lru_cache(maxsize=32)
def grid(
    size: Extent,
    strides: tuple[int, ...],
    *,
    offset: float = 0.0,
    per_cell: int = 1,
    sizes: tuple[tuple[float, ...], ...] | None = None,
) -> Anchors:
    """Level by level, row by row, with a cell's anchors side by side.

    An anchor lies `offset` cells from its cell's top left corner. `sizes` has the widths and
    heights of each level's anchors, in turn. Without it, a cell has `per_cell` of its own size.
    """
    levels = []
    for stride, own in zip(strides, sizes or [(x, x) * per_cell for x in strides], strict=True):
        rows, columns = (math.ceil(side / stride) for side in size[::-1])
        level = np.empty((rows, columns, len(own) // 2, 6), np.float32)
        level[..., 0] = (np.arange(columns)[:, None] + offset) * stride
        level[..., 1] = (np.arange(rows)[:, None, None] + offset) * stride
        level[..., 2:4], level[..., 4:] = np.reshape(own, (-1, 2)), stride
        levels.append(level.reshape(-1, 6))
    table = np.concatenate(levels)
    table.flags.writeable = False  # Every caller gets this very array.
    return Anchors(table[:, :2], table[:, 2:4], table[:, 4:])


def from_priors(priors: Array, size: Extent) -> Anchors:
    """From rows of `cx cy w h` in 0..1."""
    scale = np.array(size, np.float32)
    sizes = priors[:, 2:] * scale
    return Anchors(priors[:, :2] * scale, sizes, sizes)


def count_cells(size: Extent, strides: Sequence[int]) -> int:
    return sum(math.ceil(size[0] / stride) * math.ceil(size[1] / stride) for stride in strides)


@lru_cache(maxsize=32)
def find_strides(size: Extent, cells: float) -> tuple[int, ...] | None:
    """The powers of two whose grids have this many cells in all.

    Each level has four times the cells of the next, so only tiny inputs leave a choice.
    Then the strides with the fewest gaps win, and of those the finest.
    """
    choices = (x for n in range(1, 7) for x in combinations(_STRIDES, n))
    fitting = [x for x in choices if count_cells(size, x) == cells]
    return min(fitting, key=lambda x: x[-1] / x[0] / 2 ** len(x), default=None)
