"""A float convolution's weights and bias as integers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from axfuse.compiler.calibration.covariance import PatchCovariance
from axfuse.compiler.quantization.gptq import STRAY, round_weights
from axfuse.ir.dialects.device.layers import INT32_MAX
from axfuse.ir.dialects.tensor.spatial import Conv
from axfuse.ir.errors import CompileError
from axfuse.ir.types import Array


@dataclass(frozen=True, eq=False)
class Weights:
    """Laid out as the device's `Conv` takes them."""

    weight: NDArray[np.int8]
    bias: NDArray[np.int32]
    scale: NDArray[np.float64]
    """What one unit of each output channel's sum is worth."""


def quantize_weights(
    conv: Conv, input_scale: Array, input_mean: Array, patches: PatchCovariance
) -> Weights:
    """Symmetric weights for each output channel, with the input's scales folded in.

    `input_mean` is (height, width, in): the mean of what each position of the kernel reads.
    The bias makes up for what rounding the weights adds to the mean of the result.
    """
    _require_finite(conv)
    mean_code = input_mean / input_scale
    units = input_scale
    if conv.groups > 1:
        units = input_scale[:, None, None, None]
        mean_code = mean_code.transpose(2, 0, 1)[..., None]
    folded = conv.weight.transpose(0, 2, 3, 1).astype(np.float64) * units
    scale = _scale(np.abs(folded).reshape(len(folded), -1), conv.bias.astype(np.float64))
    exact = folded / scale[:, None, None, None]
    weight = round_weights(exact, patches, input_scale)
    drift = ((weight - exact) * mean_code.clip(-255, 255)).sum(axis=(1, 2, 3))
    bias = np.rint(conv.bias / scale - drift)
    return Weights(np.ascontiguousarray(weight, np.int8), bias.astype(np.int32), scale)


def kept_weights(conv: Conv, input_scale: Array) -> Weights:
    """For a layer quantized before: each channel keeps its integers, if int8 holds them."""
    _require_finite(conv)
    units = input_scale[:, None, None, None] if conv.groups > 1 else input_scale
    folded = conv.weight.transpose(0, 2, 3, 1).astype(np.float64) * units
    magnitudes = np.abs(folded).reshape(len(folded), -1)
    scale = np.maximum(_scale(magnitudes, conv.bias.astype(np.float64)), _grid_step(magnitudes))
    weight = np.ascontiguousarray(np.rint(folded / scale[:, None, None, None]), np.int8)
    return Weights(weight, np.rint(conv.bias / scale).astype(np.int32), scale)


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


def _require_finite(conv: Conv) -> None:
    if not (np.isfinite(conv.weight).all() and np.isfinite(conv.bias).all()):
        raise CompileError(f"the weights of {conv.name!r} hold NaN or Inf; export the model again")


def _scale(magnitudes: Array, bias: Array) -> NDArray[np.float64]:
    """The finest scale at which the weights fit int8, and every possible sum fits int32."""
    # Each weight may stray, and correcting the bias adds that much once more.
    room = max(INT32_MAX - 1 - 2 * 255 * STRAY * magnitudes.shape[1], INT32_MAX // 4)
    reach = np.abs(bias) + 255 * magnitudes.sum(axis=1)
    scale = np.maximum(magnitudes.max(axis=1) / 127, reach / room)
    return np.where(scale > 0, scale, 1.0)
