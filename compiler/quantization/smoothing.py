"""Shares the rounding error between a tensor and the weights that read it."""

from collections.abc import Sequence

import numpy as np

from axfuse.compiler.calibration.types import calibrated
from axfuse.compiler.quantization.ranges import Range
from axfuse.compiler.stages import Stage
from axfuse.ir.graph import Value
from axfuse.ir.types import INT8

# About this share of the weights' error is left once their roundings make up for each other.
_UNCOMPENSATED = 0.5


def smoothed(wanted: Range, value: Value, readers: Sequence[Stage]) -> Range:
    """Gives quiet channels coarser codes, and thereby finer weights.

    An input's scales are folded into the weights, so one outlier channel sets each filter's step.
    With scale s, a channel adds `s² |w|²` by its own rounding and `variance |steps|² / s²` by that
    of its weights. The sum is least where the two are equal.
    """
    convs = [x.conv for x in readers if x.conv and x.inputs[0] is value and x.weight_dtype == INT8]
    weights = [x.weight for x in convs if x.groups == 1]
    if not weights or not (seen := calibrated(value)).distribution:
        return wanted
    scale = wanted.quantization(seen.codes).scale.astype(np.float64)
    steps = sum(
        x[0, 0].size * np.sum(np.square((np.abs(x).max(axis=(2, 3)) * scale).max(axis=1) / 127))
        for x in weights
    )
    power = sum(np.einsum("oihw,oihw->i", x, x, dtype=np.float64) for x in weights)
    ratio = _UNCOMPENSATED * steps * seen.distribution.variance / np.where(power > 0, power, np.inf)
    growth = np.clip(ratio**0.25 / scale, 1, 4 if seen.codes == INT8 else 128)
    return Range(wanted.low * growth, wanted.high * growth)
