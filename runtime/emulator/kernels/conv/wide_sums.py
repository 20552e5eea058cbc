"""What the kernels for int16 operands share: the type that holds a convolution's exact sums."""

from typing import Any

import numpy as np

from axfuse.ir.dialects.device.layers import INT32_MAX, Conv
from axfuse.ir.types import Array, code_range
from axfuse.runtime.emulator.buffers import View, constant, zero_padded


def sum_dtype(conv: Conv) -> np.dtype[Any]:
    """int32 if these weights keep every sum within it, and else float64, which is exact too."""
    lowest, highest = code_range(conv.zero_point.dtype)
    zero = conv.zero_point.astype(np.int64)
    reach = _weighted(conv, np.abs(conv.weight), np.maximum(highest - zero, zero - lowest))
    return np.dtype(np.int32 if (reach + np.abs(conv.bias) <= INT32_MAX).all() else np.float64)


def folded_bias(conv: Conv, dtype: np.dtype[Any], size: int) -> View:
    """The bias that lets a kernel multiply codes as they are. In int32 it may wrap around."""
    bias = conv.bias - _weighted(conv, conv.weight, conv.zero_point.astype(np.int64))
    return constant(zero_padded(bias.astype(dtype), size))


def _weighted(conv: Conv, weight: Array, pixel: Array) -> Array:
    """The sums of `weight` over an input whose pixels are all the same."""
    total: Array = weight.sum(axis=(1, 2), dtype=np.int64)
    return total[:, 0] * pixel if conv.depthwise else total @ pixel
