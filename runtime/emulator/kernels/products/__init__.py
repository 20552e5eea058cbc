"""Products of two activations. One side is packed like weights first, by a launch of its own."""

from axfuse.runtime.emulator.kernels.products import attention, matmul

__all__ = ["attention", "matmul"]
