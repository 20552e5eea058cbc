"""Loads compiled models, and runs pipelines built from `op`."""

import os

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.vision.color_formats import ColorFormat
from axfuse.ir.dialects.vision.image import Image, as_image
from axfuse.ir.errors import FormatError
from axfuse.runtime import cv, device_config, op, scheduler
from axfuse.runtime.device_config import BoardConfig, DeviceConfig
from axfuse.runtime.formats.axe import writer
from axfuse.runtime.formats.manifest import IncompatibleAxeError
from axfuse.runtime.image_files import read_image
from axfuse.runtime.pipeline.base import Pipeline
from axfuse.runtime.pipeline.feeds import live
from axfuse.runtime.postamble.classification import ClassificationPostamble
from axfuse.runtime.postamble.declaration import Postamble
from axfuse.runtime.postamble.yolo import UltralyticsYoloPostamble
from axfuse.runtime.profiling import profile

# File formats plug in here, so that operators and pipelines need not import them.
as_image.register(str | os.PathLike, read_image)
Pipeline._write_package = writer.save

__all__ = [
    "BoardConfig",
    "ClassificationPostamble",
    "ColorFormat",
    "DeviceConfig",
    "FormatError",
    "Image",
    "IncompatibleAxeError",
    "Postamble",
    "TensorInfo",
    "UltralyticsYoloPostamble",
    "cv",
    "device_config",
    "live",
    "op",
    "profile",
    "scheduler",
]
