import ctypes
import platform
import subprocess
import sys

import pytest

from axfuse.runtime.jit import elf, host, llvm
from axfuse.runtime.jit.isa import GENERIC, ISAS

on_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="LLVM loads the code here"
)

FIRST_RESULT = """
import sys
import numpy as np
from axfuse.runtime import op

model = op.seq(op.letterbox(160, 160), op.to_tensor(), op.load(sys.argv[1])).optimized("cpu")
frame = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
print(model(frame).sum(), "llvmlite.binding" in sys.modules)
"""


@on_x86_linux
def test_code_finds_its_constants():
    text = """define double @f(double %x) nounwind {
        %y = fmul double %x, 2.5
        %z = fadd double %y, 0.125
        ret double %z
    }"""
    address = elf.load(llvm.object_code(text, GENERIC), {})
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(address)(3) == 7.625


def test_code_that_calls_a_library_is_left_to_llvm():
    text = """declare i64 @library(i64)
    define i64 @f(i64 %x) nounwind {
        %y = call i64 @library(i64 %x)
        ret i64 %y
    }"""
    assert elf.load(llvm.object_code(text, GENERIC), {}) is None


def test_instruction_sets_run_where_llvm_finds_their_features():
    features = llvm.binding.get_host_cpu_features()
    for isa in ISAS.values():
        assert isa.runs_here == all(features.get(name) for name in isa.features)


@on_x86_linux
def test_a_second_process_starts_without_llvm(demo_axm, tmp_path, monkeypatch):
    monkeypatch.setenv("AXFUSE_CACHE_DIR", str(tmp_path))

    def run(model):
        return subprocess.check_output([sys.executable, "-c", FIRST_RESULT, model]).split()

    result, loaded_llvm = run(demo_axm)
    assert loaded_llvm == b"True"
    assert run(demo_axm) == [result, b"False"]


@on_x86_linux
def test_cached_cpu_features_serve_only_the_same_kind_of_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("AXFUSE_CACHE_DIR", str(tmp_path))
    ask, own = host.cpu_features.__wrapped__, host.cpu_features()
    assert ask() == own
    monkeypatch.setattr(llvm.binding, "get_host_cpu_features", lambda: {"new": True, "old": False})
    assert ask() == own
    (tmp_path / "cpuinfo").write_text("processor\t: 0\nflags\t\t: new\n")
    monkeypatch.setattr(host, "Path", lambda _: tmp_path / "cpuinfo")
    assert ask() == {"new"}


def test_windows_code_reaches_its_stack_probe_at_any_address():
    text = """define void @f(ptr %p) nounwind {
        %frame = alloca [9000 x i8]
        store ptr %frame, ptr %p
        ret void
    }"""
    machine = llvm._new_machine("x86_64-pc-windows-msvc", "+avx2")
    code = machine.emit_assembly(llvm.binding.parse_assembly(text))
    assert "movabsq\t$__chkstk" in code
