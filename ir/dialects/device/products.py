"""Products of two activations. A formula's first register gets their real-valued result.

Scales differ by channel, so codes can't be multiplied as they are. Each vector is first rounded to
int16 at a Euclidean norm of `NORM`. By the Cauchy-Schwarz inequality every dot product then fits
int32, however long it is, and small vectors keep as many bits as large ones.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from axfuse.ir.dialects.device.formula import Formula, maximum
from axfuse.ir.dialects.device.layers import Layer, Size
from axfuse.ir.dialects.device.reductions import (
    expect_bias,
    expect_mask,
    exponentials,
    finite_bias,
)
from axfuse.ir.dialects.device.runs import (
    expect_dtypes,
    expect_quantization,
    fold,
    run_length,
    split,
)
from axfuse.ir.types import Array, Quantization, TensorType, code_range

NORM = np.float32(32000)
LEAST_NORM = np.float32(2.0**-40)

_LARGEST = float(np.finfo(np.float32).max)
_LARGEST_LOGIT_UNIT = 2.0**30
"""This keeps every logit small enough to vanish beside `MASKED`."""


class Balance(NamedTuple):
    """Two operands' scales, shared out again: `a.scale * b.scale * factors[group]` is unchanged.

    In each channel both then have the same range, which is where rounding costs least.
    """

    a: Quantization
    b: Quantization
    factors: NDArray[np.float32]

    @classmethod
    def of(
        cls, a: Quantization, b: Quantization, groups: int, factor: float, largest: float
    ) -> Self:
        product = split(a.scale.astype(np.float64) * b.scale, groups)
        peak = np.abs(product).max(axis=1, keepdims=True)
        share = (product / np.where(peak > 0, peak, 1)).ravel()
        root, ratio = np.sqrt(np.abs(share)), np.sqrt(_reach(b) / _reach(a))
        return cls(
            Quantization((root * ratio).astype(np.float32), a.zero_point),
            Quantization((np.copysign(root, share) / ratio).astype(np.float32), b.zero_point),
            np.clip(peak[:, 0] * factor, -largest, largest).astype(np.float32),
        )

    def products(self, a: Array, b: Array, group: int) -> Array:
        """One group's dot products: (..., T, channels) and (..., S, channels) give (..., T, S)."""
        x, x_units = _narrow(self._run(self.a, a, group))
        y, y_units = _narrow(self._run(self.b, b, group))
        dots = (x @ y.swapaxes(-1, -2)).astype(np.float32)
        return np.asarray(dots * y_units.swapaxes(-1, -2) * (x_units * self.factors[group]))

    def _run(self, quantization: Quantization, codes: Array, group: int) -> Array:
        parts = quantization.scale, quantization.zero_point, codes
        scale, zero_point, run = (split(x, self.factors.size)[..., group, :] for x in parts)
        return Quantization(scale, zero_point).dequantize(run)


class MatMul(Layer, wire_name="matmul"):
    """Each pixel of `a` times each pixel of `b` in the same row, within each group of channels.

    (rows, T, groups * K) and (rows, S, groups * K) give (rows, T, groups * S).
    """

    a: Quantization
    b: Quantization
    groups: int
    formula: Formula

    @classmethod
    def of(cls, a: Quantization, b: Quantization, groups: int, formula: Formula) -> Self:
        return cls(a, b, groups, formula)

    @property
    def balance(self) -> Balance:
        return Balance.of(self.a, self.b, self.groups, 1, _LARGEST)

    def __call__(self, a: Array, b: Array) -> Array:
        balance = self.balance
        with np.errstate(all="ignore"):
            groups = [balance.products(a, b, group) for group in range(self.groups)]
        return self.formula(np.concatenate(groups, axis=3))

    def output_size(self, a: Size, b: Size) -> Size:
        if (a[0], a[2]) != (b[0], b[2]):
            raise ValueError("its inputs differ in height or channels")
        expect_quantization("a", self.a, a[2])
        expect_quantization("b", self.b, b[2])
        run_length(a[2], self.groups)
        self.formula.check(1, self.groups * b[1])
        return (*a[:2], self.groups * b[1])

    def check_dtypes(self, *inputs: np.dtype[Any]) -> None:
        expect_dtypes(inputs, a=self.a, b=self.b)

    def macs(self, inputs: Sequence[TensorType], result: TensorType) -> int:
        return inputs[0].size * inputs[1].dims[2]


class Attention(Layer, wire_name="attention"):
    """`softmax(factor * q k' + bias + mask) v` for each head, within each row of tokens.

    (rows, T, heads * d), (rows, S, heads * d) and (rows, S, heads * e) give (rows, T, heads * e).
    `bias` is (rows or 1, heads or 1, T or 1, S). `mask` describes a fourth input, of
    (rows or 1, T or 1, S), whose lowest code means masked out.
    """

    q: Quantization
    k: Quantization
    v: Quantization
    heads: int
    factor: float
    bias: NDArray[np.float32] | None
    mask: Quantization | None
    formula: Formula

    @classmethod
    def of(
        cls,
        q: Quantization,
        k: Quantization,
        v: Quantization,
        heads: int,
        factor: float,
        bias: Array | None,
        mask: Quantization | None,
        formula: Formula,
    ) -> Self:
        return cls(q, k, v, heads, float(factor), finite_bias(bias), mask, formula)

    @property
    def balance(self) -> Balance:
        return Balance.of(self.q, self.k, self.heads, self.factor, _LARGEST_LOGIT_UNIT)

    def __call__(self, q: Array, k: Array, v: Array, *mask: Array) -> Array:
        balance, heads = self.balance, []
        with np.errstate(all="ignore"):
            steps = v.astype(np.float32) - self.v.zero_point
            # Here the vectors are channels, whose squares are added token by token.
            values, units = _narrow(steps, np.square(steps).cumsum(axis=2)[:, :, -1:])
            values, units = split(values, self.heads), split(units * self.v.scale, self.heads)
            for head in range(self.heads):
                bias = None if self.bias is None else self.bias[:, head % self.bias.shape[1]]
                logits = balance.products(q, k, head)
                weights, _ = _narrow(exponentials(logits, bias, self.mask, *mask))
                total = weights.sum(axis=3, keepdims=True).astype(np.float32)
                dots = (weights @ values[..., head, :]).astype(np.float32)
                heads.append(dots * units[..., head, :] * (1 / total))
        return self.formula(np.concatenate(heads, axis=3))

    def output_size(self, q: Size, k: Size, v: Size, *mask: Size) -> Size:
        (rows, queries, depth), keys = q, k[1]
        if k != (rows, keys, depth) or v[:2] != k[:2]:
            raise ValueError(f"queries {q}, keys {k} and values {v} don't belong together")
        for what, quantization, size in (("q", self.q, q), ("k", self.k, k), ("v", self.v, v)):
            expect_quantization(what, quantization, size[2])
            run_length(size[2], self.heads)
        run_length(keys, 1)
        if not abs(self.factor) <= _LARGEST:
            raise ValueError("factor must be a finite float32")
        expect_bias(self.bias, (rows, self.heads, queries, keys))
        expect_mask(self.mask, mask, (rows, queries, keys))
        self.formula.check(1, v[2])
        return (rows, queries, v[2])

    def check_dtypes(self, *inputs: np.dtype[Any]) -> None:
        expect_dtypes(inputs, q=self.q, k=self.k, v=self.v, mask=self.mask)

    def macs(self, inputs: Sequence[TensorType], result: TensorType) -> int:
        return (inputs[0].size + result.size) * inputs[1].dims[2]


def _narrow(x: Array, squares: Array | None = None) -> tuple[Array, Array]:
    """Vectors as whole numbers, and the value of 1 in each. By default they are the last axis.

    The numbers are float64, which holds their dot products exactly and multiplies through BLAS.
    """
    norm = maximum(np.sqrt(fold("sum", x * x) if squares is None else squares), LEAST_NORM)
    return np.rint(x * (NORM / norm)).astype(np.float64), norm / NORM


def _reach(quantization: Quantization) -> Array:
    """How far a code can lie from its zero point."""
    lowest, highest = code_range(quantization.dtype)
    zero_point = quantization.zero_point.astype(np.float64)
    return np.asarray(np.maximum(highest - zero_point, zero_point - lowest))
