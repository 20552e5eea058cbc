"""Non-maximum suppression that tests each candidate only against the boxes kept so far."""

from collections.abc import Callable
from typing import Any

import numpy as np

from axfuse.ir.dialects.vision.boxes import Nms
from axfuse.ir.types import Array
from axfuse.runtime.jit import Function, Isa
from axfuse.runtime.jit.native import native


def nms_kernel(nms: Nms, isa: Isa) -> Callable[..., Any]:
    if (nms.effective_algo, nms.box_format) != ("greedy", "xyxy"):
        return nms
    kernel = native(suppress, isa, nms.class_agnostic)

    def survivors(rows: Array) -> Array:
        if getattr(rows, "dtype", None) != np.float32:
            return nms.suppress(rows)
        # The kept rows move to the front of this copy.
        rows = np.asarray(nms.ranked(rows), order="C")
        limit = min(nms.max_boxes, len(rows))
        return rows[: kernel(rows, *rows.shape, nms.iou_threshold, limit)]

    return lambda rows, *others: nms.beside(survivors(rows), others)


def suppress(f: Function, class_agnostic: bool) -> None:
    rows, count, width = f.pointer(np.float32), f.scalar(np.int64), f.scalar(np.int64)
    threshold, limit = f.scalar(np.float64), f.scalar(np.int64)
    kept = f.variable(f.constant(0, np.int64))
    with f.loop(count) as candidate, f.when(kept.value < limit):
        row = rows + candidate * width
        x0, y0, x1, y1 = (row[i].astype(np.float64) for i in range(4))
        other_index, alive = f.variable(f.index(0)), f.variable(f.constant(True, np.bool_))
        with f.repeat_while(lambda: alive.value & (other_index.value < kept.value)):
            other = rows + other_index.value * width
            with f.when(f.constant(True, np.bool_) if class_agnostic else other[5].equals(row[5])):
                a0, b0, a1, b1 = (other[i].astype(np.float64) for i in range(4))
                overlap_x = x1.minimum(a1) - x0.maximum(a0)
                overlap_y = y1.minimum(b1) - y0.maximum(b0)
                with f.when((overlap_x > 0) & (overlap_y > 0)):
                    intersection = overlap_x * overlap_y
                    union = (x1 - x0) * (y1 - y0) + (a1 - a0) * (b1 - b0) - intersection
                    alive.value = ~(intersection / union > threshold)
            other_index.value += 1
        with f.when(alive.value):
            with f.loop(width) as column:
                rows[kept.value * width + column] = row[column]
            kept.value += 1
    f.returns(kept.value)
