"""The kernels of the layers for tokens give the bits of their references."""

import os
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from axfuse.ir.dialects.device.formula import Formula
from axfuse.ir.dialects.device.indexing import Constant, Gather
from axfuse.ir.dialects.device.layers import Map
from axfuse.ir.dialects.device.products import Attention, MatMul
from axfuse.ir.errors import FormatError
from axfuse.ir.graph import Builder
from axfuse.ir.types import Quantization, tensor
from axfuse.runtime.emulator.kernels.gather import Transpose
from axfuse.runtime.emulator.plan.schedule import lower
from axfuse.runtime.formats import program
from support import programs, tokens
from support.guards import Guards, assert_same_bits, eager, run_guarded
from support.isas import BEST, assert_exact, every_width
from support.tokens import TokenProgram

both_dtypes = pytest.mark.parametrize("dtype", [np.int8, np.int16])


@every_width
@pytest.mark.parametrize("kind", TokenProgram.KINDS)
@settings(max_examples=3)
@given(data=st.data())
def test_each_kind_of_layer(isa, kind, data):
    assert_exact(*data.draw(tokens.segments([kind], max_layers=1)), isa)


@settings(max_examples=8)
@given(
    case=tokens.segments([*TokenProgram.KINDS, "channels", "concat", "dense"], max_layers=4),
    threads=st.integers(2, 7),
)
def test_whole_programs_at_any_thread_count(case, threads):
    segment, buffers = case
    with patch.dict(os.environ, AXFUSE_THREADS=str(threads)):
        assert_same_bits(run_guarded(eager(segment, BEST), buffers, Guards()), segment(*buffers))


@pytest.mark.parametrize(
    "kind", ["elementwise", "normalize", "normalize_image", "softmax", "matmul", "attention"]
)
def test_a_long_row_is_cut_into_tasks(kind):
    rng = np.random.default_rng(1)
    maker = TokenProgram(rng, 1, [np.int16])
    getattr(maker, kind)(maker.tensor(1, 197, 72), (1, 197, 72))
    segment = programs.segment_of(maker.builder, maker.values[-1:], rng)
    assert [x for x in lower(segment, BEST).launches if x.result][-1].bands > 2
    assert_exact(segment, programs.buffers_for(segment, rng), BEST)


@every_width
def test_attention_to_many_keys(isa):
    rng = np.random.default_rng(2)
    qkv = [tokens.quantization(rng, 38, np.int16) for _ in range(3)]
    layer = Attention.of(*qkv, 2, 0.05, None, None, programs.formula(rng, 1, 38, 3, np.int16))
    shapes = (1, 1, 29, 38), *[(1, 1, 1501, 38)] * 2
    segment = programs.single_layer(layer, *shapes, dtype=np.int16)
    assert_exact(segment, programs.buffers_for(segment, rng), isa)


@every_width
@pytest.mark.parametrize("depth", [1, 2, 5001])
def test_the_largest_dot_products_fit(isa, depth):
    q = Quantization(np.full(depth, 1 / 65535, np.float32), np.full(depth, 32767, np.int16))
    layer, x = (
        MatMul.of(q, q, 1, Formula((), np.int16)),
        np.full((1, 1, 1, depth), -32768, np.int16),
    )
    assert abs(layer(x, x).item() - depth) <= depth / 400
    assert_exact(programs.single_layer(layer, x.shape, x.shape, dtype=np.int16), [x, x], isa)


@both_dtypes
def test_a_transpose_of_a_strided_view_works_on_squares(dtype):
    rng, offsets = (
        np.random.default_rng(3),
        np.arange(2 * 21 * 35, dtype=np.int32).reshape(2, 21, 35),
    )
    layer = Gather(offsets[:, 0], offsets[0, :, 0], np.zeros(21, dtype))
    segment = programs.single_layer(layer, (2, 2, 21, 35), rng=rng, dtype=dtype)
    assert [type(x.kernel) for x in lower(segment, BEST).launches if x.result] == [Transpose]
    assert_exact(segment, programs.buffers_for(segment, rng), BEST)


@both_dtypes
@pytest.mark.parametrize("groups", [2, 3])
def test_a_channel_shuffle_works_on_vectors(dtype, groups):
    rng, order = np.random.default_rng(4), np.arange(138, dtype=np.int32).reshape(groups, -1).T
    pixels = 138 * np.arange(6, dtype=np.int32).reshape(2, 3)
    layer = Gather(pixels, order.ravel(), np.zeros(138, dtype))
    segment = programs.single_layer(layer, (1, 2, 3, 138), rng=rng, dtype=dtype)
    assert lower(segment, BEST).launches[0].kernel.shuffles
    assert_exact(segment, programs.buffers_for(segment, rng), BEST)


def test_a_constant_is_read_in_place():
    rng, builder = np.random.default_rng(5), Builder()
    x = builder.input(tensor(np.int8, 2, 3, 5, 7))
    known = builder.add(Constant(programs.codes(rng, (3, 5, 7)), 2))
    segment = programs.segment_of(
        builder, [builder.add(Map(programs.formula(rng, 2, 7)), x, known)]
    )
    assert len(lower(segment, BEST).launches) == 1
    assert_exact(segment, programs.buffers_for(segment, rng), BEST)


def reloaded(segment):
    return program.decode(*program.encode(segment), "step0.json", segment.name)


@settings(max_examples=40)
@given(case=tokens.segments(TokenProgram.KINDS, max_layers=2))
def test_the_layers_survive_a_file(case):
    segment, buffers = case
    formulas = (getattr(node.operator, "formula", Formula()) for node in segment.program.nodes)
    assume(all(np.isfinite(x).all() for f in formulas for step in f.steps for x in step.operands))
    assert_same_bits(reloaded(segment)(*buffers), segment(*buffers))


def test_a_constant_of_another_batch_size_is_refused():
    builder = Builder()
    builder.input(tensor(np.int8, 2, 1, 1, 4))
    known = builder.add(Constant(np.zeros((1, 1, 4), np.int8), 1))
    with pytest.raises(ValueError, match="batch size of the segment's inputs"):
        programs.segment_of(builder, [known])


@pytest.mark.parametrize(
    ("shape", "message"), [((1, 1, 2**20, 64), "in products"), ((1, 2**16, 1, 64), "packed input")]
)
def test_a_file_may_not_ask_for_vast_products(shape, message):
    q = Quantization(np.ones(64, np.float32), np.zeros(64, np.int8))
    layer = Attention.of(q, q, q, 1, 1, None, None, Formula())
    with pytest.raises(FormatError, match=message):
        reloaded(programs.single_layer(layer, *[shape] * 3))
