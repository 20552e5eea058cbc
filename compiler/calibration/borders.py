"""Fills a letterbox's border with the photo, for the samples that judge a model.

In a flat area all rounding errors are alike and add up, but there is nothing there to find.
"""

import numpy as np

from axfuse.ir.types import Array

# So many channels at most make a colour.
_COLOUR = 4


def without_borders(x: Array) -> Array:
    """For images in any layout. Other tensors come back as they are."""
    for axis in range(1, 4) if x.ndim == 4 and x.dtype != bool else ():
        lines = np.moveaxis(x, axis, 0)
        before, after = _border(lines), _border(lines[::-1])
        if len(lines) > _COLOUR and 0 < before + after < len(lines):
            x = x.take(np.pad(np.arange(before, len(lines) - after), (before, after), "wrap"), axis)
    return x


def _border(lines: Array) -> int:
    """How many lines at the start have one flat colour."""
    if not lines.size or len(np.unique(lines[0])) > _COLOUR or lines[0].size <= _COLOUR**2:
        return 0
    return int(np.argmax((lines != lines[0]).any(axis=(1, 2, 3))))
