"""Operators that move an image's pixels: resize, letterbox and crop."""

from abc import abstractmethod
from dataclasses import field
from typing import Annotated, TypeAlias

import cv2
import numpy as np

from axfuse.ir.dialects.vision.geometry import Extent, Geometry, ImageOperator
from axfuse.ir.dialects.vision.image import Image
from axfuse.ir.parameters import Flag, one_of, optional, several, whole
from axfuse.ir.types import Array, TensorType

_FILTERS = {
    "nearest": cv2.INTER_NEAREST_EXACT,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4,
}

# A package from a stranger could otherwise ask for an image of any size.
LONGEST_SIDE = 16384
_side = whole(1, LONGEST_SIDE)
Side: TypeAlias = Annotated[int, _side]
OptionalSide: TypeAlias = Annotated[int | None, optional(_side)]


class Reframing(ImageOperator):
    """Changes an image's geometry. It treats every channel alike, in either layout."""

    def apply(self, image: Image) -> Image:
        return image.with_pixels(self.move(image.pixels))

    @abstractmethod
    def move(self, pixels: Array) -> Array:
        """The operator's meaning on a plain HWC or HW array."""

    @property
    @abstractmethod
    def fixed_extent(self) -> tuple[int | None, int | None]:
        """The result's width and height, where they don't depend on the input."""

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        width, height = self.fixed_extent
        if x.shape is None or x.layout not in ("HWC", "CHW"):
            return (x.with_shape(None),)
        if x.layout == "CHW":
            return (x.with_shape((x.shape[0], height, width)),)
        return (x.with_shape((height, width, *x.shape[2:])),)


class Resize(Reframing, wire_name="resize"):
    """To `width` and `height`, or so that the shorter side is `size`. With `fit="cover"`, the image
    keeps its proportions, and just covers `width` x `height`.

    Without `half_pixel_centers`, the first pixels' centres coincide instead of the images' corners.
    """

    width: OptionalSide = None
    height: OptionalSide = None
    size: OptionalSide = None
    half_pixel_centers: Flag = True
    interpolation: Annotated[str, one_of(*_FILTERS, "antialias")] = "bilinear"
    fit: Annotated[str | None, optional(one_of("cover"))] = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        given = [value is not None for value in (self.width, self.height, self.size)]
        if given not in ([True, True, False], [False, False, True]):
            raise ValueError("resize needs either width and height, or size")
        if self.interpolation in ("area", "antialias") and not self.half_pixel_centers:
            raise ValueError(
                f"resize: {self.interpolation} interpolation needs half_pixel_centers=True"
            )

    @property
    def fixed_extent(self) -> tuple[int | None, int | None]:
        return (None, None) if self.fit else (self.width, self.height)

    def target(self, extent: Extent) -> Extent:
        if self.width and self.height and self.fit:
            shrink = min(extent[0] / self.width, extent[1] / self.height)
            return round(extent[0] / shrink), round(extent[1] / shrink)
        if self.width and self.height:
            return self.width, self.height
        width, height = (side * (self.size or 0) // min(extent) for side in extent)
        return width, height

    def move(self, pixels: Array) -> Array:
        extent = pixels.shape[1], pixels.shape[0]
        target = self.target(extent)
        if self.interpolation == "antialias":
            return _antialiased(pixels, target)
        if self.half_pixel_centers or target == extent:
            return resized(pixels, target, _FILTERS[self.interpolation])
        if self.interpolation == "nearest":
            return resized(pixels, target, cv2.INTER_NEAREST)
        to_source = np.array([[extent[0] / target[0], 0, 0], [0, extent[1] / target[1], 0]])
        flags = _FILTERS[self.interpolation] | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            resizable(pixels), to_source, target, None, flags, cv2.BORDER_REPLICATE
        )

    def reframe(self, geometry: Geometry) -> Geometry:
        target = self.target(geometry.extent)
        sx, sy = geometry.extent[0] / target[0], geometry.extent[1] / target[1]
        offset = (0, 0) if self.half_pixel_centers else ((1 - sx) / 2, (1 - sy) / 2)
        return geometry.then(target, (sx, sy), offset)


class Letterbox(Reframing, wire_name="letterbox"):
    """Fits the image inside `width` x `height`, keeping its proportions, and fills the rest.

    `fill_color` is in the image's own channel order. An odd border is wider at the bottom or right.
    With `align="top_left"` all of it is there, and sizes round down, as in YOLOX's training.
    """

    width: Side
    height: Side
    fill_color: Annotated[tuple[int, ...], several(whole(0, 255), 1, 3, 4)] = (114, 114, 114)
    align: Annotated[str | None, optional(one_of("top_left"))] = field(default=None, kw_only=True)

    @property
    def fixed_extent(self) -> Extent:
        return self.width, self.height

    def placement(self, extent: Extent) -> tuple[int, int, int, int]:
        """The left, top, width and height of the image inside the result."""
        scale = min(self.width / extent[0], self.height / extent[1])
        if self.align:
            return 0, 0, max(1, int(extent[0] * scale)), max(1, int(extent[1] * scale))
        width, height = (max(1, round(side * scale)) for side in extent)
        return (self.width - width) // 2, (self.height - height) // 2, width, height

    def fill(self, channels: int) -> tuple[int, ...]:
        if channels > 4:
            raise ValueError(f"letterbox takes up to 4 channels, not {channels}; use resize")
        colour = self.fill_color * 3 if len(self.fill_color) == 1 else self.fill_color
        return (*colour, *[255] * channels)[:channels]

    def move(self, pixels: Array) -> Array:
        left, top, width, height = self.placement((pixels.shape[1], pixels.shape[0]))
        borders = top, self.height - height - top, left, self.width - width - left
        fill = self.fill(np.atleast_3d(pixels).shape[2])
        inner = resized(pixels, (width, height))
        return cv2.copyMakeBorder(inner, *borders, cv2.BORDER_CONSTANT, value=fill)

    def reframe(self, geometry: Geometry) -> Geometry:
        left, top, width, height = self.placement(geometry.extent)
        sx, sy = geometry.extent[0] / width, geometry.extent[1] / height
        return geometry.then(self.fixed_extent, (sx, sy), (-left * sx, -top * sy))


class CenterCrop(Reframing, wire_name="center_crop"):
    """`size` is one side, or (height, width)."""

    size: Annotated[int | tuple[int, ...], several(whole(1), 1, 2), lambda x: x if x[1:] else x[0]]

    @property
    def fixed_extent(self) -> Extent:
        height, width = (self.size, self.size) if isinstance(self.size, int) else self.size
        return width, height

    def corner(self, extent: Extent) -> tuple[int, int]:
        """The left and top of the crop in its input."""
        width, height = self.fixed_extent
        if width > extent[0] or height > extent[1]:
            raise ValueError(
                f"center_crop cannot take {width}x{height} from an image of "
                f"{extent[0]}x{extent[1]}; resize it first"
            )
        # Halves round to even, as in torchvision.
        return round((extent[0] - width) / 2), round((extent[1] - height) / 2)

    def move(self, pixels: Array) -> Array:
        left, top = self.corner((pixels.shape[1], pixels.shape[0]))
        width, height = self.fixed_extent
        return pixels[top : top + height, left : left + width].copy()

    def reframe(self, geometry: Geometry) -> Geometry:
        return geometry.then(self.fixed_extent, offset=self.corner(geometry.extent))


def resized(pixels: Array, extent: Extent, interpolation: int = cv2.INTER_LINEAR) -> Array:
    return cv2.resize(resizable(pixels), extent, interpolation=interpolation)


def _antialiased(pixels: Array, extent: Extent) -> Array:
    """Pillow's bilinear filter, which widens as it shrinks. torchvision and timm train with it."""
    from PIL import Image as Picture

    if pixels.dtype.name not in ("uint8", "float32"):
        raise ValueError(f"antialias resizes uint8 or float32, not {pixels.dtype}")
    # Pillow would take a fourth channel for opacity, and weigh the others by it.
    is_colour = pixels.dtype == np.uint8 and pixels.shape[2:] == (3,)
    if pixels.ndim == 3 and not is_colour:
        return np.dstack([_antialiased(plane, extent) for plane in pixels.transpose(2, 0, 1)])
    return np.array(Picture.fromarray(pixels).resize(extent, Picture.Resampling.BILINEAR))


def resizable(pixels: Array) -> Array:
    if pixels.dtype.name not in ("uint8", "uint16", "int16", "float32", "float64"):
        raise ValueError(f"an image of {pixels.dtype} cannot be resized; make it uint8 or float32")
    return pixels
