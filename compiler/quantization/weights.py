"""A float convolution's weights and bias as integers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from axfuse.ir.device.layers import INT32_MAX
from axfuse.ir.errors import CompileError
from axfuse.ir.tensor.spatial import Conv
from axfuse.ir.types import Array


@dataclass(frozen=True, eq=False)
class Weights:
    """Laid out as the device's `Conv` takes them."""

    weight: NDArray[np.int8]
    bias: NDArray[np.int32]
    scale: NDArray[np.float64]
    """What one unit of each output channel's sum is worth."""


def quantize_weights(conv: Conv, input_scale: Array, input_mean: Array) -> Weights:
    """Symmetric weights for each output channel, with the input's scales folded in.

    `input_mean` is (height, width, in): the mean of what each position of the kernel reads.
    The bias makes up for what rounding the weights adds to the mean of the result.
    """
    if not (np.isfinite(conv.weight).all() and np.isfinite(conv.bias).all()):
        raise CompileError(f"the weights of {conv.name!r} hold NaN or Inf; export the model again")
    mean_code = input_mean / input_scale
    if conv.groups > 1:
        input_scale = input_scale[:, None, None, None]
        mean_code = mean_code.transpose(2, 0, 1)[..., None]
    folded = conv.weight.transpose(0, 2, 3, 1).astype(np.float64) * input_scale
    scale = _scale(np.abs(folded).reshape(len(folded), -1), conv.bias.astype(np.float64))
    exact = folded / scale[:, None, None, None]
    weight = np.rint(exact)
    drift = ((weight - exact) * mean_code.clip(-255, 255)).sum(axis=(1, 2, 3))
    bias = np.rint(conv.bias / scale - drift)
    return Weights(np.ascontiguousarray(weight, np.int8), bias.astype(np.int32), scale)


def _scale(magnitudes: Array, bias: Array) -> NDArray[np.float64]:
    """The finest scale at which the weights fit int8, and every possible sum fits int32."""
    # Rounding at most doubles a weight, and correcting the bias adds that much once more.
    reach = np.abs(bias) + 3 * 255 * magnitudes.sum(axis=1)
    scale = np.maximum(magnitudes.max(axis=1) / 127, reach / (INT32_MAX - 1))
    return np.where(scale > 0, scale, 1.0)
