"""The references of the layers for tokens, against float64 NumPy on the dequantized inputs."""

import dataclasses

import numpy as np
import pytest

from axfuse.ir.dialects.device.formula import Formula, Step
from axfuse.ir.dialects.device.indexing import Constant, Gather
from axfuse.ir.dialects.device.products import Attention, MatMul
from axfuse.ir.dialects.device.reductions import Normalize, Reduce, Softmax
from axfuse.ir.types import Quantization, code_range, tensor

both_dtypes = pytest.mark.parametrize("dtype", [np.int8, np.int16])
LOWEST = np.finfo(np.float32).min


def quantized(real, dtype):
    """A quantization of each channel with room to spare, the codes, and their values."""
    lowest, highest = code_range(dtype)
    low, high = 1.5 * real.min((0, 1, 2), initial=-1e-9), 1.5 * real.max((0, 1, 2), initial=1e-9)
    scale = ((high - low) / (highest - lowest)).astype(np.float32)
    quantization = Quantization(scale, np.rint(lowest - low / scale).astype(dtype))
    codes = quantization.quantize(real)
    return quantization, codes, quantization.dequantize(codes).astype(np.float64)


def with_outliers(rng, *shape):
    """Channels of unlike sizes, of which a few are 50 times the rest and mostly on one side."""
    real = rng.normal(size=shape) * rng.uniform(0.3, 1.5, shape[3])
    real[..., 5::37] = 30 + 20 * real[..., 5::37]
    return real


def decibels(layer_for, inputs, expected):
    """`layer_for(formula)` is run with a formula that spreads `expected` over int16."""
    gain = np.float32([32000 / np.abs(expected).max()])
    actual = layer_for(Formula((Step("mul", (0, gain)),), np.int16))(*inputs) / gain
    assert actual.shape == expected.shape
    return 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))


def runs(x, groups):
    return x.reshape(*x.shape[:-1], groups, -1)


def softmax(logits):
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@both_dtypes
@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize(("groups", "spatial"), [(1, False), (3, False), (4, True), (108, True)])
def test_normalize(dtype, centered, groups, spatial):
    q, codes, x = quantized(with_outliers(np.random.default_rng(0), 2, 5, 7, 108), dtype)
    x, axes = runs(x, groups), (1, 2, 4) if spatial else 4
    x = x - centered * x.mean(axes, keepdims=True)
    expected = (x / np.sqrt((x**2).mean(axes, keepdims=True) + 0.1)).reshape(codes.shape)
    snr = decibels(lambda f: Normalize.of(q, groups, spatial, centered, 0.1, f), [codes], expected)
    assert snr > 70


@pytest.mark.parametrize("spatial", [False, True])
def test_normalize_keeps_small_variation_on_a_large_mean(spatial):
    q, codes, x = quantized(1000 + np.random.default_rng(0).normal(size=(1, 1, 1, 768)), np.int16)
    expected = (x - x.mean()) / x.std()
    assert decibels(lambda f: Normalize.of(q, 1, spatial, True, 0, f), [codes], expected) > 70


@pytest.mark.parametrize("spatial", [False, True])
def test_a_constant_normalizes_to_zero_without_an_epsilon(spatial):
    q = Quantization(np.ones(4, np.float32), np.zeros(4, np.int8))
    layer = Normalize.of(q, 1, spatial, True, 0, Formula())
    assert not layer(np.full((1, 2, 2, 4), 9, np.int8)).any()


@both_dtypes
@pytest.mark.parametrize("kind", ["sum", "max"])
def test_reduce(dtype, kind):
    q, codes, x = quantized(-np.abs(with_outliers(np.random.default_rng(0), 2, 3, 4, 105)), dtype)
    expected = getattr(runs(x, 3), kind)(-1)
    assert decibels(lambda f: Reduce.of(q, kind, 3, f), [codes], expected) > 80


@both_dtypes
def test_softmax_with_a_bias_and_a_mask(dtype):
    rng = np.random.default_rng(0)
    q, codes, x = quantized(3 * rng.normal(size=(2, 3, 5, 42)), dtype)
    mask, mask_codes, offsets = quantized(rng.normal(size=(2, 3, 1, 21)), dtype)
    mask_codes[..., 4:9], offsets[..., 4:9] = code_range(dtype)[0], -np.inf
    bias = rng.normal(size=(1, 5, 42)).astype(np.float32)
    bias[..., ::5], bias[..., 1::5] = -np.inf, LOWEST
    expected = softmax(runs(x + bias, 2) + offsets[..., None, :]).reshape(x.shape)
    assert decibels(lambda f: Softmax.of(q, 2, bias, mask, f), [codes, mask_codes], expected) > 70


@pytest.mark.parametrize("masked", [0, 2, 4])
def test_a_row_that_is_wholly_masked_is_uniform(masked):
    q = Quantization(np.full(4, 1e6, np.float32), np.zeros(4, np.int8))
    x, mask = np.int8([[[[1, 127, -128, 0]]]]), np.int8([[[[-128] * masked + [5] * (4 - masked)]]])
    bias, formula = np.float32([[[0] * masked + [-np.inf] * (4 - masked)]]), _times(100)
    assert (Softmax.of(q, 1, bias, q, formula)(x, mask) == 25).all()
    values = Quantization(np.ones(1, np.float32), np.zeros(1, np.int8))
    attention = Attention.of(values, values, values, 1, 1e3, bias[None], q, Formula())
    keys = np.int8([8, 16, 40, 100]).reshape(1, 1, 4, 1)
    assert attention(keys[:, :, :1], keys, keys, mask).item() == 41


def _times(gain):
    return Formula((Step("mul", (0, np.float32([gain]))),))


@both_dtypes
@pytest.mark.parametrize("depth", [1, 64, 3000])
def test_matmul(dtype, depth):
    rng = np.random.default_rng(0)
    qa, a_codes, a = quantized(with_outliers(rng, 2, 2, 9, 2 * depth), dtype)
    qb, b_codes, b = quantized(with_outliers(rng, 2, 2, 7, 2 * depth)[..., ::-1], dtype)
    expected = np.einsum("nrtgk,nrsgk->nrtgs", runs(a, 2), runs(b, 2)).reshape(2, 2, 9, 14)
    assert decibels(lambda f: MatMul.of(qa, qb, 2, f), [a_codes, b_codes], expected) > 60


def test_matmul_of_probabilities_far_below_their_range():
    rng = np.random.default_rng(0)
    unit = Quantization(np.full(1500, 1 / 65535, np.float32), np.full(1500, -32768, np.int16))
    p = unit.quantize(softmax(rng.normal(size=(1, 1, 8, 1500))))
    qv, codes, v = quantized(rng.normal(size=(1, 1, 8, 1500)), np.int16)
    expected = unit.dequantize(p) @ v.swapaxes(2, 3)
    assert decibels(lambda f: MatMul.of(unit, qv, 1, f), [p, codes], expected) > 60


@both_dtypes
@pytest.mark.parametrize("keys", [1, 49, 1500])
@pytest.mark.parametrize("factor", [0.002, 0.125])
def test_attention(dtype, keys, factor):
    rng = np.random.default_rng(0)
    reals = rng.normal(size=(2, 2, 9, 128)), *(with_outliers(rng, 2, 2, keys, n) for n in (128, 80))
    quantizations, codes, (q, k, v) = zip(*(quantized(x, dtype) for x in reals), strict=True)
    bias = rng.normal(size=(1, 2, 9, keys)).astype(np.float32)
    mask = Quantization(np.ones(keys, np.float32), np.full(keys, 127, np.int8))
    hidden = (rng.random((2, 2, 1, keys)) < 0.3) & (np.arange(keys) > 0)
    logits = factor * np.einsum("nrthd,nrshd->nrhts", runs(q, 2), runs(k, 2)) + bias
    weights = softmax(np.where(hidden[:, :, None], -np.inf, logits))
    expected = np.einsum("nrhts,nrshe->nrthe", weights, runs(v, 2)).reshape(2, 2, 9, 80)
    inputs = [*codes, np.where(hidden, -128, 127).astype(np.int8)]
    snr = decibels(
        lambda f: Attention.of(*quantizations, 2, factor, bias, mask, f), inputs, expected
    )
    assert snr > 60


def test_gather_transposes_and_fills():
    x = np.arange(24, dtype=np.int16).reshape(2, 1, 3, 4)
    layer = Gather(np.int32([[0, 1, 2, 3, -1]]), np.int32([0, 4, 8]), np.int16([7, 8, 9]))
    assert np.array_equal(layer(x)[:, :, :4], x.swapaxes(2, 3))
    assert (layer(x)[:, :, 4] == [7, 8, 9]).all()


Q = Quantization(np.ones(4, np.float32), np.zeros(4, np.int8))
X, WIDE = tensor(np.int8, 1, 2, 4, 4), tensor(np.int16, 1, 2, 4, 4)
VALID = {
    Gather: (Gather(np.int32([[28, -1]]), np.int32([3]), np.int8([0])), [X]),
    Constant: (Constant(np.zeros((1, 2, 3), np.int16), 2), []),
    Normalize: (Normalize.of(Q, 2, False, True, 0, Formula()), [X]),
    Reduce: (Reduce.of(Q, "max", 2, Formula()), [X]),
    Softmax: (Softmax.of(Q, 1, None, Q, Formula()), [X, X]),
    MatMul: (MatMul.of(Q, Q, 2, Formula()), [X, X]),
    Attention: (Attention.of(Q, Q, Q, 2, 1, None, Q, Formula()), [X] * 4),
}


@pytest.mark.parametrize(
    ("kind", "fields", "inputs", "message"),
    [
        (Gather, {"channels": np.int32([4])}, None, "beyond"),
        (Gather, {"pixels": np.int32([[2**31 - 1]])}, None, "beyond"),
        (Gather, {"pixels": np.int32([[-2]])}, None, "negative"),
        (Gather, {"channels": np.int32([-1])}, None, "negative"),
        (Gather, {}, [WIDE], "fill must be int16"),
        (Constant, {"batch": 0}, None, "batch"),
        (Constant, {"codes": np.zeros((1, 2, 3), np.int32)}, None, "codes must be"),
        (Normalize, {"groups": 3}, None, "equal groups"),
        (Normalize, {"epsilon": np.nan}, None, "epsilon"),
        (Normalize, {}, [WIDE], "x must be int8"),
        (Reduce, {"operation": "min"}, None, "no reduction"),
        (Reduce, {"groups": 0}, None, "equal groups"),
        (Reduce, {}, [tensor(np.int8, 1, 1, 1, 6)], "scale of x"),
        (Softmax, {}, [X], "one mask"),
        (Softmax, {}, [X, tensor(np.int8, 1, 2, 3, 4)], "does not broadcast"),
        (Softmax, {}, [X, WIDE], "mask must be int8"),
        (Softmax, {"bias": np.zeros((1, 1, 1), np.float32)}, None, "does not broadcast"),
        (Softmax, {"bias": np.full((1, 1, 4), np.nan, np.float32)}, None, "bias must lie"),
        (MatMul, {}, [X, tensor(np.int8, 1, 1, 4, 4)], "differ in height"),
        (MatMul, {"b": Quantization(Q.scale * np.inf, Q.zero_point)}, None, "finite"),
        (Attention, {}, [X, X, tensor(np.int8, 1, 2, 3, 4), X], "belong together"),
        (Attention, {"mask": None}, None, "no mask"),
        (Attention, {"factor": np.inf}, None, "factor"),
        (Attention, {"bias": np.zeros((1, 3, 1, 4), np.float32)}, None, "does not broadcast"),
    ],
)
def test_what_a_kernel_could_not_run_is_refused(kind, fields, inputs, message):
    layer, valid = VALID[kind]
    layer.infer(*valid)
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(layer, **fields).infer(*(inputs or valid))
