"""Loads compiled models, and runs pipelines built from `op`."""

from axfuse.ir.device.boundary import TensorInfo
from axfuse.ir.errors import FormatError
from axfuse.ir.vision.image import Image
from axfuse.runtime import op
from axfuse.runtime.profiling import profile

__all__ = ["FormatError", "Image", "TensorInfo", "op", "profile"]
