"""Turns a decoder's threshold into comparisons of int8 codes that never lose a survivor."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from axfuse.ir.dialects.fused.decode import AnchorGroup, Gate
from axfuse.ir.dialects.vision.decoding import Decoder
from axfuse.ir.operator import is_built_in
from axfuse.ir.types import Array
from axfuse.passes.fusions.row_slicing import Share, Unsliceable

_CODES = np.arange(-128, 128).astype(np.int8)
# What stands for a table when a softmax gives the scores: samples of all that they can be.
_SHARES = np.append(0, np.geomspace(1e-6, 1.001, 255)).astype(np.float32)[None]


@dataclass(frozen=True)
class Scores:
    """What is known of each column of a group's rows."""

    group: AnchorGroup
    tables: Array
    """Its value for each code of its cell."""
    cells: Sequence[int]
    """The one cell that it depends on, or -1."""
    shares: Sequence[Share | None]

    def is_tabled(self, columns: Sequence[int]) -> bool:
        return all(self.cells[column] >= 0 for column in columns)

    def values(self, columns: Sequence[int]) -> Array:
        if self.is_tabled(columns):
            if not np.isfinite(tables := self.tables[list(columns)]).all():
                raise Unsliceable("some codes give a score that is not finite")
            return tables
        if all(self.shares[column] for column in columns):
            return _SHARES
        raise Unsliceable("a score depends on more than one element of the device's output")


def find_gates(decoder: Decoder, scores: Scores) -> tuple[Gate, ...]:
    """For each factor of the score, the codes with which it can reach the threshold."""
    if (rival := decoder.rival_column) is not None:
        logits = [*decoder.factors[0], rival]
        if not scores.is_tabled(logits):
            raise Unsliceable("a logit depends on more than one element of the device's output")
        cells = [scores.cells[column] for column in logits]
        return (_rival_gate(cells, scores.values(logits), float(decoder.floor)),)
    factors = [scores.values(columns) for columns in decoder.factors]
    gates = []
    for index, columns in enumerate(decoder.factors):
        passing = _best_scores(decoder, factors, index) >= decoder.floor
        if scores.is_tabled(columns):
            low = np.where(passing, _CODES, 127).min(axis=1)
            high = np.where(passing, _CODES, -128).max(axis=1)
            gates.append(Gate(tuple(scores.cells[column] for column in columns), low, high))
        elif cells := _logit_cells([scores.shares[column] for column in columns]):
            least = _SHARES[0, max(int(passing.argmax()) - 1, 0)]
            gates.append(_rival_gate(cells, scores.group.values[cells], float(least)))
    if not gates:
        raise Unsliceable("no single element of the device's output bounds a score")
    return tuple(gates)


def _best_scores(decoder: Decoder, factors: Sequence[Array], index: int) -> Array:
    """The most that each value of one factor can score, which the others' extremes decide."""

    def best(own: Array) -> Array:
        ends = [[np.full_like(own, x.min()), np.full_like(own, x.max())] for x in factors]
        ends[index] = [own]
        return np.asarray(np.max([decoder.score(*given) for given in product(*ends)], axis=0))

    if not is_built_in(type(decoder).score):
        rising = best(np.sort(factors[index], axis=None)[None])
        if not (np.diff(rising) >= -1e-6 * np.abs(rising[:, 1:])).all():
            raise Unsliceable("the decoder's score falls when a factor rises")
    return best(factors[index])


def _logit_cells(shares: Sequence[Share | None]) -> list[int]:
    """The classes' logits in one softmax, and last one that is no class: the background's."""
    own = [x.read for x in shares if x and x.read is not None]
    softmaxes = {x.among for x in shares if x}
    rivals = [read for among in softmaxes for read in among if read not in own]
    return [*own, rivals[0]] if len(own) == len(shares) and len(softmaxes) == 1 and rivals else []


def _rival_gate(cells: Sequence[int], logits: Array, least: float) -> Gate:
    """A softmax gives a class at most the sigmoid of its lead over the last cell."""
    least = min(least, 0.999)  # Near 1, a share's rounding is worth much of a lead.
    lead = np.log(least / (1 - least)) - 1e-2 if least else -np.inf
    highest = np.maximum.accumulate(logits[:-1].astype(np.float64), axis=1)
    first = np.stack([row.searchsorted(logits[-1] + lead) for row in highest], axis=1)
    low = (np.minimum(first, 255) - 128).astype(np.int8)
    return Gate(tuple(cells[:-1]), low, np.where(first > 255, -128, 127).astype(np.int8), cells[-1])
