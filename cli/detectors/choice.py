"""Picks the one reading of a preset that the evidence leaves, or says why there is none."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from axfuse.cli.detectors.evidence import Trial
from axfuse.cli.detectors.readings import READINGS, Facts, Reading
from axfuse.ir.types import Array
from axfuse.runtime import op

Samples = Sequence[Sequence[Array]]
_SHOWN = 4


class MisfitError(ValueError):
    """A preset cannot read a model's outputs. The message says why."""


def fitting(preset: str, facts: Facts, samples: Samples) -> list[Reading]:
    """The preset's readings that suit the outputs' shapes."""
    return [x for x in READINGS[preset](facts) if all(_takes(x.decoder, y) for y in samples)]


def choose(preset: str, facts: Facts, samples: Samples, tail: frozenset[str]) -> Reading:
    """The usual reading holds unless it is ruled out. Any other must be the only one left."""
    if not (readings := fitting(preset, facts, samples)):
        named = f" and names {len(facts.names)} classes" if facts.names else ""
        shapes = " and ".join(map(str, facts.shapes[:_SHOWN]))
        more = f" and {len(facts.shapes) - _SHOWN} more" * (len(facts.shapes) > _SHOWN)
        raise MisfitError(f"it gives {shapes}{more}{named}")
    trials = [Trial(x.decoder, samples, facts.size, tail, bool(facts.names)) for x in readings]
    with warnings.catch_warnings(action="ignore"):
        objections = [trial.objection() for trial in trials]
    left = [x for x, objection in zip(readings, objections, strict=True) if not objection]
    if not left:
        raise MisfitError(objections[0])
    first, *others = left
    if others and all(trial.is_empty for trial in trials):
        raise MisfitError("it finds nothing in the photos tried, which hides its boxes' form")
    if objections[0] and (rival := next((x for x in others if _differ(first, x, samples)), None)):
        raise MisfitError(f"its outputs could be for {first.decoder} or for {rival.decoder}")
    return replace(first, overlap=None) if "NonMaxSuppression" in tail else first


def _takes(decoder: op.Decoder, outputs: Sequence[Array]) -> bool:
    """With no row to decode, only the shapes are checked."""
    count = decoder.count_tabled(len(outputs))
    try:
        table = decoder.table(*outputs[:count])
        decoder.decode(table[:0].astype(np.float32), np.arange(0), len(table), *outputs[count:])
    except ValueError:
        return False
    return True


def _differ(a: Reading, b: Reading, samples: Samples) -> bool:
    return not all(np.array_equal(a.decoder(*x), b.decoder(*x)) for x in samples)
