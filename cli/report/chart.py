"""The error that each layer causes, as bars in execution order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from axfuse.compiler.report.summary import LayerError

# Less noise than this is of no interest, and would flatten the other bars.
_QUIET_DB = 80


@dataclass(frozen=True)
class Bar:
    layer: LayerError
    rank: int
    """1 for the worst."""
    height: float


@dataclass(frozen=True)
class Chart:
    """Heights are shares of the plot's. A taller bar is a noisier layer."""

    bars: Sequence[Bar]
    ticks: Sequence[tuple[int, float]]
    """Decibels, and their height."""


def chart_of(layers: Sequence[LayerError], order: Sequence[str]) -> Chart:
    """`layers` has the worst first, and `order` has their names as they run."""
    levels = [min(layer.snr_db, _QUIET_DB) for layer in layers]
    step = 10 if max(levels) - min(levels) < 80 else 40
    top = step * math.floor(min(levels) / step)
    bottom = step * (math.floor(max(levels) / step) + 1)

    def height(level: float) -> float:
        return (bottom - level) / (bottom - top)

    position = {name: index for index, name in enumerate(order)}
    bars = [Bar(layer, i + 1, height(levels[i])) for i, layer in enumerate(layers)]
    return Chart(
        sorted(bars, key=lambda bar: position[bar.layer.name]),
        [(level, height(level)) for level in range(top, bottom + 1, step)],
    )
