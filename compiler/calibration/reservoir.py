"""The few samples that passes after the first one look at."""

from dataclasses import dataclass, field

import numpy as np

from axfuse.ir.types import Array

_COMPARED = 8


@dataclass(frozen=True)
class Effort:
    samples: int
    memory: int
    """The most bytes that the selected samples take, unless one alone is larger."""
    block_size: int
    """The most weights that make up for each other's rounding."""
    clipping_depths: tuple[float, ...] = (1 / 3,)
    """How far into the network peaks may be clipped. Of several, the one that errs least wins."""
    judges: int = 0
    """How many of the selected samples are set aside to measure that error."""


EFFORTS = {
    "default": Effort(32, 2**27, 576),
    "high": Effort(64, 2**29, 576, (1 / 3, 0, 1 / 24, 1 / 12, 1 / 6), judges=24),
}


@dataclass(eq=False)
class Selection:
    """A seeded, bounded choice from a stream, in which every sample has the same chance."""

    effort: Effort
    samples: list[list[Array]] = field(default_factory=list)
    offered: int = 0
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def split(self) -> tuple[list[list[Array]], list[list[Array]]]:
        """The samples to learn from, and the others. With none set aside, they are the same."""
        aside = min(self.effort.judges, len(self.samples) // 2)
        return self.samples[aside:], self.samples[:aside] or self.samples[:_COMPARED]

    def offer(self, inputs: list[Array]) -> None:
        size = sum(x.nbytes for x in inputs) + 1
        room = max(1, min(self.effort.samples, self.effort.memory // size))
        self.offered += 1
        if len(self.samples) < room:
            self.samples.append(inputs)
        elif (place := int(self.random.integers(self.offered))) < room:
            self.samples[place] = inputs
