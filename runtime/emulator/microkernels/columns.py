"""Interleaves rows of codes, so that each lane holds a column of one channel's window."""

from collections.abc import Sequence

import numpy as np

from axfuse.runtime.jit import Value

_SEGMENT = 4
"""The lanes of a 128-bit segment. A shuffle that stays within segments is one instruction."""


def interleaved(rows: Sequence[Value]) -> list[Value]:
    """Two or four registers of channels, as as many int32 vectors. Channels keep their order."""
    group = len(rows)
    units = [row.view(f"i{_SEGMENT * row.dtype.itemsize}") for row in rows]
    segments = units[0].lanes // group
    # Each result takes a part of every segment, so its channels are first dealt out among them.
    order = [part * segments + segment for segment in range(segments) for part in range(group)]
    dealt = [x.shuffle(order).view(rows[0].dtype) for x in units]
    if group == 2:
        return [x.view(np.int32) for x in _zipped(*dealt)]
    pairs = zip(_zipped(*dealt[:2]), _zipped(*dealt[2:]), strict=True)
    return [x.view(np.int32) for a, b in pairs for x in _zipped(a.view("i2"), b.view("i2"))]


def _zipped(a: Value, b: Value) -> list[Value]:
    """The lower halves of the segments of both, element by element, and then the upper halves."""
    size = 4 * _SEGMENT // a.dtype.itemsize
    lower = [i for i in range(a.lanes) if i % size < size // 2]
    return [
        a.shuffle((half + i + side for i in lower for side in (0, a.lanes)), b)
        for half in (0, size // 2)
    ]
