"""Looks for the cheapest widenings that bring every output to a goal."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from axfuse.compiler.precision.sensitivity import Blame
from axfuse.compiler.precision.widening import Candidate
from axfuse.compiler.report.assessment import Assessment
from axfuse.compiler.report.summary import Widening
from axfuse.ir.graph import Graph
from axfuse.ir.model import Model
from axfuse.ir.types import Array

_ATTEMPTS = 5
# An attempt aims this far past the goal, and one that lands within twice as much is good.
_AIM_DB = 0.75
# What may not be widened sets a ceiling, and this last stretch below it is not worth its cost.
_DEAR_DB = 2.0
# That ceiling may hold for one output only, so the rest is taken to be most of the error.
_LEAST_FREE_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class Attempt:
    wide: frozenset[Candidate]
    lowered: Graph
    model: Model
    assessment: Assessment
    snr_db: float
    """The figure that must reach the goal."""
    widenings: Sequence[Widening] = ()


def search(
    start: Attempt,
    attempt: Callable[[frozenset[Candidate]], Attempt],
    blame: Blame,
    free: Collection[Candidate],
    goal_db: float,
) -> Attempt:
    """Candidates are ranked once, by the error that they spare for their cost.

    The search is for how many to take. The ranking predicts that, and each attempt corrects it.
    """
    shares = {x: _share(x, blame) for x in free}
    ranked = sorted(free, key=lambda x: -shares[x] / x.cost)
    total = math.fsum((*blame.tensors.values(), *blame.weights.values()))
    total = min(total, sum(shares.values()) / _LEAST_FREE_SHARE)
    if not (ranked and total):
        return start
    left = total - np.cumsum([0, *map(shares.__getitem__, ranked)])
    gains = 10 * np.log10(total / np.maximum(left, 1e-9 * total))
    within_reach = gains[-1] - _DEAR_DB

    tried, short, enough = {0: start}, 0, len(ranked) + 1
    for number in range(1, _ATTEMPTS + 1):
        if enough in tried:
            known = [tried[short].snr_db, tried[enough].snr_db]
            wanted = np.interp(goal_db + _AIM_DB / 2, known, gains[[short, enough]])
        else:  # Each miss makes it bolder.
            wanted = gains[short] + number * (goal_db + _AIM_DB - tried[short].snr_db)
        if enough not in tried and gains[short] >= within_reach:
            break
        wanted = wanted if enough in tried else min(wanted, within_reach)
        count = int(np.clip(np.searchsorted(gains, wanted), short + 1, enough - 1))
        tried[count] = attempt(start.wide.union(ranked[:count]))
        short, enough = (short, count) if tried[count].snr_db >= goal_db else (count, enough)
        is_close = enough in tried and tried[enough].snr_db < goal_db + 2 * _AIM_DB
        if is_close or enough - short == 1:
            break
    if enough not in tried:
        merits = {count: _merit(x, goal_db) for count, x in tried.items()}
        enough = min(x for x, merit in merits.items() if merit > max(merits.values()) - _AIM_DB)
    return replace(tried[enough], widenings=_credited(ranked[:enough], gains, start, tried[enough]))


def _merit(attempt: Attempt, goal_db: float) -> float:
    """Where one output cannot reach the goal, the others still count."""
    return float(np.mean([min(x.snr_db, goal_db) for x in attempt.assessment.groups]))


def _share(candidate: Candidate, blame: Blame) -> float:
    if candidate.tensors:
        return math.fsum(blame.tensors.get(x, 0.0) for x in candidate.tensors)
    return blame.weights.get(candidate.stages[0].output, 0.0)


def _credited(
    taken: Sequence[Candidate], gains: Array, before: Attempt, after: Attempt
) -> list[Widening]:
    """The measured gain, shared out as the ranking predicts it."""
    steps = np.diff(gains[: len(taken) + 1])
    steps *= (after.snr_db - before.snr_db) / (steps.sum() or 1)
    return [Widening(x.name, float(step)) for x, step in zip(taken, steps, strict=True)]
