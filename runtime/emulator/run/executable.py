"""A loaded segment: its native code, its constants, and workspaces for the calls in flight."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axfuse.ir.dialects.device.boundary import DeviceSegment, TensorInfo
from axfuse.ir.interpreter import as_result
from axfuse.ir.types import Array, Codes, TensorType
from axfuse.runtime.emulator.buffers import View, aligned, round_up
from axfuse.runtime.emulator.kernel import EVERY_ROW, generate
from axfuse.runtime.emulator.plan.allocation import ABSOLUTE, allocate
from axfuse.runtime.emulator.plan.schedule import Schedule, lower
from axfuse.runtime.emulator.run.dispatch_loop import Entry, counters, dispatch
from axfuse.runtime.emulator.run.thread_pool import POOL
from axfuse.runtime.jit import Isa
from axfuse.runtime.jit.native import address_of, native

WORK_PER_THREAD = 16_000_000
"""The least work, in multiplications, for which waking a helper thread pays."""

_BACKOFF_SECONDS = 50e-6


class NativeSegment:
    """A segment linked into tables for the dispatch loop. Any thread may call it."""

    def __init__(self, segment: DeviceSegment, isa: Isa, schedule: Schedule | None = None) -> None:
        self.segment, self.isa = segment, isa
        # The records hold only addresses, so the schedule also keeps the constants alive.
        self.schedule = schedule = schedule or lower(segment, isa)
        addresses, self._arena_size, self._scratch_size = allocate(schedule)

        def address(view: View) -> tuple[int, int]:
            base, offset = addresses[view.buffer]
            return base, offset + view.offset

        launches: list[Entry] = []
        records: list[int] = []
        for x in schedule.launches:
            code = native(generate, isa, x.kernel).address
            span = address(x.span) if x.span else (ABSOLUTE, address_of(EVERY_ROW))
            launches.append(
                Entry(code, x.bands, x.blocks, len(records), len(x.operands), x.rows or 1, *span)
            )
            for view in x.operands:
                records += (*address(view), *view.strides)
        self._launches, self._records = np.array(launches, np.int64), np.array(records, np.int64)
        most_operands = max(launch.operands for launch in launches)
        self._dispatch = native(dispatch, isa, round_up(most_operands, 64))
        self._phases = len(launches) * segment.inputs[0].shape[0]
        max_tasks = max(launch.bands * launch.blocks for launch in schedule.launches)
        self._max_threads = max(1, min(schedule.cost // WORK_PER_THREAD, max_tasks))
        self._idle_workspaces: list[list[NDArray[np.int8]]] = []

    def __call__(self, *buffers: Any) -> Any:
        return self.run(checked(buffers, self.segment.inputs), ())

    def run(self, inputs: Sequence[Codes], more: Sequence[Array]) -> Any:
        """Takes checked inputs, and an array for each further boundary buffer of the schedule."""
        outputs = list(map(_new_buffer, self.segment.outputs))
        with POOL.call() as threads:
            self._run([*inputs, *outputs, *more], min(threads, self._max_threads))
        return as_result(outputs)

    def _run(self, arrays: Sequence[Codes], workers: int) -> None:
        """Jobs keep their memory alive, since a helper may outlast an interrupted call."""
        workspace = self._workspace(workers)
        (arena, *scratches), progress = workspace, counters(self._phases, workers)
        own, *others = (
            partial(self._work, progress, (arena, scratches[worker], *arrays), worker, workers)
            for worker in range(workers)
        )
        jobs: list[Callable[[], None]] = [*reversed(others)]
        try:
            POOL.submit(jobs)
            own()
        finally:
            jobs.clear()
        # Not reached after an interruption, when helpers may still be writing.
        self._idle_workspaces.append(workspace)

    def _workspace(self, workers: int) -> list[NDArray[np.int8]]:
        """An arena that no other call is using, followed by scratch for each worker."""
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = [aligned(self._arena_size)]
        return workspace + [
            aligned(self._scratch_size) for _ in range(1 + workers - len(workspace))
        ]

    def _work(
        self,
        progress: NDArray[np.int64],
        memory: Sequence[Codes],
        worker: int,
        workers: int,
    ) -> None:
        bases = np.array([0, *map(address_of, memory)], np.int64)
        tables = self._launches, len(self._launches), self._records, self._phases, POOL.thread_limit
        phase = 0
        while (
            phase := self._dispatch(*tables, progress, bases, worker, workers, phase)
        ) < self._phases:
            time.sleep(_BACKOFF_SECONDS)


def _new_buffer(info: TensorInfo) -> Codes:
    return aligned(math.prod(info.shape) * info.dtype.itemsize).view(info.dtype).reshape(info.shape)


def checked(buffers: Sequence[Any], infos: Sequence[TensorInfo]) -> list[Codes]:
    """The buffers as contiguous arrays. Kernels trust their types, so any other is refused."""
    if len(buffers) != len(infos):
        raise ValueError(f"the segment takes {len(infos)} buffers, not {len(buffers)}")
    return list(map(_contiguous, buffers, infos))


def _contiguous(buffer: Any, info: TensorInfo) -> Codes:
    if not isinstance(buffer, np.ndarray):
        given = type(buffer).__name__
    elif (buffer.dtype, buffer.shape) != (info.dtype, info.shape):
        given = str(TensorType.of(buffer))
    else:
        return np.ascontiguousarray(buffer)
    raise ValueError(f"buffer {info.name!r} must be {info.padded_type}, not {given}")
