"""A float convolution's weights and bias as integers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axfuse.compiler.calibration.covariance import PatchCovariance
from axfuse.compiler.quantization.gptq import STRAY, compensated
from axfuse.ir.dialects.device.layers import INT32_MAX, WIDE_SUM_MAX
from axfuse.ir.dialects.tensor.spatial import Conv
from axfuse.ir.errors import CompileError
from axfuse.ir.types import INT8, Array, Codes, Quantization, code_range

# A channel whose unit would be smaller than this is dead, and all its weights round to 0.
_SMALLEST_UNIT = 1e-36
# This leaves an int16 weight 10 bits.
_MOST_COARSENING = 64


@dataclass(frozen=True, eq=False)
class Weights:
    """Laid out as the device's `Conv` takes them."""

    weight: Codes
    bias: NDArray[np.int32 | np.int64]
    scale: NDArray[np.float64]
    """What one unit of each output channel's sum is worth."""

    def error(self, conv: Conv, x: Quantization) -> Conv:
        """The convolution that gives what rounding has added to the result of `conv`."""
        real = self.weight * self.scale[:, None, None, None] / _input_units(conv, x)
        weight = real.transpose(0, 3, 1, 2) - conv.weight
        return replace(conv, weight=weight, bias=self.bias * self.scale - conv.bias)


def quantize_weights(
    conv: Conv,
    x: Quantization,
    dtype: np.dtype[Any],
    mean: Array,
    patches: PatchCovariance,
    is_thrifty: bool = False,
) -> Weights:
    """Symmetric weights for each output channel, with the scales of the input `x` folded in.

    `mean` is (height, width, in): the mean of what each position of the kernel reads.
    The bias makes up for what rounding the weights adds to the mean of the result.
    Thrifty int16 weights give up a few bits where that keeps the sums in int32, which is quicker.
    """
    exact = _folded(conv, x)
    scale = _scale(exact, conv.bias, x.dtype, dtype)
    if is_thrifty and dtype != INT8:
        coarser = _scale(exact, conv.bias, x.dtype, dtype, INT32_MAX)
        scale = coarser if np.median(coarser / scale) <= _MOST_COARSENING else scale
    exact /= scale[:, None, None, None]
    weight = compensated(exact, patches, x.scale) if dtype == INT8 else np.rint(exact)
    mean_code = (mean / x.scale).clip(-_span(x.dtype), _span(x.dtype))
    if conv.groups > 1:
        mean_code = mean_code.transpose(2, 0, 1)[..., None]
    exact -= weight
    exact *= mean_code
    return _stored(weight, conv.bias / scale + exact.sum(axis=(1, 2, 3)), scale, x.dtype, dtype)


def kept_weights(conv: Conv, x: Quantization) -> Weights:
    """For a layer quantized before: each channel keeps its integers, if int8 holds them."""
    folded = _folded(conv, x)
    step = _grid_step(np.abs(folded).reshape(len(folded), -1))
    scale = np.maximum(_scale(folded, conv.bias, x.dtype, INT8), step)
    return _stored(np.rint(folded / scale[:, None, None, None]), conv.bias / scale, scale, x.dtype)


def _stored(
    weight: Array, bias: Array, scale: Array, codes: np.dtype[Any], dtype: np.dtype[Any] = INT8
) -> Weights:
    sums = np.int32 if codes == dtype == INT8 else np.int64
    return Weights(np.ascontiguousarray(weight, dtype), np.rint(bias).astype(sums), scale)


def _input_units(conv: Conv, x: Quantization) -> Array:
    return x.scale[:, None, None, None] if conv.groups > 1 else x.scale


def _folded(conv: Conv, x: Quantization) -> Array:
    if not (np.isfinite(conv.weight).all() and np.isfinite(conv.bias).all()):
        raise CompileError(f"the weights of {conv.name!r} hold NaN or Inf; export the model again")
    return np.multiply(conv.weight.transpose(0, 2, 3, 1), _input_units(conv, x), dtype=np.float64)


def _grid_step(magnitudes: Array) -> Array:
    """For each row, the finest step that makes all of it int8 codes; 0 where there is none."""
    largest, steps = magnitudes.max(axis=1), np.zeros(len(magnitudes))
    for code in range(127, 0, -1):
        rows = np.flatnonzero((steps == 0) & (largest > 0))
        for columns in (32, None):  # A few weights rule out most steps.
            codes = magnitudes[rows, :columns] * (code / largest[rows, None])
            rows = rows[np.all(np.abs(codes - np.rint(codes)) < 1e-3, axis=1)]
        steps[rows] = largest[rows] / code
    return steps


def _scale(
    folded: Array,
    bias: Array,
    codes: np.dtype[Any],
    dtype: np.dtype[Any],
    limit: int = WIDE_SUM_MAX,
) -> Array:
    """The finest scale at which the weights fit `dtype`, and no sum can overflow."""
    magnitudes = np.abs(folded).reshape(len(folded), -1)
    limit = INT32_MAX if codes == dtype == INT8 else limit
    # Each weight may stray, and correcting the bias adds that much once more.
    room = max(limit - 1 - 2 * _span(codes) * STRAY * magnitudes.shape[1], limit // 4)
    reach = np.abs(bias) + _span(codes) * magnitudes.sum(axis=1)
    scale = np.maximum(magnitudes.max(axis=1) / code_range(dtype)[1], reach / room)
    return np.where(reach > _SMALLEST_UNIT, np.maximum(scale, _SMALLEST_UNIT), 1.0)


def _span(dtype: np.dtype[Any]) -> int:
    lowest, highest = code_range(dtype)
    return highest - lowest
