"""Links a segment's steps into tables, which a native loop runs from end to end."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axfuse.ir.dialects.device.boundary import DeviceSegment, TensorInfo
from axfuse.ir.dialects.device.layers import Channels, Concat, Conv
from axfuse.ir.graph import Node
from axfuse.ir.interpreter import as_result
from axfuse.ir.types import TensorType
from axfuse.runtime.emulator.buffers import Buffer, Constant, Scratch, aligned
from axfuse.runtime.emulator.kernel import layer
from axfuse.runtime.emulator.plan.placement import share_memory
from axfuse.runtime.emulator.plan.schedule import Plan, lower
from axfuse.runtime.emulator.run.dispatch_loop import counters, walk
from axfuse.runtime.emulator.run.thread_pool import POOL
from axfuse.runtime.jit.isa import Isa, select_isa
from axfuse.runtime.jit.native import address_of, native

WORK_PER_THREAD = 16_000_000
"""The multiplications that repay waking a helper."""

_WORK_PER_RESULT = 32
_REST_SECONDS = 50e-6


def load(segment: DeviceSegment) -> Callable[..., Any]:
    """A faster `segment`: it is called the same way and gives the same bits, from any thread."""
    isa = select_isa()
    return segment if isa is None else NativeSegment(segment, isa)


class NativeSegment:
    """Operands count from base addresses: zero, the arena, the scratch, then each array."""

    def __init__(self, segment: DeviceSegment, isa: Isa) -> None:
        plan = lower(segment, isa)
        self._inputs, self._outputs = segment.inputs, segment.outputs
        homes, self._workspace_sizes = _homes(plan)
        self._constants = [buffer for buffer in homes if isinstance(buffer, Constant)]
        steps: list[tuple[int, ...]] = []
        records: list[int] = []
        for step in plan.steps:
            address = native(layer, isa, step.kernel).address
            steps.append((address, step.bands, step.blocks, len(records)))
            for view in step.operands:
                base, offset = homes[view.buffer]
                records += (base, offset + view.offset, *view.strides)
        self._steps, self._records = np.array(steps, np.int64), np.array(records, np.int64)
        self._walk = native(walk, isa)
        self._phases = len(steps) * segment.inputs[0].shape[0]
        worth_waking = sum(map(_work, segment.program.nodes)) // WORK_PER_THREAD
        most_tasks = max(step.bands * step.blocks for step in plan.steps)
        self._most_threads = max(1, min(worth_waking, most_tasks))
        self._idle_workspaces: list[list[NDArray[np.int8]]] = []

    def __call__(self, *buffers: Any) -> Any:
        if len(buffers) != len(self._inputs):
            raise ValueError(f"the segment takes {len(self._inputs)} buffers, not {len(buffers)}")
        inputs = list(map(_checked, buffers, self._inputs))
        outputs = [aligned(math.prod(info.shape)).reshape(info.shape) for info in self._outputs]
        with POOL.call() as threads:
            self._run([*inputs, *outputs], min(threads, self._most_threads))
        return as_result(outputs)

    def _run(self, arrays: Sequence[NDArray[np.int8]], lanes: int) -> None:
        """Each job holds all that it touches, so it may outlive a call that was interrupted."""
        workspace = self._workspace(lanes)
        (arena, *scratches), progress = workspace, counters(self._phases, lanes)
        own, *others = (
            partial(self._take_part, progress, (arena, scratches[lane], *arrays), lane, lanes)
            for lane in range(lanes)
        )
        jobs: list[Callable[[], None]] = [*reversed(others)]
        try:
            POOL.offer(jobs)
            own()
        finally:
            jobs.clear()
        # Not reached after an interruption, when helpers may still be writing.
        self._idle_workspaces.append(workspace)

    def _workspace(self, lanes: int) -> list[NDArray[np.int8]]:
        """An arena that no other call is using, and then scratch for at least so many threads."""
        arena_size, scratch_size = self._workspace_sizes
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = [aligned(arena_size)]
        return workspace + [aligned(scratch_size) for _ in range(1 + lanes - len(workspace))]

    def _take_part(
        self, progress: NDArray[np.int64], memory: Sequence[NDArray[np.int8]], lane: int, lanes: int
    ) -> None:
        bases = np.array([0, *map(address_of, memory)], np.int64)
        tables = self._steps, len(self._steps), self._records, self._phases, POOL.share
        phase = 0
        while (phase := self._walk(*tables, progress, bases, lane, lanes, phase)) < self._phases:
            time.sleep(_REST_SECONDS)


def _homes(plan: Plan) -> tuple[dict[Buffer, tuple[int, int]], list[int]]:
    """Each buffer's base and offset, and the sizes of the arena and the scratch."""
    uses = [[view.buffer for view in step.operands] for step in plan.steps]
    homes = {buffer: (base, 0) for base, buffer in enumerate(plan.boundary, 3)}
    homes |= {x: (0, x.data.ctypes.data) for used in uses for x in used if isinstance(x, Constant)}
    sizes = []
    for base, kind in enumerate((Buffer, Scratch), 1):
        shared = [[x for x in used if type(x) is kind and x not in homes] for used in uses]
        offsets, size = share_memory(shared)
        homes |= {buffer: (base, offset) for buffer, offset in offsets.items()}
        sizes.append(size)
    return homes, sizes


def _work(node: Node) -> int:
    """A layer's cost, roughly, in multiplications."""
    if isinstance(layer := node.operator, Channels | Concat):
        return 0
    products = layer.weight[0].size if isinstance(layer, Conv) else 0
    return node.output.type.size * (products + _WORK_PER_RESULT)


def _checked(buffer: Any, info: TensorInfo) -> NDArray[np.int8]:
    if not isinstance(buffer, np.ndarray):
        given = type(buffer).__name__
    elif (buffer.dtype, buffer.shape) != (info.dtype, info.shape):
        given = str(TensorType.of(buffer))
    else:
        return np.ascontiguousarray(buffer)
    raise ValueError(f"buffer {info.name!r} must be {info.padded_type}, not {given}")
