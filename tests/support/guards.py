"""Runs a segment with guard bytes around all the memory that it is given."""

from unittest.mock import patch

import numpy as np

from axfuse.runtime.emulator.buffers import CACHE_LINE, aligned, round_up
from axfuse.runtime.emulator.plan import allocation
from axfuse.runtime.emulator.run import executable

GUARD = 4096
MARK = 0x5B


class Guards:
    """Allocates between guards. New memory is full of marks, so stale results cannot pass."""

    def __init__(self):
        self.blocks = []

    def allocate(self, size):
        block = aligned(size + 2 * GUARD)
        block[:] = MARK
        self.blocks.append(block)
        return block[GUARD:-GUARD]

    def copy(self, array):
        duplicate = self.allocate(array.nbytes).view(array.dtype).reshape(array.shape)
        duplicate[...] = array
        return duplicate

    def assert_intact(self):
        for block in self.blocks:
            assert (block[:GUARD] == MARK).all(), "a kernel wrote before its buffer"
            assert (block[-GUARD:] == MARK).all(), "a kernel wrote past its buffer"


def eager(segment, isa):
    """The segment, loaded so that it uses every thread however little work it has."""
    with patch.object(executable, "WORK_PER_THREAD", 1):
        return executable.NativeSegment(segment, isa)


def run_guarded(run, buffers, guards):
    """Guards surround each input, each output, the arena and each thread's scratch."""
    inputs = list(map(guards.copy, buffers))
    with patch.object(executable, "aligned", guards.allocate):
        result = run(*inputs)
    guards.assert_intact()
    assert all(map(np.array_equal, inputs, buffers)), "a kernel wrote to an input"
    return result


def run_spaced(segment, buffers, isa):
    """Guards also separate the tensors in the arena, and the parts of the scratch."""
    layouts = []

    def spaced(uses):
        offsets, end = {}, 0
        for buffer in dict.fromkeys(x for used in uses for x in used):
            offsets[buffer], end = end, round_up(end + buffer.size + GUARD, CACHE_LINE)
        layouts.append(offsets)
        return offsets, end

    with patch.object(allocation, "share_memory", spaced):
        run = executable.NativeSegment(segment, isa)
    result = run_guarded(run, buffers, Guards())
    for memory, offsets in zip(run._idle_workspaces[0], layouts, strict=False):
        for buffer, offset in offsets.items():
            assert (memory[offset + buffer.size :][:GUARD] == MARK).all(), f"wrote past {buffer}"
    return result


def assert_same_bits(actual, expected):
    assert type(actual) is type(expected)
    pairs = zip(actual, expected, strict=True) if type(actual) is tuple else [(actual, expected)]
    for result, reference in pairs:
        np.testing.assert_array_equal(result, reference, strict=True)
