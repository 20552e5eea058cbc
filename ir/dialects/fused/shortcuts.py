"""What a pipeline knows about a device segment's surroundings, so that a back end may skip work.

A back end is free to ignore a shortcut, and the segment's NumPy meaning ignores them all.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Border:
    """The outer rows and columns of the only input often hold nothing but `pixel`.

    It is only a hint: the back end looks at each frame to see how many do.
    """

    pixel: tuple[int, ...]


@dataclass(frozen=True)
class Level:
    """Outputs of one height and width, and the (output, channel) pairs that gate their pixels."""

    outputs: tuple[int, ...]
    cells: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Demand:
    """A level's outputs are read only at pixels where one of its cells lies within bounds.

    Elsewhere they may hold anything, except in those cells.
    """

    levels: tuple[Level, ...]
    bounds: NDArray[np.int16] = field(compare=False)
    """For each level in turn, its cells' lowest codes and then their highest.

    Demands that differ only in these are equal, since they share all their code.
    """


class Shortcuts(NamedTuple):
    border: Border | None = None
    demand: Demand | None = None
