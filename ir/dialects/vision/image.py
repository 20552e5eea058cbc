"""Images: arrays that know their colour format, and conversions from other image types."""

import sys
from functools import singledispatch
from typing import Any, TypeVar

import numpy as np

from axfuse.ir.dialects.vision.color_formats import (
    CHANNELS,
    YUV,
    ColorFormat,
    YuvEncoding,
    converted,
)
from axfuse.ir.types import Array

_T = TypeVar("_T")

_METADATA = ("source", "presentation_timestamp", "decoded_timestamp", "_encoding")


class Image(np.ndarray[Any, np.dtype[Any]]):
    """An array that carries its colour format, its layout (HWC or CHW), and where it came from.

    Arrays derived from it carry none of that, since slicing or arithmetic may have changed it.
    """

    color = ""
    layout = ""
    source = ""
    """The name of its file or stream."""
    presentation_timestamp: int | None = None
    """Microseconds into its stream."""
    decoded_timestamp: int | None = None
    """When it was decoded, in microseconds since 1970."""
    _encoding: YuvEncoding | None = None
    _alpha: Array | None = None
    """Its file's opacity, which only a conversion to RGBA or BGRA brings out."""

    @classmethod
    def from_array(
        cls,
        array: Array,
        color: str | None = None,
        source: str = "",
        like: "Image | None" = None,
        *,
        fallback_color_format: str | None = None,
    ) -> "Image":
        """View an HWC array, or stacked YUV planes, in a format. `like` lends its metadata.

        `color` overrides a format that the array carries; `fallback_color_format` yields to it.
        """
        carried = array.color if isinstance(array, Image) else ""
        image = labelled(_checked(np.asarray(array)), "", "HWC")
        unstated = "GRAY" if image.channels == 1 else "PACKED"
        color = ColorFormat(color or carried or fallback_color_format or unstated).value
        _check_shape(image, color)
        image.color = "" if color == "PACKED" else color
        inherit(image, array if like is None else like)
        image.source = source or image.source
        return image

    @classmethod
    def from_any(
        cls,
        i: Any,
        fallback_color_format: str | None = None,
        source: str = "",
        like: "Image | None" = None,
    ) -> "Image":
        """From an array, a torch tensor, a PIL image or an `Image`."""
        if not cls.is_supported(i):
            raise TypeError(
                f"an image is an array, a PIL image or a torch tensor, not {type(i).__name__}"
            )
        image = as_image(i)
        upright = inherit(labelled(image.pixels, image.color, "HWC"), image)
        return cls.from_array(
            upright, None, source, like, fallback_color_format=fallback_color_format
        )

    @classmethod
    def from_pil(cls, pil: Any, source: str = "", like: "Image | None" = None) -> "Image":
        return cls.from_any(pil, None, source, like)

    @staticmethod
    def is_supported(i: Any) -> bool:
        """Whether `from_any` takes this type."""
        return isinstance(i, np.ndarray) or hasattr(i, "detach") or _is_pil(i)

    @property
    def color_format(self) -> ColorFormat:
        return ColorFormat(self.color or ("GRAY" if self.channels == 1 else "PACKED"))

    def convert(self, color: str) -> "Image":
        """This image in RGB, BGR, RGBA, BGRA or GRAY: itself, if it is so already."""
        src, dst = self.color_format.value, ColorFormat(color).value
        if src == dst:
            return self
        if src == "PACKED":
            raise ValueError(
                "the order of this image's channels is unknown; "
                "state it with Image.from_array(array, format)"
            )
        if dst in YUV or dst == "PACKED":
            raise ValueError(f"images convert to RGB, BGR, RGBA, BGRA or GRAY, not to {dst}")
        image = labelled(converted(self.pixels, src, dst, self._encoding), dst, "HWC")
        if CHANNELS[dst] < 4:
            image._alpha = self._alpha
        elif self._alpha is not None:
            image[..., 3] = self._alpha
        return inherit(image, self)

    def to_numpy(self) -> Array:
        """A plain view, with no copy."""
        return self.view(np.ndarray)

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
        return width, height * 2 // YUV.get(self.color, 2)

    @property
    def width(self) -> int:
        return self.extent[0]

    @property
    def height(self) -> int:
        return self.extent[1]

    def with_pixels(self, pixels: Array) -> "Image":
        """An image of this format and layout, from pixels in HWC order."""
        if pixels.ndim < self.ndim:  # OpenCV drops a channel axis of one.
            pixels = pixels[..., None]
        array = pixels.transpose(2, 0, 1) if self.layout == "CHW" else pixels
        return labelled(array, self.color, self.layout)

    def __array_wrap__(self, array: Array, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return labelled, (self.to_numpy(), self.color, self.layout), vars(self)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)

    def copy(self, order: Any = "C") -> "Image":
        image = super().copy(order)
        vars(image).update(vars(self))
        return image

    def __copy__(self) -> "Image":
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> "Image":
        return self.copy("K")


def labelled(array: Array, color: str, layout: str) -> Image:
    image = array.view(Image)
    image.color, image.layout = color, layout
    return image


def inherit(result: _T, source: Any) -> _T:
    """Give an image the name and the timestamps of the one that it was made from."""
    if isinstance(result, Image) and isinstance(source, Image):
        known = vars(source)
        vars(result).update({key: known[key] for key in _METADATA if key in known})
    return result


@singledispatch
def as_image(source: Any) -> Image:
    """An array, a PIL image or a torch tensor, as an `Image`. The runtime adds file paths."""
    if isinstance(source, Image) and source.layout:
        return source
    if _is_pil(source):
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


def _check_shape(image: Image, color: str) -> None:
    counts = (3, 4) if color == "PACKED" else (CHANNELS[color],)
    if image.channels not in counts:
        raise ValueError(
            f"{color} has {' or '.join(map(str, counts))} channel(s), "
            f"but the shape is {image.shape}"
        )
    rows, width = image.shape[:2]
    if color in YUV and (rows * 2 % YUV[color] or width % 2 or image.dtype != np.uint8):
        raise ValueError(
            f"{color} is uint8 of an even width, with {YUV[color]} rows for every 2 of the "
            f"picture, not {image.dtype} of shape {image.shape}"
        )


def _is_pil(source: Any) -> bool:
    pil = sys.modules.get("PIL.Image")
    return pil is not None and isinstance(source, pil.Image)


def _from_pil(picture: Any) -> Image:
    from PIL import ImageOps

    is_deep = picture.mode.startswith("I;16") or (picture.mode, picture.format) == ("I", "PPM")
    picture = ImageOps.exif_transpose(picture)
    if is_deep:  # Pillow's own conversion would clip these.
        return labelled((np.asarray(picture) >> 8).astype(np.uint8), "GRAY", "HWC")
    if picture.mode in ("I", "F"):
        raise ValueError(f"a PIL image of mode {picture.mode} has no fixed range; make it 8-bit")
    if picture.mode == "L" and not picture.has_transparency_data:
        return labelled(np.asarray(picture), "GRAY", "HWC")
    pixels = np.asarray(picture.convert("RGBA"))
    image = labelled(pixels[..., :3], "RGB", "HWC")
    image._alpha = pixels[..., 3] if picture.has_transparency_data else None
    return image
