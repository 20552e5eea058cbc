"""Layers that reduce runs of channels. A formula's first register gets their real-valued result."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from axfuse.ir.dialects.device.formula import Formula, exp2, maximum, minimum
from axfuse.ir.dialects.device.layers import Layer, Size, expect
from axfuse.ir.dialects.device.runs import (
    FOLDS,
    expect_broadcast,
    expect_dtypes,
    expect_quantization,
    fold,
    join,
    run_length,
    split,
)
from axfuse.ir.types import Array, Quantization, code_range

LOG2_E = np.float32(np.log2(np.e))
MASKED = np.float32(-(2.0**120))
"""The offset of a logit that is masked out. It is finite, and the logit vanishes beside it."""

_FLOAT32 = np.finfo(np.float32)
_MOST_PIXELS = 2**30
"""The squares of this many codes fit int64."""


class Normalize(Layer, wire_name="normalize"):
    """`(x - mean) / sqrt(variance + epsilon)` over each of `groups` runs of channels.

    Each pixel has its own statistics, unless `spatial`. The mean counts as 0, unless `centered`.
    """

    x: Quantization
    groups: int
    spatial: bool
    centered: bool
    epsilon: float
    formula: Formula

    @classmethod
    def of(
        cls,
        x: Quantization,
        groups: int,
        spatial: bool,
        centered: bool,
        epsilon: float,
        formula: Formula,
    ) -> Self:
        """An epsilon of 0 becomes the least that keeps a constant input from giving NaN."""
        epsilon = max(float(epsilon), float(_FLOAT32.tiny))
        return cls(x, groups, bool(spatial), bool(centered), epsilon, formula)

    def __call__(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            real = split(self.x.dequantize(x), self.groups)
            mean, variance = self._of_image(x) if self.spatial else self._of_pixels(real)
            factor = 1 / np.sqrt(variance + np.float32(self.epsilon))
            return self.formula(join((real - mean) * factor))

    def _of_pixels(self, real: Array) -> tuple[Array, Array]:
        count = np.float32(real.shape[-1])
        mean = fold("sum", real) / count if self.centered else np.zeros(1, np.float32)
        return mean, fold("sum", np.square(real - mean)) / count

    def _of_image(self, x: Array) -> tuple[Array, Array]:
        """Each channel's sums are exact. They are scaled and added in float64, in order."""
        steps, scale = x.astype(np.int64) - self.x.zero_point, self.x.scale.astype(np.float64)

        def average(powers: Array, unit: Array) -> Array:
            terms = split(powers.sum(axis=(1, 2), keepdims=True) * unit, self.groups)
            return np.asarray(terms.cumsum(axis=-1)[..., -1:] / (x[0].size // self.groups))

        mean = average(steps, scale) if self.centered else np.zeros(1)
        variance = np.maximum(average(steps * steps, scale * scale) - mean * mean, 0)
        return mean.astype(np.float32), variance.astype(np.float32)

    def output_size(self, x: Size) -> Size:
        expect_quantization("x", self.x, x[2])
        run_length(x[2], self.groups)
        if not float(_FLOAT32.tiny) <= self.epsilon <= float(_FLOAT32.max):
            raise ValueError("epsilon must be a positive float32")
        if x[0] * x[1] > _MOST_PIXELS:
            raise ValueError("its sums could overflow int64")
        self.formula.check(1, x[2])
        return x

    def check_dtypes(self, *inputs: np.dtype[Any]) -> None:
        expect_dtypes(inputs, x=self.x)


class Reduce(Layer, wire_name="reduce"):
    """The "sum" or the "max" of each of `groups` runs of channels."""

    x: Quantization
    operation: str
    groups: int
    formula: Formula

    @classmethod
    def of(cls, x: Quantization, kind: str, groups: int, formula: Formula) -> Self:
        return cls(x, kind, groups, formula)

    def __call__(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.formula(
                join(fold(self.operation, split(self.x.dequantize(x), self.groups)))
            )

    def output_size(self, x: Size) -> Size:
        if self.operation not in FOLDS:
            raise ValueError(f"no reduction is called {self.operation!r}")
        expect_quantization("x", self.x, x[2])
        run_length(x[2], self.groups)
        self.formula.check(1, self.groups)
        return (*x[:2], self.groups)

    def check_dtypes(self, *inputs: np.dtype[Any]) -> None:
        expect_dtypes(inputs, x=self.x)


class Softmax(Layer, wire_name="softmax"):
    """`softmax(x + bias + mask)` over each of `groups` runs of channels.

    `bias` is (height or 1, width or 1, channels). `mask` describes a second input, of
    (height or 1, width or 1, one run), whose lowest code means masked out.
    """

    x: Quantization
    groups: int
    bias: NDArray[np.float32] | None
    mask: Quantization | None
    formula: Formula

    @classmethod
    def of(
        cls,
        x: Quantization,
        groups: int,
        bias: Array | None,
        mask: Quantization | None,
        formula: Formula,
    ) -> Self:
        return cls(x, groups, finite_bias(bias), mask, formula)

    def __call__(self, x: Array, *mask: Array) -> Array:
        with np.errstate(all="ignore"):
            logits = split(self.x.dequantize(x), self.groups)
            bias = None if self.bias is None else split(self.bias, self.groups)
            powers = exponentials(logits, bias, self.mask, *(m[..., None, :] for m in mask))
            return self.formula(join(powers * (1 / fold("sum", powers))))

    def output_size(self, x: Size, *mask: Size) -> Size:
        expect_quantization("x", self.x, x[2])
        expect_bias(self.bias, x)
        expect_mask(self.mask, mask, (*x[:2], run_length(x[2], self.groups)))
        self.formula.check(1, x[2])
        return x

    def check_dtypes(self, *inputs: np.dtype[Any]) -> None:
        expect_dtypes(inputs, x=self.x, mask=self.mask)


def exponentials(
    logits: Array, bias: Array | None, mask: Quantization | None, *mask_codes: Array
) -> Array:
    """A softmax's numerators along the last axis. The largest is 1."""
    if mask is not None:
        (codes,) = mask_codes
        offset = mask.dequantize(codes) if bias is None else mask.dequantize(codes) + bias
        offset = minimum(maximum(offset, MASKED), -MASKED)
        bias = np.where(codes == code_range(mask.dtype)[0], MASKED, offset)
    if bias is not None:
        logits = logits + bias
    return exp2((logits - fold("max", logits)) * LOG2_E)


def finite_bias(bias: Array | None) -> NDArray[np.float32] | None:
    """Infinity and float32's lowest value both become `MASKED`."""
    return None if bias is None else np.clip(np.asarray(bias, np.float32), MASKED, -MASKED)


def expect_bias(bias: Array | None, full: Size) -> None:
    if bias is not None:
        expect("bias", bias, np.float32, *bias.shape)
        expect_broadcast("a bias", bias.shape, full)
        if not (np.abs(bias) <= -MASKED).all():
            raise ValueError(f"bias must lie within {-MASKED:.3g} of 0")


def expect_mask(mask: Quantization | None, inputs: tuple[Size, ...], full: Size) -> None:
    if len(inputs) != (mask is not None):
        raise ValueError(f"it takes {'no' if mask is None else 'one'} mask")
    if mask is not None:
        expect_quantization("mask", mask, full[-1])
        expect_broadcast("a mask", inputs[0], full)
