"""Runs a loaded segment with a pipeline's shortcuts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from axfuse.ir.dialects.fused.shortcuts import Shortcuts
from axfuse.ir.graph import Value
from axfuse.ir.types import Array
from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.codegen.copy import copy
from axfuse.runtime.emulator.kernel import Launch
from axfuse.runtime.emulator.run.executable import NativeSegment, checked
from axfuse.runtime.emulator.shortcuts.border import KeptBorder
from axfuse.runtime.emulator.shortcuts.on_demand import OnDemand

MIN_COST = 50_000_000
"""The least work in a segment, in multiplications, for which shortcuts repay their launches."""


class ShortcutRunner:
    """Plans each set of shortcuts at its second frame, since a single frame would not repay it."""

    def __init__(self, plain: NativeSegment) -> None:
        self._plain = plain
        self._pays = plain.schedule.cost >= MIN_COST and plain.segment.inputs[0].shape[0] == 1
        self._plans: dict[Shortcuts, _Plan | None] = {}

    def __call__(self, shortcuts: Shortcuts, *buffers: Any) -> Any:
        if (plan := self._plans.get(shortcuts)) is None:
            if shortcuts not in self._plans or not self._pays:
                self._plans.setdefault(shortcuts)
                return self._plain(*buffers)
            plan = self._plans[shortcuts] = _Plan(self._plain, shortcuts)
        return plan(shortcuts, checked(buffers, self._plain.segment.inputs))


class _Plan:
    """It shares the kernels and the packed weights of the plain segment."""

    def __init__(self, plain: NativeSegment, shortcuts: Shortcuts) -> None:
        segment, isa, schedule = plain.segment, plain.isa, plain.schedule
        self._on_demand = self._border = None
        if demand := shortcuts.demand:
            self._on_demand = OnDemand(schedule, demand.levels, isa)
            schedule = self._on_demand.schedule
        if border := shortcuts.border:
            record = partial(_record, plain)
            self._border = KeptBorder(schedule, border, segment.inputs[0], isa, record)
            schedule = self._border.schedule
        self._native = NativeSegment(segment, isa, schedule)

    def __call__(self, shortcuts: Shortcuts, inputs: Sequence[Array]) -> Any:
        more = []
        if self._on_demand and shortcuts.demand:
            more += self._on_demand.arguments(shortcuts.demand.bounds)
        if self._border:
            more.append(self._border.argument(inputs[0]))
        return self._native.run(inputs, more)


def _record(plain: NativeSegment, buffer: Array, values: Sequence[Value]) -> dict[Value, Array]:
    """What some values inside the program hold for this input. Each has one launch."""
    schedule = plain.schedule
    tensors = {value: np.empty(value.type.dims, value.type.dtype) for value in values}
    copies = {value: View.allocate(x.shape, x.dtype) for value, x in tensors.items()}
    launches: list[Launch] = []
    missing = set(values)
    for launch in schedule.launches:
        if missing:
            launches.append(launch)
        if launch.result in missing:
            missing.remove(launch.result)
            launches += copy(schedule.views[launch.result], copies[launch.result])
    if launches:
        boundary = [*schedule.boundary, *(view.buffer for view in copies.values())]
        recording = replace(schedule, launches=launches, boundary=boundary)
        NativeSegment(plain.segment, plain.isa, recording).run([buffer], list(tensors.values()))
    return tensors
