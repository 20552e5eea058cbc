"""Runs gather.cl: each byte of its result is a blend of four pixels, looked up in a table."""

import math
import threading
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from axfuse.ir.types import Array

BORDER, PADDING = -1, -2
"""Tap positions that select entries 256 and 257 of a table. A pixel with both gets padding."""

TABLE_SIZE = 258
_GROUP_SIZE = 64


class Program:
    """The kernel on one device. Every size is an argument, so it is compiled once."""

    def __init__(self, device: Any) -> None:
        import pyopencl

        self._cl: Any = pyopencl
        self._context = self._cl.Context([device])
        self._queue = self._cl.CommandQueue(self._context)
        source = files("axfuse.runtime.kernels.opencl").joinpath("gather.cl").read_text("utf-8")
        program = self._cl.Program(self._context, source).build([f"-DTABLE_SIZE={TABLE_SIZE}"])
        self._kernel = program.gather
        # Left to choose, some drivers compile again for each group size that they pick.
        limit = self._cl.kernel_work_group_info.WORK_GROUP_SIZE
        self._group = min(_GROUP_SIZE, self._kernel.get_work_group_info(limit, device))
        self._launch_lock = threading.Lock()  # A kernel holds its arguments until it is enqueued.

    def gather(self, rows: Array, columns: Array, tables: Array) -> Callable[[Array], Array]:
        """A function from uint8 pixels to an HWC array of the tables' entries.

        `rows` and `columns` hold a tap for each position and channel of the result. Those of
        `rows` count rows, and those of `columns` count bytes within a row.
        """
        shape = len(rows), len(columns), len(tables)
        size = math.prod(shape)
        grid = (size + -size % self._group,), (self._group,)
        fixed = [self._upload(x) for x in (rows.astype(np.int32), columns.astype(np.int32), tables)]

        def run(pixels: Array) -> Array:
            source, pitch = self._upload(pixels), np.int32(pixels[0].size)
            target = self._cl.Buffer(self._context, self._cl.mem_flags.WRITE_ONLY, size)
            with self._launch_lock:
                self._kernel(
                    self._queue, *grid, source, pitch, target, *fixed, *map(np.int32, shape)
                )
            result = np.empty(shape, tables.dtype)
            self._cl.enqueue_copy(self._queue, result, target)
            return result

        return run

    def _upload(self, array: Array) -> Any:
        flags = self._cl.mem_flags.READ_ONLY | self._cl.mem_flags.COPY_HOST_PTR
        return self._cl.Buffer(self._context, flags, hostbuf=np.ascontiguousarray(array))


@cache
def program_for(device: Any) -> Program:
    return Program(device)
