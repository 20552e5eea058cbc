"""Checks that the OpenCL kernel resizes exactly as OpenCV does."""

from functools import lru_cache

import numpy as np

from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.types import Array
from axfuse.runtime.kernels.opencl.gather import TABLE_SIZE, Program
from axfuse.runtime.kernels.taps import equals_opencv, taps


def in_bytes(columns: Array, channels: int, channel: int) -> Array:
    """Convert column taps from pixel positions to the byte offsets of one channel."""
    moved = columns * (channels, channels, 1, 1) + (channel, channel, 0, 0)
    return np.where(columns[:, :1] < 0, columns, moved)


def resize(program: Program, pixels: Array, target: Extent) -> Array:
    """Resize an HWC array: the kernel with identity tables."""
    height, width, channels = pixels.shape
    rows, columns = taps((width, height), target)
    return program.gather(
        np.stack([rows] * channels, axis=1),
        np.stack([in_bytes(columns, channels, channel) for channel in range(channels)], axis=1),
        np.tile(np.arange(TABLE_SIZE).astype(np.uint8), (channels, 1)),
    )(pixels)


@lru_cache(maxsize=4096)
def matches_opencv(program: Program, extent: Extent, channels: int, target: Extent) -> bool:
    return equals_opencv(lambda noise: resize(program, noise, target), extent, channels, target)
