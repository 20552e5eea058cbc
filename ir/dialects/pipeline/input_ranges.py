"""Notices inputs on another scale than the one that a model was calibrated on."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from axfuse.ir.types import Array

_FRAMES = 16
# Dim calibration data stays below this factor. 0..255 against 0..1 or a normalized image is above.
_MISMATCH = 48


class RangeWatch:
    """Looks at a model's first inputs only, and warns at most once."""

    def __init__(self, calibrated: Mapping[str, Sequence[float]]) -> None:
        self.calibrated = calibrated
        self.frames_left = _FRAMES if calibrated else 0

    def look(self, inputs: Mapping[str, Array]) -> None:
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
    reach, expected = float(np.abs(x).max()), max(-low, high)
    if _MISMATCH * expected < reach < np.inf:
        return "far outside"
    # A dark frame is small too, but in 0..255 it holds whole numbers.
    if expected > _MISMATCH * max(reach, 1) and np.abs(x - np.rint(x)).max() > 1e-3:
        return "a sliver of"
    return ""
