"""The few samples that passes after the first one look at."""

from dataclasses import dataclass, field

import numpy as np

from axfuse.ir.types import Array


@dataclass(frozen=True)
class Effort:
    samples: int
    memory: int
    """The most bytes that the selected samples take, unless one alone is larger."""
    block_size: int
    """The most weights that make up for each other's rounding."""


EFFORTS = {"default": Effort(32, 2**27, 576)}


@dataclass(eq=False)
class Selection:
    """A seeded, bounded choice from a stream, in which every sample has the same chance."""

    effort: Effort
    samples: list[list[Array]] = field(default_factory=list)
    offered: int = 0
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def offer(self, inputs: list[Array]) -> None:
        size = sum(x.nbytes for x in inputs) + 1
        room = max(1, min(self.effort.samples, self.effort.memory // size))
        self.offered += 1
        if len(self.samples) < room:
            self.samples.append(inputs)
        elif (place := int(self.random.integers(self.offered))) < room:
            self.samples[place] = inputs
