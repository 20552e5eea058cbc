"""Arranges a head's outputs as one table, with a row for each anchor. It only moves elements."""

from collections.abc import Collection, Sequence

import numpy as np

from axfuse.ir.types import Array


def arrange(
    outputs: Sequence[Array], widths: Sequence[int], per_cell: Collection[int] = (1,)
) -> Array | None:
    """The table of outputs that come in kinds of these widths, or None if they don't.

    Each kind has one tensor, or one for each level. Tensors are told apart by their shapes, and
    else by their order. A width of 0 stands for a tensor that is left out.
    """
    levels, spare = divmod(len(outputs), len(widths))
    for columns_first in () if spare or not levels else (False, True):
        left, kinds = dict(enumerate(outputs)), []
        for width in filter(None, widths):
            found: dict[int, Array] = {}
            for index, output in list(left.items()):
                rows = _rows(output, width, per_cell, columns_first)
                if rows is not None and len(found) < levels and len(rows) not in found:
                    found[len(rows)] = rows
                    del left[index]
            kinds.append(found)
        if all(len(kind) == levels and kind.keys() == kinds[0].keys() for kind in kinds):
            finest_first = sorted(kinds[0], reverse=True)
            return _joined([_joined([kind[n] for n in finest_first], 0) for kind in kinds], 1)
    return None


def _rows(x: Array, width: int, per_cell: Collection[int], columns_first: bool) -> Array | None:
    """One image's tensor as rows of this width, with a cell's anchors side by side."""
    if x.ndim > 2 and len(x) != 1:
        return None
    if x.ndim == 5:  # Batch, anchor, y, x, column.
        return np.moveaxis(x[0], 0, 2).reshape(-1, width) if x.shape[-1] == width else None
    if width == 1 and x.ndim in (1, 2) and x.size == x.shape[-1]:
        return x.reshape(-1, 1)
    if x.ndim not in (2, 3, 4):
        return None
    if columns_first:
        x = np.moveaxis(x, min(x.ndim - 2, 1), -1)
    fits = x.shape[-1] in ([width * count for count in per_cell] if x.ndim == 4 else [width])
    return x.reshape(-1, width) if fits else None


def _joined(parts: Sequence[Array], axis: int) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)
