"""A chip as data, for the cost model. docs/estimates.md gives the source of each figure."""

from collections.abc import Mapping
from dataclasses import dataclass

_MIB = 2**20


@dataclass(frozen=True)
class Rates:
    """What the vendor has not published. `benchmarks/chip.py` fits these, and nothing else."""

    array_cycles: float
    """For each word that enters or leaves the array."""
    depthwise_cycles: float
    """For each word that the depthwise unit reads, at each position of its window."""
    vector_cycles: float
    """For each word that passes through the vector unit alone."""
    load_cycles: float
    """For each word of weights that is loaded into the array."""
    layer_cycles: float
    """To set a layer up, and to drain it."""
    ddr_bytes_per_second: float
    """For activations, which move in tiles."""
    link_bytes_per_second: float
    """In each direction, with the host's copies."""
    trip_seconds: float
    """The driver's time for one run of a segment."""


@dataclass(frozen=True, eq=False)
class Chip:
    name: str
    cores: int
    hertz: float
    word: int
    """How many channels of one pixel move together. Channels are padded to a multiple of it."""
    array_macs: int
    """One core's multiply-accumulates in a cycle, at best."""
    l1_bytes: int
    """What a model may use of one core's memory."""
    l2_bytes: int
    """What a model may use of the memory that the cores share."""
    ddr_bytes: int
    weight_bytes_per_second: float
    """The DDR's rate when it streams weights."""
    boards: Mapping[str, float]
    """The share of the DDR's rate that each board has."""
    rates: Rates
    median_error: float
    """On the published frame rates, with each model's family left out of the fit."""


METIS = Chip(
    name="Metis",
    cores=4,
    hertz=800e6,
    word=64,
    array_macs=512 * 512 // 8,  # An activation enters one bit a cycle.
    l1_bytes=4_011_520,
    l2_bytes=4 * 7_894_528,
    ddr_bytes=1024 * _MIB,
    weight_bytes_per_second=24.2e9,
    boards={"pcie": 1.0, "m2": 0.55},
    rates=Rates(
        array_cycles=0.908,
        depthwise_cycles=0.864,
        vector_cycles=1.19,
        load_cycles=1.69,
        layer_cycles=13_300,
        ddr_bytes_per_second=15.4e9,
        link_bytes_per_second=2.59e9,
        trip_seconds=128e-6,
    ),
    median_error=0.17,
)
