"""The estimate as users read it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from axfuse.compiler.cost.timing import Load, Times
from axfuse.compiler.cost.work import HostWork, Kind, Workload
from axfuse.ir.errors import CompileError
from axfuse.passes.chip import METIS, Chip

# The range reaches this factor to either side.
SPREAD = 1.48
_LINES = 10


@dataclass(frozen=True)
class LayerCost:
    name: str
    cycles: int
    """Of one core's clock, for one run."""
    array_share: float
    """How much of the array's peak it uses, padding included."""
    bound: str
    """One of "compute", "weights", "activations", "link" and "host"."""


@dataclass(frozen=True, repr=False)
class Estimate:
    """Printing it shows the figures, their error and the slowest layers."""

    board: str
    fps: float
    fps_range: tuple[float, float]
    latency_ms: float
    problems: Sequence[str]
    layers: Sequence[LayerCost]
    caveat: str

    @property
    def fits(self) -> bool:
        return not self.problems

    @property
    def headline(self) -> str:
        low, high = map(_rounded, self.fps_range)
        return (
            f"estimated for the {self.board} board: {_rounded(self.fps)} frames a second "
            f"(likely {low} to {high}), {_rounded(self.latency_ms)} ms from input to result"
        )

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"fits": self.fits}

    def __repr__(self) -> str:
        total = sum(x.cycles for x in self.layers) or 1
        slowest = sorted(self.layers, key=lambda x: -x.cycles)[:_LINES]
        return "\n".join(
            [
                *(f"DOES NOT FIT: {x}" for x in self.problems),
                self.headline,
                self.caveat,
                " time  array  bound by     layer",
                *(
                    f"{x.cycles / total:5.0%}  {x.array_share:5.0%}  {x.bound:<11}  {x.name}"
                    for x in slowest
                ),
            ]
        )


def estimate_of(workload: Workload, board: str, chip: Chip = METIS) -> Estimate:
    if board not in tuple(chip.boards):
        raise CompileError(f"board must be {' or '.join(map(repr, chip.boards))}, not {board!r}")
    load = Load(workload, chip)
    if not load.layers:
        raise CompileError("nothing in this model runs on the device; compiler.check says why")
    times, batch = load.times(chip, board), max(x.batch for x in load.segments)
    problems = list(load.overflows())
    if batch > 1:
        problems.append(
            f"the layer {load.layers[0].name!r} has a batch of {batch}, and the chip takes 1; "
            "export the model with a batch of 1"
        )
    fps, latency = batch / times.interval, times.layers.sum() + times.link.sum() + times.host.sum()
    return Estimate(
        board,
        fps,
        (fps / SPREAD, fps * SPREAD),
        1000 * float(latency),
        problems,
        list(_costs(load, times)),
        _caveat(load),
    )


def _costs(load: Load, times: Times) -> Iterator[LayerCost]:
    """In the order in which they run."""
    chip = load.chip
    layers = zip(load.demand.array_macs, times.layers, *times[:3], strict=True)
    links, hosts = iter(times.link), iter(times.host)
    for part in load.workload:
        if isinstance(part, HostWork):
            yield LayerCost(part.name, round(next(hosts) * chip.hertz), 0.0, "host")
            continue
        yield LayerCost("transfers", round(next(links) * chip.hertz), 0.0, "link")
        for work, (macs, seconds, compute, weights, activations) in zip(
            part.layers, layers, strict=False
        ):
            if cycles := round(seconds * chip.hertz):
                moving = "weights" if weights > activations else "activations"
                bound = "compute" if compute == seconds else moving
                yield LayerCost(
                    work.name, cycles, min(1.0, float(macs) / chip.array_macs / cycles), bound
                )


def _caveat(load: Load) -> str:
    doubts = {
        "attention, norms and softmax": any(
            x.kind in (Kind.ATTENTION, Kind.PRODUCT, Kind.REDUCE) for x in load.layers
        ),
        "16-bit layers": any(2 in (x.weight_itemsize, x.output.itemsize) for x in load.layers),
        "host islands": len(load.segments) > 1,
    }
    unsure = "; ".join(filter(doubts.get, doubts))
    return (
        "This is an estimate: we have measured nothing on a board. Against Axelera AI's published "
        f"figures for CNNs, its median error is {load.chip.median_error:.0%}."
        + (f" It is least sure of what those hardly show: {unsure}." if unsure else "")
    )


def _rounded(number: float) -> str:
    """More digits would suggest more than is known."""
    return f"{float(f'{number:.2g}'):g}"
