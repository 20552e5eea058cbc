from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from axfuse.runtime.jit.isa import GENERIC, ISAS, select_isa
from axfuse.runtime.jit.native import assembly, native

RUNNABLE = [isa for isa in ISAS.values() if isa.runs_here]


def count_above(f, threshold):
    codes, size = f.pointer(np.int8), f.scalar(np.int64)
    count = f.variable(f.constant(0, np.int64))
    with f.loop(size) as i, f.when(codes[i] > threshold):
        count.value += 1
    f.returns(count.value)


def scale_and_shift(f):
    x, out = f.pointer(np.uint8), f.pointer(np.float32)
    size, scale = f.scalar(np.int64), f.scalar(np.float32)
    with f.loop(0, size, f.isa.lanes) as i:
        out[i] = 0.1 - (x + i).load(f.isa.lanes).astype(np.float32) * scale


def lanes_above(f):
    f.returns((f.pointer(np.int8).load(32) > f.scalar(np.int8)).bits())


@pytest.mark.parametrize("size", [0, 1, 1000])
def test_loops_branches_and_variables(size):
    codes = np.random.default_rng(0).integers(-128, 128, size, np.int8)
    assert native(count_above, GENERIC, -5)(codes, size) == (codes > -5).sum()


@pytest.mark.parametrize("isa", RUNNABLE, ids=lambda isa: isa.name)
def test_float_steps_round_one_by_one(isa):
    x, out = np.arange(256, dtype=np.uint8), np.empty(256, np.float32)
    native(scale_and_shift, isa)(x, out, 256, 1 / 255)
    assert np.array_equal(out, np.float32(0.1) - x * np.float32(1 / 255))


@pytest.mark.parametrize("isa", ISAS.values(), ids=ISAS)
def test_no_instruction_set_fuses_multiply_and_add(isa):
    text = assembly(scale_and_shift, isa)
    assert "mul" in text
    assert not any(fused in text for fused in ("fmadd", "fnmadd", "fmsub", "fmla", "fmls"))


@pytest.mark.parametrize("isa", RUNNABLE, ids=lambda isa: isa.name)
def test_conditions_become_bits(isa):
    codes = np.random.default_rng(1).integers(-128, 128, 32, np.int8)
    assert native(lanes_above, isa)(codes, -3) == sum(1 << i for i in range(32) if codes[i] > -3)


@pytest.mark.parametrize("codes", [np.zeros(4, np.uint8), np.zeros(8, np.int8)[::2], [0] * 4])
def test_arrays_must_match_the_signature(codes):
    with pytest.raises(TypeError, match="contiguous int8"):
        native(count_above, GENERIC, 0)(codes, 4)


def test_types_never_convert_silently():
    def mixed(f):
        f.returns(f.scalar(np.int8) + f.scalar(np.uint8))

    with pytest.raises(TypeError, match="int8 meets uint8"):
        native(mixed, GENERIC)


def test_the_instruction_set_can_be_forced(monkeypatch):
    monkeypatch.delenv("AXFUSE_ISA", raising=False)
    assert select_isa() == RUNNABLE[0]
    monkeypatch.setenv("AXFUSE_ISA", "generic")
    assert select_isa() == GENERIC
    monkeypatch.setenv("AXFUSE_ISA", "reference")
    assert select_isa() is None


@pytest.mark.parametrize("name", ["sse9", *(n for n, isa in ISAS.items() if not isa.runs_here)])
def test_an_unusable_instruction_set_is_refused(monkeypatch, name):
    monkeypatch.setenv("AXFUSE_ISA", name)
    with pytest.raises(ValueError, match=f"AXFUSE_ISA is '{name}'.*choose from .*generic"):
        select_isa()


def test_what_the_cache_cannot_see_is_refused():
    threshold = 3
    with pytest.raises(TypeError, match="captures"):
        native(lambda f: count_above(f, threshold), GENERIC)
    with pytest.raises(TypeError, match="unhashable"):
        native(count_above, GENERIC, np.array(3))


def test_threads_compile_each_kernel_once():
    with ThreadPoolExecutor(4) as pool:
        kernels = list(pool.map(lambda i: native(count_above, GENERIC, i // 4), range(16)))
    assert len(set(kernels)) == 4
    assert [kernel(np.arange(5, dtype=np.int8), 5) for kernel in kernels[::4]] == [4, 3, 2, 1]
