import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from axfuse.ir.dialects.device import boundary
from axfuse.ir.dialects.device.layers import Channels, Concat, Conv, MaxPool
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Builder
from axfuse.ir.types import tensor
from axfuse.runtime import emulator
from axfuse.runtime.emulator.buffers import Buffer
from axfuse.runtime.emulator.kernel import generate, lower_layer
from axfuse.runtime.emulator.kernels.conv.direct import Direct
from axfuse.runtime.emulator.plan.allocation import share_memory
from axfuse.runtime.emulator.plan.schedule import lower
from axfuse.runtime.jit.isa import AVX2, AVX512, AVX512VNNI, AVXVNNI, GENERIC, NEONDOT, NEONI8MM
from axfuse.runtime.jit.native import assembly
from support import programs
from support.guards import assert_same_bits

SHAPE = (1, 40, 40, 16)


@pytest.fixture(scope="module")
def segment():
    """A block that splits a tensor, convolves one half, and joins all three."""
    rng, builder = np.random.default_rng(0), Builder()

    def convolve(x, channels):
        return builder.add(programs.conv(rng, x.type.dims[3], channels, Window((1, 1))), x)

    both = convolve(builder.input(tensor(np.int8, *SHAPE)), 32)
    first, second = (builder.add(Channels(start, start + 16), both) for start in (0, 16))
    joined = builder.add(Concat(), first, second, convolve(second, 16))
    return programs.segment_of(builder, [convolve(joined, 64)])


@pytest.fixture
def run(segment, monkeypatch):
    monkeypatch.delenv("AXFUSE_ISA", raising=False)
    return emulator.load(segment)


def test_the_reference_can_be_forced(segment, run, monkeypatch):
    monkeypatch.setenv("AXFUSE_ISA", "reference")
    assert emulator.load(segment) is segment
    assert run is not segment


def test_threads_and_later_calls_leave_results_alone(segment, run):
    frames = np.random.default_rng(1).integers(-128, 128, (64, *SHAPE), np.int8)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, frames))
    assert np.array_equal(results, [segment(frame) for frame in frames])


def test_strided_and_read_only_buffers_are_read_correctly(segment, run):
    frame = np.random.default_rng(2).integers(-128, 128, SHAPE, np.int8)
    frame.flags.writeable = False
    for buffer in (frame, frame[:, ::-1], np.asfortranarray(frame)):
        assert np.array_equal(run(buffer), segment(buffer))


@pytest.mark.parametrize(
    ("buffers", "message"),
    [
        ([], "takes 1 buffers, not 0"),
        ([np.zeros(SHAPE, np.uint8)], r"must be int8\[1,40,40,16\].*not uint8"),
        ([np.zeros((1, 40, 39, 16), np.int8)], r"not int8\[1,40,39,16\]"),
        ([[0]], "not list"),
    ],
)
def test_wrong_buffers_are_refused(run, buffers, message):
    with pytest.raises(ValueError, match=message):
        run(*buffers)


def test_splitting_and_joining_copy_nothing(segment):
    assert [type(step.kernel) for step in lower(segment, GENERIC).launches] == [Direct] * 3


def test_a_chain_of_tensors_needs_room_for_two():
    chain = [Buffer(640) for _ in range(10)]
    assert share_memory([chain[i : i + 2] for i in range(9)])[1] == 2 * 640


def test_layers_of_one_shape_share_a_kernel():
    def kernel(seed):
        rng = np.random.default_rng(0)
        conv = programs.conv(rng, 16, 16, Window((3, 3)))
        conv.weight = programs.codes(np.random.default_rng(seed), conv.weight.shape, symmetric=True)
        segment = programs.single_layer(conv, SHAPE, rng=np.random.default_rng(seed))
        return lower(segment, GENERIC).launches[0].kernel

    assert kernel(1) == kernel(2)


@pytest.mark.parametrize("kind", ["direct", "depthwise", "winograd"])
@pytest.mark.parametrize(
    ("isa", "usual", "transformed"),
    [
        (AVX512VNNI, r"vpdpbusd.*zmm", r"vpdpwssd.*zmm"),
        (AVX512, r"vpmaddwd.*zmm", r"vpmaddwd.*zmm"),
        (AVXVNNI, r"{vex}\s+vpdpbusd.*ymm", r"{vex}\s+vpdpwssd.*ymm"),
        (AVX2, r"vpmaddwd.*ymm", r"vpmaddwd.*ymm"),
        (NEONDOT, r"sdot", r"sdot"),
    ],
    ids=["avx512vnni", "avx512", "avxvnni", "avx2", "neondot"],
)
def test_each_instruction_set_compiles_to_its_dot_product(isa, usual, transformed, kind):
    window = Window((3, 3) if kind == "winograd" else (2, 2))
    instruction = transformed if kind == "winograd" else usual
    conv = programs.conv(np.random.default_rng(0), 67, 67, window, depthwise=kind == "depthwise")
    (step,) = lower(programs.single_layer(conv, (1, 22, 22, 67)), isa).launches
    assert re.search(instruction, assembly(generate, isa, step.kernel))


def test_arm_multiplies_matrices_where_it_can():
    conv = programs.conv(np.random.default_rng(0), 67, 67, Window((1, 1)))
    (step,) = lower(programs.single_layer(conv, (1, 22, 22, 67)), NEONI8MM).launches
    assert "smmla" in assembly(generate, NEONI8MM, step.kernel)


class Mirror(MaxPool):
    """It has no kernel, and must not get that of its base class."""

    def __call__(self, x):
        return x[:, :, ::-1]


def test_a_layer_without_a_kernel_runs_as_numpy_between_native_ones(monkeypatch):
    monkeypatch.delenv("AXFUSE_ISA", raising=False)
    monkeypatch.setattr(boundary, "LAYERS", (*boundary.LAYERS, Mirror))
    rng, builder = np.random.default_rng(0), Builder()
    conv = programs.conv(rng, 16, 16, Window((1, 1)))
    x = builder.add(conv, builder.input(tensor(np.int8, *SHAPE)))
    joined = builder.add(Concat(), x, builder.add(Mirror(Window((1, 1))), x), x)
    segment = programs.segment_of(builder, [joined, x], rng)
    buffers = programs.buffers_for(segment, rng)
    expected = segment(*buffers)
    monkeypatch.setattr(Conv, "__call__", None)
    run = emulator.load(segment)
    assert_same_bits(run(*buffers), expected)
    with pytest.raises(ValueError, match="must be int8"):
        run(buffers[0].view(np.uint8))


def test_every_built_in_layer_has_a_kernel():
    assert set(boundary.LAYERS) <= set(lower_layer.registry)
