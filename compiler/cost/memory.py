"""Plans a segment's activations and weights into L1, L2 and DDR, with a frame on each core."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from axfuse.compiler.cost.cycles import demand_of
from axfuse.compiler.cost.work import POINT, DeviceWork, Kind, Tensor, Work
from axfuse.passes.chip import Chip


@dataclass(frozen=True)
class Plan:
    weight_traffic: Sequence[float]
    """The bytes that each layer moves from or to the DDR, for one frame."""
    activation_traffic: Sequence[float]
    ddr_bytes: int
    """The most that one frame's activations hold of it at once."""


def weight_bytes(work: Work, word: int) -> int:
    if work.kind is Kind.DEPTHWISE:
        height, width = work.window.kernel
        return height * width * work.output.channels * work.weight_itemsize
    return int(demand_of(work, word).loaded_words) * word if work.kind is Kind.DENSE else 0


def plan(segment: DeviceWork, chip: Chip, all_weights: int) -> Plan:
    """Activations take what they can in the order of the layers, and weights the rest of L2."""
    layers, word = segment.layers, chip.word
    last_use = {x: work for work in layers for x in (work.output, *work.inputs)}
    spilled = {*segment.inputs, *segment.outputs}
    # Tiling layers together reads their weights again for each tile, so those must be on the chip.
    unstored = (
        set(_handed_on(layers, last_use)) - spilled if all_weights <= chip.l2_bytes else set()
    )
    room, traffic = chip.l1_bytes + chip.l2_bytes // chip.cores, []
    on_chip, in_ddr = 0, sum(x.bytes(word) for x in segment.inputs)
    most_on_chip = most_in_ddr = 0
    for work in layers:
        size = 0 if work.output in unstored else work.output.bytes(word)
        if work.output in spilled or on_chip + size > room:
            spilled.add(work.output)
            in_ddr += size
        else:
            on_chip += size
        most_on_chip, most_in_ddr = max(most_on_chip, on_chip), max(most_in_ddr, in_ddr)
        touched = {*work.inputs, work.output}
        traffic.append(sum(x.bytes(word) for x in touched & spilled))
        for x in (x for x in touched - unstored if last_use[x] is work):
            if x not in spilled:
                on_chip -= x.bytes(word)
            elif x not in segment.outputs:
                in_ddr -= x.bytes(word)
    free = chip.l2_bytes - chip.cores * max(0, most_on_chip - chip.l1_bytes)
    streamed = max(0, 1 - free / (all_weights or 1))
    return Plan([streamed * weight_bytes(x, word) for x in layers], traffic, most_in_ddr)


def _handed_on(layers: Sequence[Work], last_use: dict[Tensor, Work]) -> Iterator[Tensor]:
    """The results that only the next layer reads, so that it can take them tile by tile."""
    for work, after in pairwise(layers):
        if last_use[work.output] is after and Kind.CONCAT not in (work.kind, after.kind):
            yield work.output


def smallest_tile(work: Work, word: int) -> int:
    """The bytes of L1 that one row of its result takes. Layers are not tiled along their width."""
    window = work.window
    if (
        work.output.rows == 1
        and window == POINT
        and work.kind not in (Kind.PRODUCT, Kind.ATTENTION)
    ):
        return 0  # Tokens that are computed apart can be folded into rows of any length.
    rows = 1 if work.output.pixels == 1 else (window.kernel[0] - 1) * window.dilations[0] + 1
    reads = sum(min(rows, x.rows) * x.row_bytes(word) for x in work.inputs)
    return 0 if work.kind is Kind.VIEW else reads + work.output.row_bytes(word)
