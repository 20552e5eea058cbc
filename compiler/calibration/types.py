"""The type of a float tensor that calibration has observed."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from axfuse.compiler.calibration.distribution import Distribution
from axfuse.compiler.calibration.statistics import Statistics
from axfuse.ir.graph import Graph, Value
from axfuse.ir.region import retyped
from axfuse.ir.types import INT8, Array, TensorType, span


@dataclass(frozen=True, kw_only=True)
class CalibratedType(TensorType):
    statistics: Statistics
    distribution: Distribution | None = None
    logits: Array | None = field(default=None, compare=False)
    """Marks the channels that nothing but a Sigmoid reads."""
    codes: np.dtype[Any] = INT8
    """The dtype that it will be rounded to."""

    def in_full(self) -> str:
        return f"{super().in_full()} in {span(self.statistics.low, self.statistics.high)}"


def calibrated(value: Value) -> CalibratedType:
    assert isinstance(value.type, CalibratedType)
    return value.type


def statistics(value: Value) -> Statistics:
    return calibrated(value).statistics


def forget_statistics(graph: Graph) -> Graph:
    """Gives plain types again to what passes between regions, since a file keeps no others."""
    seen = (x for x in graph.readers if isinstance(x.type, CalibratedType))
    return retyped(graph, {x: TensorType(x.type.dtype, x.type.shape, x.type.layout) for x in seen})
