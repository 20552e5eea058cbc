"""Warns of inputs whose scale is far from that of the calibration data."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from axfuse.ir.types import Array

_CHECKED_FRAMES = 16
# Dark calibration photos differ by less than this; 0..255 given in place of 0..1 differs by more.
_MISMATCH_RATIO = 48


class RangeCheck:
    """Checks only the first few frames, and warns at most once."""

    def __init__(self, calibrated: Mapping[str, Sequence[float]]) -> None:
        self.calibrated = calibrated
        self.frames_left = _CHECKED_FRAMES if calibrated else 0

    def __call__(self, inputs: Mapping[str, Array]) -> None:
        if self.frames_left <= 0:
            return
        self.frames_left -= 1
        for name, x in inputs.items():
            if name in self.calibrated and (fault := _fault(x, *self.calibrated[name])):
                self.frames_left = 0
                low, high = self.calibrated[name]
                warnings.warn(
                    f"input {name!r} spans {x.min():.3g}..{x.max():.3g}, {fault} the calibrated "
                    f"range {low:.3g}..{high:.3g}, so the results will be poor; preprocess exactly "
                    "as in calibration (0..1 or 0..255?), or compile again with inputs like these",
                    stacklevel=2,
                )
                return


def _fault(x: Array, low: float, high: float) -> str:
    if x.dtype.kind != "f" or not x.size:
        return ""
    largest, expected = float(np.abs(x).max()), max(-low, high)
    if _MISMATCH_RATIO * expected < largest < np.inf:
        return "far outside"
    # A dark frame is small too, but in 0..255 it holds whole numbers.
    if expected > _MISMATCH_RATIO * max(largest, 1) and np.abs(x - np.rint(x)).max() > 1e-3:
        return "a sliver of"
    return ""
