"""From a model's work to its time on the chip, the link and the host."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from axfuse.compiler.cost import memory
from axfuse.compiler.cost.cycles import Demand, demand_of
from axfuse.compiler.cost.work import DeviceWork, HostWork, Workload
from axfuse.ir.types import Array
from axfuse.passes.chip import Chip

# A desktop's, assumed and not fitted. The rates are those of one thread.
_HOST_THREADS, _HOST_MACS_PER_SECOND, _HOST_ELEMENTS_PER_SECOND = 8, 2e10, 1e9


class Times(NamedTuple):
    """Seconds for one run, while every core has a run of its own."""

    compute: Array
    """For each layer, as are the next two."""
    weights: Array
    activations: Array
    link: Array
    """For each segment."""
    host: Array
    """For each part on the host."""
    interval: float
    """Between two results."""

    @property
    def layers(self) -> Array:
        """Transfers overlap with computing."""
        return np.asarray(np.maximum(self.compute, self.weights + self.activations))


@dataclass(eq=False)
class Load:
    """All that a model asks of the chip. It doesn't depend on the fitted rates."""

    workload: Workload
    chip: Chip

    def __post_init__(self) -> None:
        word = self.chip.word
        self.segments = [x for x in self.workload if isinstance(x, DeviceWork)]
        self.on_host = [x for x in self.workload if isinstance(x, HostWork)]
        self.layers = [x for segment in self.segments for x in segment.layers]
        demands = np.array([demand_of(x, word) for x in self.layers], float)
        self.demand = Demand(*demands.reshape(-1, len(Demand._fields)).T)
        self.weight_bytes = sum(memory.weight_bytes(x, word) for x in self.layers)
        self.plans = [memory.plan(x, self.chip, self.weight_bytes) for x in self.segments]
        self._weights = np.array([n for x in self.plans for n in x.weight_traffic])
        self._activations = np.array([n for x in self.plans for n in x.activation_traffic])
        sides = ((x.inputs, x.outputs) for x in self.segments)
        self._link = np.array([max(sum(x.bytes(word) for x in y) for y in both) for both in sides])
        self._host = np.array(
            [
                x.macs / _HOST_MACS_PER_SECOND + x.elements / _HOST_ELEMENTS_PER_SECOND
                for x in self.on_host
            ]
        )
        self._is_island = np.array([x.name == "island" for x in self.on_host], bool)

    def times(self, chip: Chip, board: str) -> Times:
        rates, share = chip.rates, chip.boards[board] / chip.cores
        times = Times(
            self.demand.cycles(chip) / chip.hertz,
            self._weights / (share * chip.weight_bytes_per_second),
            self._activations / (share * rates.ddr_bytes_per_second),
            rates.trip_seconds + self._link / rates.link_bytes_per_second,
            self._host,
            0.0,
        )
        # A core waits for its frame's islands, but not for the work at either end.
        waiting = times.host[self._is_island].sum() + times.link[1:].sum()
        on_cores = (times.layers.sum() + waiting) / chip.cores
        interval = max(on_cores, times.link.sum(), times.host.sum() / _HOST_THREADS)
        return times._replace(interval=float(interval))

    def overflows(self) -> Iterator[str]:
        """What the chip's memories cannot hold, each with a remedy."""
        chip, word = self.chip, self.chip.word
        tiles = {x: memory.smallest_tile(x, word) for x in self.layers}
        if too_wide := [x for x, size in tiles.items() if size > chip.l1_bytes]:
            worst = max(too_wide, key=tiles.__getitem__)
            others = f", as do {len(too_wide) - 1} more layers" if too_wide[1:] else ""
            yield (
                f"one row of the layer {worst.name!r} overflows L1{others}: it needs "
                f"{tiles[worst]:,} bytes, and a core has {chip.l1_bytes:,}; make the input at most "
                f"{chip.l1_bytes * 100 // tiles[worst]}% as wide, or use fewer channels there"
            )
        activations = chip.cores * max((x.ddr_bytes for x in self.plans), default=0)
        if self.weight_bytes + activations > chip.ddr_bytes:
            if self.weight_bytes > activations:
                largest = max(self.layers, key=lambda x: memory.weight_bytes(x, word))
                remedy = "use a smaller model, or name large layers in keep_on_host"
            else:
                largest = max(self.layers, key=lambda x: x.output.bytes(word))
                remedy = "make the input smaller"
            yield (
                f"weights of {self.weight_bytes:,} bytes and activations of {activations:,}, the "
                f"largest in the layer {largest.name!r}, overflow the {chip.ddr_bytes:,} bytes of "
                f"DDR; {remedy}"
            )
