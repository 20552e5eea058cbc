"""Interval analysis of a formula, to omit the float clamp before converting its result to int."""

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from axfuse.ir.dialects.device.formula import EXP2_LIMIT, Formula
from axfuse.ir.types import code_range

Range: TypeAlias = tuple[float, float]

UNBOUNDED: Range = (-math.inf, math.inf)
LARGEST = 2.0**100
"""Far enough below float32's limit that rounding cannot reach it."""
EPSILON = 2.0**-22
"""A bound on the relative rounding error of one float32 operation."""

_EXTREME_AT_CORNERS: Mapping[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "min": min,
    "max": max,
}


def range_of(dtype: DTypeLike) -> Range:
    return UNBOUNDED if np.dtype(dtype).kind == "f" else code_range(dtype)


def fits_int32(formula: Formula, inputs: Sequence[Range]) -> bool:
    """Whether the result always fits int32, with no NaN or infinity on the way."""
    ranges = list(inputs)
    for step in formula.steps:
        operands = [
            ranges[x] if isinstance(x, int) else (float(x.min()), float(x.max()))
            for x in step.operands
        ]
        if not all(abs(end) < LARGEST for ends in operands for end in ends):
            return False
        ranges.append(_result(step.operation, *operands))
    return all(abs(end) < 2**30 for end in ranges[-1])


def _result(operation: str, *operands: Range) -> Range:
    if operation == "exp2":
        return 0, 2 ** (float(EXP2_LIMIT) + 1)
    if operation == "sqrt":
        low, high = operands[0]
        return UNBOUNDED if low < 0 else (0, math.sqrt(high) * (1 + EPSILON))
    if operation == "div" and operands[1][0] < 1 / LARGEST and operands[1][1] > -1 / LARGEST:
        return UNBOUNDED
    corners = [_EXTREME_AT_CORNERS[operation](*pair) for pair in itertools.product(*operands)]
    low, high = min(corners), max(corners)
    # The last term covers the rounding of subnormal numbers.
    return low - abs(low) * EPSILON - 2.0**-126, high + abs(high) * EPSILON + 2.0**-126
