"""Damaged and forged `.axm` files: `./dev fuzz [COUNT [FIRST]]`, for POSIX systems.

Each must be refused with a FormatError, or give in native code what NumPy gives. Kernels get their
memory beside pages that cannot be touched, so even a stray read ends the run, and the last file
is then still in build/fuzz/. A case's number is its seed: `./dev fuzz 1 NUMBER` repeats it.
"""

import ctypes
import faulthandler
import mmap
import os
import sys
import traceback
import warnings
from collections import Counter
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from rich.progress import track

from axfuse.ir.dialects.device.boundary import DeviceSegment
from axfuse.ir.interpreter import evaluate
from axfuse.ir.types import Array
from axfuse.runtime import FormatError, op
from axfuse.runtime.emulator import buffers, load
from axfuse.runtime.emulator.run import executable
from axfuse.runtime.jit.isa import ISAS
from support.forged_programs import KINDS, mutant, original
from support.guards import assert_same_bits
from support.programs import buffers_for

FOLDER = Path(__file__).parents[1] / "build" / "fuzz"
CASES_PER_PROGRAM = 40
QUICK_TO_RUN, SECONDS_PER_CASE = 2**20, 120
USABLE = [isa.name for isa in ISAS.values() if isa.runs_here]


def fenced(size: int, *, at_end: bool, alignment: int = buffers.CACHE_LINE) -> Array:
    """Bytes that end, or else begin, at a page that cannot be read or written."""
    page, room = mmap.PAGESIZE, buffers.round_up(size, mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.int8)
    memory[:] = 0x5B  # So that no result is right by being left at zero.
    for start in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        if ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0):
            raise OSError("cannot protect a page")
    return memory[page + (room - buffers.round_up(size, alignment)) * at_end :][:size]


def run_fenced(segment: DeviceSegment, rng: np.random.Generator) -> None:
    """Fences surround the inputs, the outputs, the constants, the arena and the scratch."""
    allocate, inputs = partial(fenced, at_end=rng.random() < 0.7), []
    for x in buffers_for(segment, rng):
        inputs.append(allocate(x.nbytes, alignment=1).view(x.dtype).reshape(x.shape))
        inputs[-1][...] = x
    with patch.object(executable, "aligned", allocate), patch.object(buffers, "aligned", allocate):
        assert_same_bits(load(segment)(*inputs), segment(*inputs))


def outcome(file: Path, rng: np.random.Generator) -> str:
    try:
        loaded = op.load(file)
    except FormatError:
        return "refused"
    graph = loaded.model.graph
    segments = [x.operator for x in graph.nodes if isinstance(x.operator, DeviceSegment)]
    graphs = graph, *(x.program for x in segments)
    if any(x.type.size > QUICK_TO_RUN for y in graphs for x in (*y.inputs, *y.producers)):
        for segment in segments:
            load(segment)
        return "too large to run"
    for segment in segments:
        run_fenced(segment, rng)
    inputs = [rng.normal(0, 100, x.type.dims).astype(np.float32) for x in graph.inputs]
    results, expected = loaded(*inputs), evaluate(graph, *inputs)
    np.testing.assert_equal(list(results) if len(expected) > 1 else [results], expected)
    return "exact"


@lru_cache(1)
def program(number: int) -> Any:
    rng = np.random.default_rng([number, 0])
    os.environ["AXFUSE_ISA"] = rng.choice(USABLE)
    while True:
        try:
            return original(rng, KINDS[number % len(KINDS)])
        except FormatError:  # It drew a constant that no file may hold.
            continue


def main(count: int = 10_000, first: int = 0) -> int:
    FOLDER.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    faulthandler.enable()
    tally = Counter[tuple[str, str]]()
    for case in track(range(first, first + count), "Fuzzing"):
        faulthandler.dump_traceback_later(SECONDS_PER_CASE, exit=True)
        rng = np.random.default_rng([case, 1])
        change, content = mutant(rng, program(case // CASES_PER_PROGRAM))
        (file := FOLDER / f"{case}.axm").write_bytes(content)
        try:
            tally[change, outcome(file, rng)] += 1
            file.unlink()
        except Exception:
            tally[change, "FAILED"] += 1
            print(f"{file} fails:\n{traceback.format_exc(-2)[:1000]}", flush=True)
    for (change, result), cases in sorted(tally.items()):
        print(f"{change:8} {result:17} {cases:6}")
    return any(result == "FAILED" for _, result in tally)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
