"""The Arm kernels' real instructions, run under qemu-user.

The program holds the kernels, a copy of the memory that they use, and a few lines that call them.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from axfuse.ir.dialects.device.formula import Formula, Step
from axfuse.ir.dialects.device.layers import Map
from axfuse.runtime.emulator.buffers import Constant
from axfuse.runtime.emulator.run import executable
from axfuse.runtime.jit import llvm
from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.isa import NEONDOT, NEONI8MM
from axfuse.runtime.jit.native import address_of
from support import programs, tokens
from support.guards import Guards, assert_same_bits, run_guarded

TOOLS = ASSEMBLER, LINKER, QEMU = "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld", "qemu-aarch64"

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, TOOLS)), reason="needs qemu-user and binutils-aarch64-linux-gnu"
)

# The first is an early core with the dot product, so that no newer instruction slips in.
CPUS = {NEONDOT: "cortex-a76", NEONI8MM: "max"}

DRIVER = """
.global _start
_start:
    ldr x9, =arguments
    ldp x0, x1, [x9, 64]
    stp x0, x1, [sp, -16]!
    ldp x0, x1, [x9]
    ldp x2, x3, [x9, 16]
    ldp x4, x5, [x9, 32]
    ldp x6, x7, [x9, 48]
    bl {dispatch}
    mov x0, 1  // Write the memory to stdout.
    ldr x1, =block0
    ldr x2, =end
    sub x2, x2, x1
    mov x8, 64
    svc 0
    mov x0, 0  // Exit.
    mov x8, 93
    svc 0
.data
"""


class Arm:
    """Stands in for `native`. A kernel's address is its number here, and a label over there."""

    def __init__(self, folder, isa):
        self.folder, self.isa, self.numbers, self.guards = folder, isa, {}, Guards()

    def run(self, segment, buffers):
        with patch.object(executable, "native", self.compile):
            run = executable.NativeSegment(segment, self.isa)
        buffers_used = (x.buffer for launch in run.schedule.launches for x in launch.operands)
        self.constants = [x.data for x in buffers_used if isinstance(x, Constant)]
        self.constants.append(executable.EVERY_ROW.view(np.int8))
        run._dispatch, self.entry = self.dispatch, run._dispatch.address
        return run_guarded(run, buffers, self.guards)

    def compile(self, generate, isa, *settings):
        number = self.numbers.setdefault((generate, settings), len(self.numbers))
        self.write_object(f"kernel{number}", isa, generate, *settings)
        return SimpleNamespace(address=number)

    def write_object(self, name, isa, generate, *settings):
        if not (path := self.folder / f"{name}.o").exists():
            function = Function(isa)
            generate(function, *settings)
            path.write_bytes(llvm.object_code(function.text(name), isa))
            for callee, emit in function.callees.items():
                self.write_object(callee, isa, emit)

    def dispatch(self, launches, count, records, phases, thread_limit, progress, bases, *_):
        blocks = [*self.guards.blocks, *self.constants]

        def moved(address):
            starts = enumerate(map(address_of, blocks))
            return next(
                f"block{i}+{address - x}" for i, x in starts if 0 <= address - x <= blocks[i].size
            )

        tables = {
            "arguments": [
                "launches",
                count,
                "records",
                phases,
                "thread_limit",
                "progress",
                "bases",
                0,
                1,
                0,
            ],
            "launches": [
                x
                for kernel, *rest, span in launches
                for x in (f"kernel{kernel}", *rest, moved(span))
            ],
            "records": [
                x
                for base, offset, *strides in records.reshape(-1, 5)
                for x in (base, offset if base else moved(offset), *strides)
            ],
            "thread_limit": thread_limit,
            "progress": progress.ravel(),
            "bases": [0, *map(moved, bases[1:])],
        }
        lines = [f".balign 8\n{name}: .quad {','.join(map(str, x))}" for name, x in tables.items()]
        for i, block in enumerate(blocks):
            block.tofile(self.folder / f"{i}.bin")
            lines.append(f'.balign 64\nblock{i}: .incbin "{i}.bin"')
        memory = self.execute(
            "\n".join([DRIVER.format(dispatch=f"kernel{self.entry}"), *lines, "end:\n"])
        )
        for block in self.guards.blocks:
            block[:], memory = memory[: block.size], memory[block.size + -block.size % 64 :]
        return phases

    def execute(self, source):
        (self.folder / "driver.s").write_text(source)
        subprocess.check_call([ASSEMBLER, "driver.s", "-o", "driver.o"], cwd=self.folder)
        subprocess.check_call([LINKER, *self.folder.glob("*.o"), "-o", "program"], cwd=self.folder)
        with (self.folder / "memory").open("wb") as memory:
            command = [QEMU, "-cpu", CPUS[self.isa], "program"]
            subprocess.check_call(command, cwd=self.folder, stdout=memory, timeout=120)
        return np.fromfile(self.folder / "memory", np.int8)


def assert_exact_on_arm(segment, buffers, isa=NEONDOT):
    with tempfile.TemporaryDirectory() as folder:
        assert_same_bits(Arm(Path(folder), isa).run(segment, buffers), segment(*buffers))


# Planning is the same on any CPU, so only kinds with a kernel of their own are run alone.
@pytest.mark.parametrize(
    "kind",
    [x for x in programs.RandomProgram.KINDS if x not in ("concat", "split_and_join", "channels")],
)
@settings(max_examples=2)
@given(data=st.data())
def test_each_kind_of_layer(kind, data):
    assert_exact_on_arm(*data.draw(programs.segments([kind], max_layers=1)))


@settings(max_examples=8)
@given(case=programs.segments(["dense", "dense_3x3"], max_layers=2))
def test_convolutions_by_the_product_of_matrices(case):
    assert_exact_on_arm(*case, NEONI8MM)


@pytest.mark.parametrize("kind", tokens.TokenProgram.KINDS)
@settings(max_examples=1)
@given(data=st.data())
def test_each_layer_for_tokens(kind, data):
    assert_exact_on_arm(*data.draw(tokens.segments([kind], max_layers=1)))


@settings(max_examples=4)
@given(case=programs.segments())
def test_whole_programs(case):
    assert_exact_on_arm(*case)


def test_ties_and_odd_floats_round_as_in_the_reference():
    scales = programs.floats(0.5, 1.5, *programs.ODD_FLOATS)
    layer = Map(Formula((Step("mul", (0, scales)),)))
    codes = np.arange(-128, 128, dtype=np.int8).reshape(1, 1, 256, 1).repeat(scales.size, axis=3)
    assert_exact_on_arm(programs.single_layer(layer, codes.shape), [codes])
