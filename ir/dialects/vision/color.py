"""Conversion between colour formats."""

import warnings
from typing import Annotated, Any

from axfuse.ir.dialects.vision.color_formats import CHANNELS, YUV
from axfuse.ir.dialects.vision.geometry import ImageOperator
from axfuse.ir.dialects.vision.image import Image, as_image
from axfuse.ir.parameters import one_of, optional
from axfuse.ir.types import TensorType

_ASSUMED = {1: "GRAY", 3: "BGR", 4: "BGRA"}


class ColorConvert(ImageOperator, wire_name="color_convert"):
    """A format that the image carries wins over `src`."""

    dst: Annotated[str, one_of(*(color for color in CHANNELS if color not in YUV))]
    src: Annotated[str | None, optional(one_of(*CHANNELS))] = None

    def __post_init__(self) -> None:
        # Snapshots share this set, so a pipeline warns once however often it is lowered.
        self._warned: set[str] = getattr(self, "_warned", set())

    def read(self, source: Any) -> Image:
        image = as_image(source)
        if image.layout == "CHW":
            raise ValueError(
                f"color_convert takes HWC images, not a CHW one of shape {image.shape}; "
                "put it before to_tensor, or transpose the image"
            )
        if image.color:
            return image
        color = self.src or _ASSUMED.get(image.channels, "BGR")
        image = Image.from_array(image, color)
        if not self.src and color != "GRAY" and color not in self._warned:
            self._warned.add(color)
            warnings.warn(
                f"color_convert assumes that a bare array is {color}, as OpenCV reads it; "
                "pass src=, or use Image.from_array(array, format)",
                stacklevel=1,
            )
        return image

    def apply(self, image: Image) -> Image:
        return image.convert(self.dst)

    def recolor(self, image: Image) -> Image:
        return self.apply(self.read(image))

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        size = x.shape[:2] if x.shape and x.color else (None, None)
        shape = None if self.dst == "GRAY" else (*size, CHANNELS[self.dst])
        return (TensorType(x.dtype, shape, "HWC", self.dst),)
