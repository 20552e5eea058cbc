"""What a second look at some samples adds to the statistics, once the ranges are known."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from axfuse.compiler.calibration.distribution import Distribution
from axfuse.compiler.calibration.statistics import Statistics
from axfuse.compiler.quantization.gptq import Patches
from axfuse.compiler.quantization.stages import Stage
from axfuse.compiler.quantization.transposed import as_blockwise
from axfuse.ir.dialects.tensor.spatial import Conv, ConvTranspose
from axfuse.ir.graph import Value
from axfuse.ir.types import Array


@dataclass(eq=False)
class Survey:
    """An empty one changes nothing: ranges keep their margins, and weights round to nearest."""

    distributions: dict[Value, Distribution] = field(default_factory=dict)
    patches: dict[Stage, Patches] = field(default_factory=dict)
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    @classmethod
    def of(
        cls, stages: Iterable[Stage], statistics: Mapping[Value, Statistics], block_size: int
    ) -> "Survey":
        survey = cls()
        for stage in stages:
            if not stage.keeps_codes:
                survey.distributions[stage.output] = Distribution(statistics[stage.output])
            if conv := _plain_conv(stage):
                survey.patches[stage] = Patches(conv, statistics[stage.inputs[0]], block_size)
        return survey

    @property
    def watched(self) -> list[Value]:
        return [*self.distributions, *(stage.inputs[0] for stage in self.patches)]

    def add(self, tensors: Mapping[Value, Array]) -> None:
        for value, distribution in self.distributions.items():
            distribution.add(tensors[value], self.random)
        for stage, patches in self.patches.items():
            patches.add(tensors[stage.inputs[0]], self.random)


def _plain_conv(stage: Stage) -> Conv | None:
    """The convolution that the device runs for `stage`."""
    operator = stage.head and stage.head.operator
    if isinstance(operator, ConvTranspose):
        return as_blockwise(operator, *stage.inputs[0].type.dims[1:]).conv
    return operator if isinstance(operator, Conv) else None
