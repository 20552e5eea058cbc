"""Loads compiled models, and runs pipelines built from `op`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.vision.color_formats import ColorFormat
from axfuse.ir.dialects.vision.image import Image, as_image
from axfuse.ir.errors import FormatError
from axfuse.runtime import cv, device_config, display, op, scheduler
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

if TYPE_CHECKING:
    from axfuse.runtime.evaluation.api import evaluate
    from axfuse.runtime.evaluation.report import Evaluation

# File formats plug in here, so that operators and pipelines need not import them.
as_image.register(str | os.PathLike, read_image)
Pipeline._write_package = writer.save

__all__ = [
    "BoardConfig",
    "ClassificationPostamble",
    "ColorFormat",
    "DeviceConfig",
    "Evaluation",
    "FormatError",
    "Image",
    "IncompatibleAxeError",
    "Postamble",
    "TensorInfo",
    "UltralyticsYoloPostamble",
    "cv",
    "device_config",
    "display",
    "evaluate",
    "live",
    "op",
    "profile",
    "scheduler",
]


def __getattr__(name: str) -> Any:
    """Evaluation is imported when it is first used, since most programs only run."""
    if name not in ("evaluate", "Evaluation"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("axfuse.runtime.evaluation.api"), name)
