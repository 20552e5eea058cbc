"""Every instruction set gives the bits of the NumPy reference."""

import os
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from axfuse.ir.dialects.device.formula import Formula, Step, exp2
from axfuse.ir.dialects.device.layers import Channels, Concat, Conv, Map, Sample
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Builder
from axfuse.ir.types import tensor
from axfuse.runtime.emulator.kernels.conv.transforms import TRANSFORMS
from axfuse.runtime.emulator.kernels.conv.winograd import Winograd
from axfuse.runtime.emulator.microkernels.dot import dot_of
from axfuse.runtime.emulator.plan.schedule import lower
from axfuse.runtime.emulator.run.executable import NativeSegment
from axfuse.runtime.jit.isa import GENERIC
from support import programs
from support.guards import Guards, assert_same_bits, eager, run_guarded
from support.isas import ALL_ISAS, BEST, assert_exact, every_isa, every_width, over
from support.programs import floats

# Winograd's transforms need 16-bit operands.
every_16_bit_isa = over(isa for isa in ALL_ISAS if dot_of(isa).group == 2)
# Pixels are packed according to the dot product's types.
every_packing = over(
    {(dot_of(isa).activation, not dot_of(isa).square): isa for isa in ALL_ISAS}.values()
)
CONVOLUTIONS = ["dense", "dense_3x3", "depthwise"]
# These share their copy kernel with depth_to_space, and have a test of their own below.
IN_PLACE = ["concat", "split_and_join", "channels"]
OTHER_KINDS = [x for x in programs.RandomProgram.KINDS if x not in CONVOLUTIONS + IN_PLACE]


@every_isa
@pytest.mark.parametrize("kind", CONVOLUTIONS)
@settings(max_examples=3)
@given(data=st.data())
def test_each_kind_of_convolution(isa, kind, data):
    assert_exact(*data.draw(programs.segments([kind], max_layers=1)), isa)


@every_width
@pytest.mark.parametrize("kind", OTHER_KINDS)
@settings(max_examples=3)
@given(data=st.data())
def test_each_other_kind_of_layer(isa, kind, data):
    assert_exact(*data.draw(programs.segments([kind], max_layers=1)), isa)


@settings(max_examples=12)
@given(case=programs.segments(), threads=st.integers(2, 7))
def test_whole_programs_at_any_thread_count(case, threads):
    segment, buffers = case
    assert_exact(segment, buffers, BEST)
    run, expected, guards = eager(segment, BEST), segment(*buffers), Guards()
    with patch.dict(os.environ, AXFUSE_THREADS=str(threads)):
        for _ in range(5):
            assert_same_bits(run_guarded(run, buffers, guards), expected)


@settings(max_examples=25)
@given(case=programs.segments([*IN_PLACE, "max_pool"], max_layers=9))
def test_tensors_that_share_memory(case):
    assert_exact(*case, BEST)


@every_isa
def test_byte_products_do_not_saturate(isa):
    weight = np.array([-81, -80, 127], np.int8).reshape(1, 1, 1, 3)
    finish = Formula((Step("add", (0, floats(3132 + 7))),))
    conv = Conv(weight, np.zeros(1, np.int32), np.full(3, -128, np.int8), Window((1, 1)), finish)
    x = (np.array([210, 198, 234]) - 128).astype(np.int8).reshape(1, 1, 1, 3)
    assert NativeSegment(programs.single_layer(conv, x.shape), isa)(x).item() == 7


def extreme_conv(depth, stride, size):
    """Its sums on codes of -128 are as large as they can be, and the bias cancels them."""
    weight = np.full((2, 3, 3, depth), 127, np.int8)
    weight[1] = -127
    bias = 128 * weight.sum(axis=(1, 2, 3), dtype=np.int32) + np.int32(5)
    conv = Conv(weight, bias, np.zeros(depth, np.int8), Window((3, 3), (stride, stride)), Formula())
    return programs.single_layer(conv, (1, *[(size - 1) * stride + 3] * 2, depth))


def patch_side(segment):
    """How many outputs Winograd's transforms make along an axis, if they are used."""
    kernel = lower(segment, GENERIC).launches[0].kernel
    return kernel.transform.side if isinstance(kernel, Winograd) else None


@every_packing
@pytest.mark.parametrize(("stride", "side", "deepest"), [(1, 4, 229), (1, 2, 3669), (2, 4, 3669)])
def test_the_largest_sums_are_exact(isa, stride, side, deepest):
    for depth in (deepest, deepest + 1):
        segment = extreme_conv(depth, stride, 4 * side)
        assert (patch_side(segment) == side) == (depth == deepest)
        assert (
            NativeSegment(segment, isa)(np.full(segment.inputs[0].shape, -128, np.int8)) == 5
        ).all()


@over(isa for isa in ALL_ISAS if dot_of(isa).wider)
@pytest.mark.parametrize(
    ("depth", "stride", "size", "is_transformed"),
    [(64, 1, 16, True), (16, 1, 16, False), (64, 2, 32, False), (128, 1, 7, False)],
)
def test_a_byte_dot_product_leaves_only_deep_wide_layers_to_winograd(
    isa, depth, stride, size, is_transformed
):
    rng = np.random.default_rng(5)
    conv = programs.conv(rng, depth, 20, Window((3, 3), (stride, stride), (1, 1, 1, 1)))
    segment = programs.single_layer(conv, (1, size, size, depth))
    assert isinstance(lower(segment, isa).launches[0].kernel, Winograd) == is_transformed
    if is_transformed:
        assert_exact(segment, programs.buffers_for(segment, rng), isa)


@every_16_bit_isa
@pytest.mark.parametrize(
    ("stride", "side", "size"),
    [(1, 4, (45, 30)), (1, 2, (7, 7)), (2, 4, (47, 31)), (2, 2, (20, 19))],
)
def test_the_lowest_bits_of_3x3_sums_are_exact(isa, stride, side, size):
    # The channels end in half a vector on AVX2 and AVX-512.
    # A few small weights keep the sums within int8, where no rounding can hide an error.
    rng, shape = np.random.default_rng(0), (24, 3, 3, 35)
    weight = rng.choice(np.array([-1, 0, 1], np.int8), shape, p=[0.005, 0.99, 0.005])
    window = Window((3, 3), (stride, stride), (1, 1, 1, 1))
    conv = Conv(weight, np.zeros(24, np.int32), np.full(35, 3, np.int8), window, Formula())
    segment = programs.single_layer(conv, (2, *size, 35))
    assert patch_side(segment) == side
    assert_exact(segment, programs.buffers_for(segment, rng), isa)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transformed_operands_fit_int16(transform):
    for matrix in (transform.weights, transform.inputs(np.eye(transform.size))):
        assert 128 * np.abs(matrix).sum(axis=1).max() ** 2 < 2**15


@every_packing
@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
def test_images_of_many_bands(isa, depthwise, stride):
    rng = np.random.default_rng(1)
    window = Window((3, 3), (stride, stride), (1, 1, 1, 1))
    conv = programs.conv(rng, 40, 40, window, depthwise=depthwise)
    segment = programs.single_layer(conv, (1, 61, 83, 40), rng=rng)
    assert_exact(segment, programs.buffers_for(segment, rng), isa)


@every_packing
@pytest.mark.parametrize(("depth", "pitch"), [(1, 1), (1, 4), (2, 3), (3, 3), (3, 4), (3, 5)])
def test_stems_whose_pixels_do_not_fill_words(isa, depth, pitch):
    rng = np.random.default_rng(2)
    conv = programs.conv(rng, depth, 5, Window((2, 7), (2, 2), (1, 3, 0, 3)))
    builder = Builder()
    x = builder.input(tensor(np.int8, 1, 5, 33, pitch))
    segment = programs.segment_of(builder, [builder.add(conv, builder.add(Channels(0, depth), x))])
    assert_exact(segment, programs.buffers_for(segment, rng), isa)


@every_isa
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("first_row", "launches"), [(0, 2), (-1, 1)])
def test_a_neck_multiplies_its_upsampled_channels_on_the_coarse_image(
    isa, order, first_row, launches
):
    rng, builder = np.random.default_rng(6), Builder()
    coarse, fine, residual = (
        builder.input(tensor(np.int8, 2, *size)) for size in [(4, 5, 37), (9, 11, 6), (9, 11, 35)]
    )
    rows, columns = (
        np.int32([first_row, 0, 1, 1, 2, 2, 3, 3, 0]),
        np.arange(11, dtype=np.int32) * 5 // 11,
    )
    upsampled = builder.add(Sample(rows, columns, programs.codes(rng, 37)), coarse)
    joined = builder.add(Concat(), *[upsampled, fine][::order])
    result = builder.add(programs.conv(rng, 43, 35, Window((1, 1)), [np.int8]), joined, residual)
    segment = programs.segment_of(builder, [result], rng)
    assert sum(x.result is result for x in lower(segment, isa).launches) == launches
    assert_exact(segment, programs.buffers_for(segment, rng), isa)


@every_packing
@pytest.mark.parametrize("window", [Window((9, 16)), Window((5, 5), (1, 3), dilations=(2, 2))])
def test_large_depthwise_windows(isa, window):
    rng = np.random.default_rng(3)
    conv = programs.conv(rng, 19, 19, window, depthwise=True)
    segment = programs.single_layer(conv, (1, 11, 26, 19))
    assert_exact(segment, programs.buffers_for(segment, rng), isa)


@every_width
@pytest.mark.parametrize("scale", [0.25, -0.49, 0.99, 1.5, -1e6])
def test_results_near_and_beyond_int32_saturate(isa, scale):
    bias = np.array([2**31 - 1, 1 - 2**31, 100], np.int32)
    finish = Formula((Step("mul", (0, floats(scale))),))
    conv = Conv(np.zeros((3, 1, 1, 1), np.int8), bias, np.zeros(1, np.int8), Window((1, 1)), finish)
    x = np.zeros((1, 1, 1, 1), np.int8)
    assert_exact(programs.single_layer(conv, x.shape), [x], isa)


@every_width
def test_exp2_matches_to_its_last_bit(isa):
    # Each channel's first code is 0. Subtracting the reference's result there, and scaling the
    # difference up, turns one wrong bit into a saturated code.
    x = floats(*np.linspace(-70, 70, 4001), *np.arange(-8, 8) + 0.5, *programs.ODD_FLOATS)
    steps = ("add", (0, x)), ("exp2", (1,)), ("sub", (2, exp2(x))), ("mul", (3, floats(1e30)))
    layer = Map(Formula(tuple(Step(*step) for step in steps)))
    zeros = np.zeros((1, 1, 1, x.size), np.int8)
    assert not NativeSegment(programs.single_layer(layer, zeros.shape), isa)(zeros).any()


@every_width
def test_a_sigmoid_gate_along_a_wide_row(isa):
    steps = (
        ("mul", (0, floats(-0.05))),
        ("exp2", (1,)),
        ("add", (2, floats(1))),
        ("div", (0, 3)),
        ("add", (4, 1)),
    )
    segment = programs.single_layer(Map(Formula(tuple(Step(*x) for x in steps))), (1, 2, 301, 37))
    assert_exact(segment, programs.buffers_for(segment, np.random.default_rng(4)), isa)


@every_width
def test_ties_round_to_even_and_nan_is_lowest(isa):
    scales = floats(0.5, 1.5, *programs.ODD_FLOATS)
    segment = programs.single_layer(
        Map(Formula((Step("mul", (0, scales)),))), (1, 1, 256, scales.size)
    )
    every_code = np.arange(-128, 128, dtype=np.int8).reshape(1, 1, 256, 1)
    assert_exact(segment, [every_code.repeat(scales.size, axis=3)], isa)
