"""Gives each buffer an address. Buffers whose live ranges don't overlap share memory."""

from collections.abc import Sequence
from typing import NamedTuple

from axfuse.runtime.emulator.buffers import CACHE_LINE, Buffer, Constant, Scratch, round_up
from axfuse.runtime.emulator.plan.schedule import Schedule

ABSOLUTE, ARENA, SCRATCH, FIRST_BOUNDARY = range(4)
"""Indices into a thread's base addresses: zero, the arena, its scratch, then inputs and outputs."""


class Allocation(NamedTuple):
    addresses: dict[Buffer, tuple[int, int]]
    """The index of each buffer's base address, and its offset from that."""
    arena_size: int
    scratch_size: int


def allocate(schedule: Schedule) -> Allocation:
    uses = [[view.buffer for view in launch.operands] for launch in schedule.launches]
    addresses = {x: (base, 0) for base, x in enumerate(schedule.boundary, FIRST_BOUNDARY)}
    constants = (x for used in uses for x in used if isinstance(x, Constant))
    addresses |= {x: (ABSOLUTE, x.data.ctypes.data) for x in constants}
    sizes = []
    for base, kind in ((ARENA, Buffer), (SCRATCH, Scratch)):
        shared = [[x for x in used if type(x) is kind and x not in addresses] for used in uses]
        offsets, size = share_memory(shared)
        addresses |= {buffer: (base, offset) for buffer, offset in offsets.items()}
        sizes.append(size)
    return Allocation(addresses, *sizes)


def share_memory(uses: Sequence[Sequence[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """First-fit offsets and the total size, given the buffers that each launch uses."""
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    live: list[Buffer] = []
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in offsets:
                start = 0
                for other in sorted(live, key=offsets.__getitem__):
                    if start + buffer.size <= offsets[other]:
                        break
                    start = round_up(offsets[other] + other.size, CACHE_LINE)
                offsets[buffer] = start
                live.append(buffer)
        live = [buffer for buffer in live if last_use[buffer] > step]
    return offsets, max((start + buffer.size for buffer, start in offsets.items()), default=0)
