"""Images: arrays that know their colour format, and conversions from other image types."""

import sys
from functools import singledispatch
from typing import Any

import numpy as np

from axfuse.ir.types import Array

CHANNELS = {"RGB": 3, "BGR": 3, "RGBA": 4, "BGRA": 4, "GRAY": 1, "NV12": 1, "I420": 1}
PLANAR = ("NV12", "I420")


class Image(np.ndarray[Any, np.dtype[Any]]):
    """An array that carries its colour format and layout, HWC or CHW.

    Arrays derived from it carry neither, since slicing or arithmetic may have changed them.
    """

    color = ""
    layout = ""

    @classmethod
    def from_array(cls, array: Array, color: str) -> "Image":
        """View an HWC array as RGB, BGR, RGBA, BGRA or GRAY, or stacked planes as NV12 or I420."""
        color = str(color).upper()
        if color not in CHANNELS:
            raise ValueError(f"unknown colour format {color!r}; use one of {', '.join(CHANNELS)}")
        image = labelled(_checked(np.asarray(array)), color, "HWC")
        height, width = image.shape[:2]
        if image.channels != CHANNELS[color]:
            raise ValueError(
                f"{color} has {CHANNELS[color]} channel(s), but the shape is {image.shape}"
            )
        if color in PLANAR and (height % 3 or width % 2 or image.dtype != np.uint8):
            raise ValueError(
                f"{color} is uint8 of shape (height * 3 / 2, width), with an even height and "
                f"width, not {image.dtype} of shape {image.shape}"
            )
        return image

    @property
    def pixels(self) -> Array:
        """A plain view in HWC order, or HW for an image with no channel axis."""
        array = self.view(np.ndarray)
        return array.transpose(1, 2, 0) if self.layout == "CHW" else array

    @property
    def channels(self) -> int:
        return 1 if self.ndim == 2 else int(self.shape[0 if self.layout == "CHW" else 2])

    @property
    def extent(self) -> tuple[int, int]:
        """Width and height."""
        height, width = self.shape[1:] if self.layout == "CHW" else self.shape[:2]
        return width, height * 2 // 3 if self.color in PLANAR else height

    def with_pixels(self, pixels: Array) -> "Image":
        """An image of this format and layout, from pixels in HWC order."""
        if pixels.ndim < self.ndim:  # OpenCV drops a channel axis of one.
            pixels = pixels[..., None]
        array = pixels.transpose(2, 0, 1) if self.layout == "CHW" else pixels
        return labelled(array, self.color, self.layout)

    def __array_wrap__(self, array: Array, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return labelled, (self.view(np.ndarray), self.color, self.layout)

    def copy(self, order: Any = "C") -> "Image":
        return labelled(super().copy(order), self.color, self.layout)

    def __copy__(self) -> "Image":
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> "Image":
        return self.copy("K")


def labelled(array: Array, color: str, layout: str) -> Image:
    image = array.view(Image)
    image.color, image.layout = color, layout
    return image


@singledispatch
def as_image(source: Any) -> Image:
    """An array, a PIL image or a torch tensor, as an `Image`. The runtime adds file paths."""
    if isinstance(source, Image) and source.layout:
        return source
    if (pil := sys.modules.get("PIL.Image")) and isinstance(source, pil.Image):
        return _from_pil(source)
    is_torch = hasattr(source, "detach")
    if not is_torch and not isinstance(source, np.ndarray):
        hint = " (cv2.imread returns None for a file that it can't read)" if source is None else ""
        raise TypeError(
            "an image is an array, a PIL image, a torch tensor or a path, "
            f"not {type(source).__name__}{hint}"
        )
    array = _checked(np.asarray(source.detach().cpu() if is_torch else source))
    if array.ndim == 2 or array.shape[2] <= 4 or array.shape[0] > 4:
        return labelled(array, "", "HWC")
    if is_torch and array.dtype == np.uint8 and len(array) == 3:  # As torchvision reads files.
        return labelled(array.transpose(1, 2, 0), "RGB", "HWC")
    return labelled(array, "", "CHW")


def _checked(array: Array) -> Array:
    if array.ndim not in (2, 3) or array.size == 0 or array.dtype.kind not in "uif":
        raise ValueError(
            "an image is a numeric array of shape (height, width, channels) or (height, width), "
            f"not {array.dtype} of shape {array.shape}"
        )
    return array


def _from_pil(picture: Any) -> Image:
    from PIL import ImageOps

    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I;16"):  # Pillow's own conversion would clip these.
        return labelled((np.asarray(picture) >> 8).astype(np.uint8), "GRAY", "HWC")
    if picture.mode in ("I", "F"):
        raise ValueError(f"a PIL image of mode {picture.mode} has no fixed range; make it 8-bit")
    if picture.mode == "L":
        return labelled(np.asarray(picture), "GRAY", "HWC")
    return labelled(np.asarray(picture.convert("RGBA"))[..., :3], "RGB", "HWC")
