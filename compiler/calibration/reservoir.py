"""Keeps a few samples of a stream that can be read only once, for the passes that follow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from axfuse.compiler.calibration.borders import without_borders
from axfuse.ir.types import Array

# A small model is compared on more samples, up to this many multiply-accumulates in all.
_FEWEST_COMPARED, _COMPARED_MACS = 8, 2e10
# Where samples are held out, one in this many is, up to this number.
_HOLDOUT_PERIOD, _MOST_HELD_OUT = 4, 16


@dataclass(frozen=True)
class Effort:
    samples: int
    memory: int
    """The most bytes that the kept samples take, unless one alone is larger."""
    int8_db: float
    """The signal to noise from which `precision="auto"` leaves a model wholly int8."""
    rescued_db: float
    """What it aims at for one that falls short."""
    wide_db: float
    """What it aims at for one that starts with some 16 bits, as a transformer does."""


EFFORTS = {"default": Effort(32, 2**27, 19, 26, 22), "high": Effort(64, 2**29, 30, 32, 32)}


@dataclass(eq=False)
class SampleReservoir:
    """A seeded, bounded choice from a stream, in which every sample has the same chance."""

    effort: Effort
    holds_out: bool = False
    """Whether to set samples aside, so that the error is measured on some that nothing fits."""
    held_out: list[list[Array]] = field(default_factory=list)
    input_ranges: dict[str, list[float]] = field(default_factory=dict)
    """The lowest and highest element of each numeric input, in the whole stream."""
    samples: list[list[Array]] = field(default_factory=list)
    spares: list[list[Array]] = field(default_factory=list)
    """Some that it had no room for. Only the ranges have seen them."""
    offered: int = 0
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def compared(self, macs: int) -> list[list[Array]]:
        """The samples that measure the error."""
        unfitted = self.spares if len(self.spares) >= _FEWEST_COMPARED else self.samples
        count = max(_FEWEST_COMPARED, int(_COMPARED_MACS / (macs + 1)))
        return self.held_out or [list(map(without_borders, x)) for x in unfitted[:count]]

    @property
    def summary(self) -> dict[str, Any]:
        """What a compiled model records of its calibration."""
        ranges = {"input_ranges": self.input_ranges} if self.offered else {}
        return ranges | {"calibration_samples": self.offered}

    def offer(self, sample: Mapping[str, Array]) -> bool:
        """Whether the sample is one to fit the scales to."""
        for name, x in sample.items():
            if x.size and x.dtype.kind in "fiu":
                ends = [float(x.min()), float(x.max()), *self.input_ranges.get(name, ())]
                self.input_ranges[name] = [min(ends), max(ends)]
        self.offered += 1
        is_due = self.offered % _HOLDOUT_PERIOD == 0 and len(self.held_out) < _MOST_HELD_OUT
        if self.holds_out and is_due:
            self.held_out.append(list(sample.values()))
            return False
        self.keep(list(sample.values()))
        return True

    def keep(self, inputs: list[Array]) -> None:
        size = sum(x.nbytes for x in inputs) + 1
        room = max(1, min(self.effort.samples, self.effort.memory // size))
        if len(self.samples) < room:
            self.samples.append(inputs)
            return
        if (place := int(self.random.integers(self.offered))) < room:
            self.samples[place], inputs = inputs, self.samples[place]
        if len(self.spares) < min(room, self.effort.memory // (3 * size)):
            self.spares.append(inputs)
