"""With int16 tensors and weights, every instruction set gives the bits of the NumPy reference."""

import os
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from axfuse.ir.dialects.device.formula import Formula, Step
from axfuse.ir.dialects.device.layers import WIDE_SUM_MAX, AveragePool, Concat, Conv, Map, Sample
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Builder
from axfuse.ir.types import INT8, INT16, code_range, tensor
from axfuse.runtime.emulator.kernels.conv.wide_sums import sum_dtype
from axfuse.runtime.emulator.plan.schedule import lower
from axfuse.runtime.emulator.run.executable import NativeSegment
from support import programs
from support.guards import Guards, assert_same_bits, eager, run_guarded
from support.isas import BEST, assert_exact, every_isa, every_width
from support.programs import floats

MIXED = (INT8, INT16)
WIDE_OPERANDS = pytest.mark.parametrize(
    ("source", "weights"), [(INT16, INT8), (INT8, INT16), (INT16, INT16)], ids=str
)
WITH_KERNELS = [
    *("dense", "depthwise", "elementwise", "max_pool", "average_pool", "sample", "interpolate")
]


@every_width
@pytest.mark.parametrize("kind", WITH_KERNELS)
@settings(max_examples=2)
@given(data=st.data())
def test_each_kind_of_layer(isa, kind, data):
    assert_exact(*data.draw(programs.segments([kind], 1, MIXED, first=INT16)), isa)


@settings(max_examples=10)
@given(case=programs.segments(dtypes=MIXED), threads=st.integers(2, 7))
def test_programs_of_mixed_precision(case, threads):
    segment, buffers = case
    assert_exact(segment, buffers, BEST)
    with patch.dict(os.environ, AXFUSE_THREADS=str(threads)):
        assert_same_bits(run_guarded(eager(segment, BEST), buffers, Guards()), segment(*buffers))


def cancelled(weight, x, depthwise=False):
    """A convolution whose bias cancels its sum over `x`, all but 5, so that every bit counts."""
    window, zero = Window(weight.shape[1:3]), np.full(x.shape[3], 3, x.dtype)
    products = weight.astype(np.int64) * (np.moveaxis(x, 3, 0) if depthwise else x).astype(
        np.int64
    ).reshape(-1, *weight.shape[1:])
    bias = 5 - (products - 3 * weight.astype(np.int64)).sum(axis=(1, 2, 3))
    return Conv(weight, bias, zero, window, Formula((), INT16), depthwise)


@every_isa
@WIDE_OPERANDS
@pytest.mark.parametrize("shape", [(6, 1, 1, 4093), (6, 29, 29, 1)], ids=["dense", "depthwise"])
def test_the_largest_sums_are_exact_to_their_last_bit(isa, source, weights, shape):
    rng, depthwise = np.random.default_rng(0), shape[3] == 1
    weight, highest = programs.codes(rng, shape, weights, symmetric=True), code_range(weights)[1]
    # With the third and fourth, both digits of an int16 weight are as large as they can be.
    for channel, value in enumerate((highest, -highest, highest - 127, 127 - highest)):
        weight[channel] = value
    x = np.empty((1, *shape[1:3], shape[0] if depthwise else shape[3]), source)
    for codes in (*code_range(source), rng.integers(*code_range(source), x.shape)):
        x[...] = codes
        segment = programs.single_layer(cancelled(weight, x, depthwise), x.shape, dtype=source)
        assert (segment(x) == 5).all()
        assert (NativeSegment(segment, isa)(x) == 5).all()


@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize(("beyond", "dtype"), [(0, np.int32), (1, np.float64)])
def test_sums_stay_in_int32_for_as_long_as_they_fit(depthwise, beyond, dtype):
    weight, x = np.full((1, 3, 3, 1), -127, np.int8), np.full((1, 3, 3, 1), -(2**15), np.int16)
    bias = np.array([2**31 - 1 - 9 * 127 * 2**15 + beyond])
    finish = Formula((Step("mul", (0, floats(2.0**-20))),), INT16)
    conv = Conv(weight, bias, np.zeros(1, np.int16), Window((3, 3)), finish, depthwise)
    assert sum_dtype(conv) == dtype
    assert NativeSegment(programs.single_layer(conv, x.shape, dtype=INT16), BEST)(x) == 2048


def test_a_sum_is_rounded_to_float32_once():
    # Just above a tie: rounding any part of it first would lose the 1, and then round down.
    steps = Step("sub", (0, floats(2.0**50))), Step("div", (1, floats(2.0**27)))
    one, bias = np.ones((1, 1, 1, 1), np.int16), np.array([2**50 + 2**26])
    conv = Conv(one, bias, np.zeros(1, np.int16), Window((1, 1)), Formula(steps))
    segment = programs.single_layer(conv, one.shape, dtype=INT16)
    for run in (segment, NativeSegment(segment, BEST)):
        assert (run(0 * one), run(one)) == (0, 1)


@pytest.mark.parametrize(
    ("size", "depth", "dtype", "rows"),
    [
        ((1, 197), 3072, INT16, 2),
        ((701, 1), 7, INT16, 3),
        ((9, 5), 20, INT16, 1),
        ((1, 701), 40, INT8, 3),
    ],
)
def test_tokens_are_folded_into_rows(size, depth, dtype, rows):
    rng, builder = np.random.default_rng(1), Builder()
    conv = programs.conv(rng, depth, 140, Window((1, 1)), [dtype], dtypes=(dtype, INT8, INT16))
    inputs = [builder.input(tensor(dtype, 2, *size, channels)) for channels in (depth, 140)]
    segment = programs.segment_of(builder, [builder.add(conv, *inputs)])
    assert lower(segment, BEST).launches[0].operands[-1].size[0] == rows
    assert_exact(segment, programs.buffers_for(segment, rng), BEST)


def test_an_average_whose_sum_passes_int32():
    window, zero = Window((190, 190)), np.full(2, -(2**15), np.int16)
    pool = AveragePool(zero, window, floats(2 * 190**2).reshape(1, 1), Formula((), INT16))
    x = np.full((1, 190, 190, 2), 2**15 - 2, np.int16)
    assert (
        NativeSegment(programs.single_layer(pool, x.shape, dtype=INT16), BEST)(x) == 32767
    ).all()


@every_width
def test_square_roots_ties_and_saturation_for_every_code(isa):
    scales = floats(0.5, 1.5, 181, *programs.ODD_FLOATS)
    x = np.arange(-(2**15), 2**15, dtype=np.int16).reshape(1, 1, -1, 1).repeat(scales.size, axis=3)
    for steps in ([Step("mul", (0, scales))], [Step("sqrt", (0,)), Step("mul", (1, scales))]):
        segment = programs.single_layer(Map(Formula(tuple(steps), INT16)), x.shape, dtype=INT16)
        assert_exact(segment, [x], isa)
    assert segment(x)[0, 0, [0, 2**15 + 9, 2**15 + 25, -1], 1].tolist() == [-(2**15), 4, 8, 272]


def one_weight(weight=1, bias=0, bias_dtype=np.int64, source=INT16):
    weights = np.full((1, 1, 1, 1), weight, np.int16)
    return Conv(
        weights, np.array([bias], bias_dtype), np.zeros(1, source), Window((1, 1)), Formula()
    )


@pytest.mark.parametrize(
    ("layer", "dtypes", "message"),
    [
        (one_weight(weight=-(2**15)), [INT16], "must lie in -32767..32767"),
        (one_weight(bias_dtype=np.int32), [INT16], r"bias must be int64\[1\]"),
        (one_weight(bias=WIDE_SUM_MAX), [INT16], "could overflow"),
        (one_weight(bias=-(2**63)), [INT16], "could overflow"),
        (one_weight(source=INT8), [INT16], r"zero_point must be int16\[1\]"),
        (one_weight(), [INT8], r"zero_point must be int8\[1\]"),
        (Sample(*np.zeros((2, 1), np.int32), np.zeros(1, np.int8)), [INT16], "fill must be int16"),
        (Concat(), [INT8, INT16], "one dtype"),
        (Map(Formula((), np.int32)), [INT8], "gives int8 or int16"),
        (Map(Formula()), [np.int32], "take int8 or int16"),
    ],
)
def test_dtypes_that_disagree_are_refused(layer, dtypes, message):
    with pytest.raises(ValueError, match=message):
        layer.infer(*(tensor(dtype, 1, 1, 1, 1) for dtype in dtypes))
