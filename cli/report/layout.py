"""Draws boxes as a layered graph, in Sugiyama's style, wrapped into columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from axfuse.cli.report.boxes import Box

BOX_WIDTH, BOX_HEIGHT = 68, 19
_ROW_HEIGHT, _GAP = 31, 7
_COLUMNS, _FEWEST_ROWS, _MOST_ROWS = 4, 10, 28
_SWEEPS = 6


@dataclass(eq=False)
class _Slot:
    """A box in its row or, with none, a dummy node on an edge that crosses the row."""

    box: Box | None
    row: int
    x: float = 0
    above: list["_Slot"] = field(default_factory=list)
    below: list["_Slot"] = field(default_factory=list)

    @property
    def width(self) -> int:
        return _GAP + (BOX_WIDTH if self.box else 0)

    def read(self, source: "_Slot") -> None:
        self.above.append(source)
        source.below.append(self)


@dataclass(frozen=True)
class Column:
    left: float
    width: float
    height: float
    boxes: Sequence[tuple[Box, float, float]]
    """Each with its centre."""
    lines: str
    """SVG path data. What leaves at the bottom enters the next column, in the same order."""


def lay_out(boxes: Sequence[Box]) -> list[Column]:
    """`boxes` are in execution order."""
    rows = _rows(boxes)
    for _ in range(_SWEEPS):
        for row in rows:
            _place_row(row, [slot.above or slot.below for slot in row])
        for row in reversed(rows):
            _place_row(row, [slot.below + slot.above for slot in row])
    size = min(max(math.ceil(len(rows) / _COLUMNS), _FEWEST_ROWS), _MOST_ROWS)
    size = math.ceil(len(rows) / math.ceil(len(rows) / size))  # No stub of a last column.
    return [_column(rows[start : start + size]) for start in range(0, len(rows), size)]


def _rows(boxes: Sequence[Box]) -> list[list[_Slot]]:
    """Each box goes just below its lowest source. All readers of a box share one line from it."""
    producers = {value: box for box in boxes for value in box.outputs}
    chains: dict[Box, list[_Slot]] = {}
    for box in boxes:
        sources = dict.fromkeys(producers[x] for x in box.inputs if x in producers)
        slot = _Slot(box, max((chains[source][0].row + 1 for source in sources), default=0))
        for chain in (chains[source] for source in sources):
            for row in range(chain[-1].row + 1, slot.row):
                chain.append(_Slot(None, row))
                chain[-1].read(chain[-2])
            slot.read(chain[slot.row - 1 - chain[0].row])
        chains[box] = [slot]
    rows: list[list[_Slot]] = [[] for _ in range(1 + max(x[0].row for x in chains.values()))]
    for slot in (slot for chain in chains.values() for slot in chain):
        rows[slot.row].append(slot)
    return rows


def _place_row(row: list[_Slot], neighbours: Sequence[Sequence[_Slot]]) -> None:
    """Moves each slot as near to its neighbours' mean as it can get without overlap."""
    for slot, others in zip(row, neighbours, strict=True):
        slot.x = fmean(other.x for other in others or [slot])
    row.sort(key=lambda slot: round(slot.x))
    # Pool adjacent violators: overlapping slots merge into a block at their mean position.
    blocks: list[tuple[float, int]] = []
    offsets, taken = [], 0
    for slot in row:
        offsets.append(taken + slot.width / 2)
        taken += slot.width
        edge, count = slot.x - offsets[-1], 1
        while blocks and blocks[-1][0] > edge:
            other, more = blocks.pop()
            edge, count = (edge * count + other * more) / (count + more), count + more
        blocks.append((edge, count))
    edges = [edge for edge, count in blocks for _ in range(count)]
    for slot, edge, offset in zip(row, edges, offsets, strict=True):
        slot.x = edge + offset


def _column(rows: Sequence[Sequence[_Slot]]) -> Column:
    def y(slot: _Slot) -> float:
        return (slot.row - rows[0][0].row + 0.75) * _ROW_HEIGHT

    def line(upper: _Slot, lower: _Slot) -> str:
        start = y(upper) + (BOX_HEIGHT / 2 if upper.box else 0)
        end = y(lower) - (BOX_HEIGHT / 2 if lower.box else 0)
        a, b, middle = f"{upper.x:.1f}", f"{lower.x:.1f}", (start + end) / 2
        return f"M{a} {start}C{a} {middle} {b} {middle} {b} {end}"

    slots = [slot for row in rows for slot in row]
    pairs = [(upper, slot) for slot in slots for upper in slot.above]
    pairs += [(slot, lower) for slot in rows[-1] for lower in slot.below]
    left = min(slot.x - slot.width / 2 for slot in slots) - _GAP
    right = max(slot.x + slot.width / 2 for slot in slots) + _GAP
    return Column(
        round(left),
        round(right - left),
        (len(rows) + 0.5) * _ROW_HEIGHT,
        [(slot.box, round(slot.x, 1), y(slot)) for slot in slots if slot.box],
        "".join(line(*pair) for pair in pairs),
    )
