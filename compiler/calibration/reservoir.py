"""Keeps a few samples of a stream that can be read only once, for the passes that follow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from axfuse.ir.types import Array

_COMPARED = 8


@dataclass(frozen=True)
class Effort:
    samples: int
    memory: int
    """The most bytes that the kept samples take, unless one alone is larger."""
    block_size: int
    """The most weights that make up for each other's rounding."""
    clipping_depths: tuple[float, ...] = (1 / 3,)
    """How far into the network peaks may be clipped. Of several, the one that errs least wins."""
    holdout: int = 0
    """How many of the kept samples are set aside to measure that error."""


EFFORTS = {
    "default": Effort(32, 2**27, 576),
    "high": Effort(64, 2**29, 576, (1 / 3, 0, 1 / 24, 1 / 12, 1 / 6), holdout=24),
}


@dataclass(eq=False)
class SampleReservoir:
    """A seeded, bounded choice from a stream, in which every sample has the same chance."""

    effort: Effort
    input_ranges: dict[str, list[float]] = field(default_factory=dict)
    """The lowest and highest element of each numeric input, in the whole stream."""
    samples: list[list[Array]] = field(default_factory=list)
    offered: int = 0
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    @property
    def fit_samples(self) -> list[list[Array]]:
        return self.samples[min(self.effort.holdout, len(self.samples) // 2) :]

    @property
    def holdout(self) -> list[list[Array]]:
        """The samples that measure the error. If none is set aside, some of the others do."""
        return self.samples[: -len(self.fit_samples)] or self.samples[:_COMPARED]

    @property
    def summary(self) -> dict[str, Any]:
        """What a compiled model records of its calibration."""
        ranges = {"input_ranges": self.input_ranges} if self.offered else {}
        return ranges | {"calibration_samples": self.offered}

    def offer(self, sample: Mapping[str, Array]) -> None:
        for name, x in sample.items():
            if x.size and x.dtype.kind in "fiu":
                ends = [float(x.min()), float(x.max()), *self.input_ranges.get(name, ())]
                self.input_ranges[name] = [min(ends), max(ends)]
        self.offered += 1
        self.keep(list(sample.values()))

    def keep(self, inputs: list[Array]) -> None:
        size = sum(x.nbytes for x in inputs) + 1
        room = max(1, min(self.effort.samples, self.effort.memory // size))
        if len(self.samples) < room:
            self.samples.append(inputs)
        elif (place := int(self.random.integers(self.offered))) < room:
            self.samples[place] = inputs
