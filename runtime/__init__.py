"""Loads compiled models, and runs pipelines built from `op`."""

from axfuse.ir.device.boundary import TensorInfo
from axfuse.ir.errors import FormatError
from axfuse.ir.vision.image import Image
from axfuse.runtime import op
from axfuse.runtime.postamble.classification import ClassificationPostamble
from axfuse.runtime.postamble.declaration import Postamble
from axfuse.runtime.postamble.yolo import UltralyticsYoloPostamble
from axfuse.runtime.profiling import profile

__all__ = [
    "ClassificationPostamble",
    "FormatError",
    "Image",
    "Postamble",
    "TensorInfo",
    "UltralyticsYoloPostamble",
    "op",
    "profile",
]
