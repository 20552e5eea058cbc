"""A dot product that saturates still gives the reference's bits."""

from dataclasses import replace

import numpy as np
import pytest

from axfuse.ir.dialects.device.formula import Formula, Step
from axfuse.ir.dialects.device.layers import Conv
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.runtime.emulator.microkernels.dot import dot_of
from axfuse.runtime.emulator.plan.schedule import lower
from support import programs
from support.isas import ALL_ISAS, assert_exact, over

pytestmark = over(isa for isa in ALL_ISAS if dot_of(isa).narrower)


def saturates(segment, isa):
    return bool(dot_of(lower(segment, isa).launches[0].kernel.tile.isa).pairs)


@pytest.mark.parametrize("size", [(31, 47, 32), (5, 3, 35), (1, 700, 70), (4, 17, 130)])
@pytest.mark.parametrize("large_share", [0.02, 0.3, 1])
def test_any_share_of_large_activations(isa, size, large_share):
    rng = np.random.default_rng(size)
    conv = programs.conv(rng, size[2], 37, Window((1, 1)))
    conv = replace(conv, zero_point=rng.integers(-128, -100, size[2], np.int8))
    segment = programs.single_layer(conv, (2, *size), rng=rng)
    (buffer,) = programs.buffers_for(segment, rng)
    buffer[...] = np.where(rng.random(buffer.shape) < large_share, buffer | 64, buffer // 8 - 100)
    assert saturates(segment, isa)
    assert_exact(segment, [buffer], isa)


@pytest.mark.parametrize("pair", [(127, 127), (-127, -127), (2, 127), (-127, -2), (64, 64)])
def test_the_lowest_bits_around_the_clamp(isa, pair):
    # Each channel's bias cancels one of the sums nearest the clamp, so an error of 1 shows.
    codes = np.zeros((1, 256, 256, 32), np.int8)
    codes[0, ..., 6:8] = np.indices((256, 256)).transpose(1, 2, 0) - 128
    weight = np.zeros((32, 1, 1, 32), np.int8)
    weight[..., 6:8] = pair
    bias = -np.sign(pair[0]) * np.arange(32400, 33040, 20, dtype=np.int32)
    formula = Formula((Step("mul", (0, programs.floats(1))),))
    conv = Conv(weight, bias.astype(np.int32), np.full(32, -128, np.int8), Window((1, 1)), formula)
    segment = programs.single_layer(conv, codes.shape)
    assert saturates(segment, isa)
    assert_exact(segment, [codes], isa)


def test_activations_of_both_signs_are_widened(isa):
    conv = programs.conv(np.random.default_rng(0), 64, 64, Window((1, 1)))
    conv = replace(conv, zero_point=np.zeros(64, np.int8))
    assert not saturates(programs.single_layer(conv, (1, 8, 20, 64)), isa)
