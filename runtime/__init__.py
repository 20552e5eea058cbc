"""Loads compiled models, and runs pipelines built from `op`."""

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.vision.image import Image
from axfuse.ir.errors import FormatError
from axfuse.runtime import device_config, op, scheduler
from axfuse.runtime.device_config import BoardConfig, DeviceConfig
from axfuse.runtime.formats.manifest import IncompatibleAxeError
from axfuse.runtime.pipeline.sources import live
from axfuse.runtime.postamble.classification import ClassificationPostamble
from axfuse.runtime.postamble.declaration import Postamble
from axfuse.runtime.postamble.yolo import UltralyticsYoloPostamble
from axfuse.runtime.profiling import profile

__all__ = [
    "BoardConfig",
    "ClassificationPostamble",
    "DeviceConfig",
    "FormatError",
    "Image",
    "IncompatibleAxeError",
    "Postamble",
    "TensorInfo",
    "UltralyticsYoloPostamble",
    "device_config",
    "live",
    "op",
    "profile",
    "scheduler",
]
