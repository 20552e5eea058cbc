"""Links a segment's steps into tables, which one native call runs from end to end."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axfuse.ir.device.boundary import DeviceSegment, TensorInfo
from axfuse.ir.interpreter import as_result
from axfuse.ir.types import TensorType
from axfuse.runtime.emulator.kernel import layer
from axfuse.runtime.emulator.lowering import Plan, lower
from axfuse.runtime.emulator.placement import share_memory
from axfuse.runtime.emulator.views import Buffer, Constant, Scratch, aligned
from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.isa import Isa, select_isa
from axfuse.runtime.jit.native import native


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
        steps: list[tuple[int, int, int]] = []
        records: list[int] = []
        for step in plan.steps:
            steps.append((native(layer, isa, step.kernel).address, step.bands, len(records)))
            for view in step.operands:
                base, offset = homes[view.buffer]
                records += (base, offset + view.offset, *view.strides)
        self._steps, self._records = np.array(steps, np.int64), np.array(records, np.int64)
        self._run = native(_run_steps, isa)
        self._idle_workspaces: list[Sequence[NDArray[np.int8]]] = []

    def __call__(self, *buffers: Any) -> Any:
        if len(buffers) != len(self._inputs):
            raise ValueError(f"the segment takes {len(self._inputs)} buffers, not {len(buffers)}")
        inputs = list(map(_checked, buffers, self._inputs))
        outputs = [np.empty(info.shape, np.int8) for info in self._outputs]
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = list(map(aligned, self._workspace_sizes))
        bases = np.array([0, *(x.ctypes.data for x in (*workspace, *inputs, *outputs))], np.int64)
        self._run(self._steps, len(self._steps), self._records, bases, len(inputs[0]))
        self._idle_workspaces.append(workspace)
        return as_result(outputs)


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


def _run_steps(f: Function) -> None:
    steps, count = f.pointer(np.int64), f.scalar(np.int64)
    records, bases, batch = f.pointer(np.int64), f.pointer(np.int64), f.scalar(np.int64)
    with f.loop(batch) as image, f.loop(count) as step:
        kernel, bands, first_record = (steps[step * 3 + field] for field in range(3))
        with f.loop(bands) as band:
            f.call(kernel, bases, records + first_record, image, band)


def _checked(buffer: Any, info: TensorInfo) -> NDArray[np.int8]:
    if not isinstance(buffer, np.ndarray):
        given = type(buffer).__name__
    elif (buffer.dtype, buffer.shape) != (info.dtype, info.shape):
        given = str(TensorType.of(buffer))
    else:
        return np.ascontiguousarray(buffer)
    raise ValueError(f"buffer {info.name!r} must be {info.padded_type}, not {given}")
