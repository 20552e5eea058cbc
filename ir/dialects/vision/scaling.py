"""Operators that turn an image into a model's tensor: layout, dtype and per-channel arithmetic."""

from abc import abstractmethod
from typing import Annotated, Any, TypeAlias

import numpy as np

from axfuse.ir.dialects.vision.geometry import ImageOperator
from axfuse.ir.dialects.vision.image import Image, labelled
from axfuse.ir.parameters import Flag, finite, nonzero, one_of, several
from axfuse.ir.types import Array, TensorType

Layout: TypeAlias = Annotated[str, one_of("CHW", "HWC")]
Addends: TypeAlias = Annotated[tuple[float, ...], several(finite, 1, 2, 3, 4)]
Divisors: TypeAlias = Annotated[tuple[float, ...], several(nonzero, 1, 2, 3, 4)]


class PerChannel(ImageOperator):
    """Each result depends only on one element and its channel, so on uint8 this is a table."""


class ToImageTensor(PerChannel, wire_name="to_image_tensor"):
    """HWC to CHW, unscaled."""

    def apply(self, image: Image) -> Image:
        planes = np.atleast_3d(image.pixels).transpose(2, 0, 1)
        return labelled(np.ascontiguousarray(planes), image.color, "CHW")

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        shape: tuple[int | None, ...] = (None, None, None)
        if x.shape and len(x.shape) == 3 and x.layout:
            shape = x.shape if x.layout == "CHW" else (x.shape[2], *x.shape[:2])
        return (TensorType(x.dtype, shape, "CHW", x.color),)


class ToTensor(PerChannel, wire_name="to_tensor"):
    """HWC uint8 to CHW float32 in 0..1."""

    def apply(self, image: Image) -> Image:
        if image.dtype != np.uint8:
            raise ValueError(
                f"to_tensor takes uint8 pixels, not {image.dtype}; "
                "use to_image_tensor for an image that is scaled already"
            )
        planes = ToImageTensor().apply(image)
        return labelled(planes / np.float32(255), image.color, "CHW")

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return ToImageTensor().infer(x.with_dtype(np.float32))


def _numeric_dtype(value: Any) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(value)
    except TypeError:
        dtype = np.dtype(object)
    if value is None or dtype.kind not in "uif":
        raise ValueError("must be a NumPy integer or float type")
    return dtype


class ToDtype(PerChannel, wire_name="to_dtype"):
    """With `scale`, an integer type's 0..max stands for 0..1. Integers round and saturate."""

    dtype: Annotated[Any, _numeric_dtype] = np.dtype(np.float32)
    scale: Flag = False

    def apply(self, image: Image) -> Image:
        x: Array = image.view(np.ndarray)
        if self.scale and x.dtype != self.dtype:
            if x.dtype.kind != "f":
                x = x / np.float32(np.iinfo(x.dtype).max)
            if self.dtype.kind != "f":
                x = x * np.float64(np.iinfo(self.dtype).max)
        if self.dtype.kind != "f" and not np.can_cast(x.dtype, self.dtype):
            limits = np.iinfo(self.dtype)
            x = np.clip(np.rint(x.astype(np.float64)), limits.min, limits.max)
        return labelled(x.astype(self.dtype), image.color, image.layout)

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return (x.with_dtype(self.dtype),)


class Affine(PerChannel):
    """Float32 arithmetic with two vectors, each of one value or one for each channel."""

    layout = "CHW"  # Subclasses declare it as their last field.

    @property
    @abstractmethod
    def vectors(self) -> tuple[tuple[float, ...], tuple[float, ...]]: ...

    @property
    def _counts(self) -> set[int]:
        return set(map(len, self.vectors)) - {1}

    def read(self, source: Any) -> Image:
        image = super().read(source)
        # The shape of a very narrow tensor fits both layouts, so the declared one decides.
        is_bare = image is not source and image.dtype.kind == "f" and image.ndim == 3
        if is_bare and self.layout == "CHW" and self._counts == {len(image)}:
            return labelled(image, "", "CHW")
        return image

    def operands(self, image: Image) -> list[Array]:
        """The image and each vector, in float32 and shaped to broadcast."""
        if self._counts and image.layout != self.layout:
            raise ValueError(
                f"{self.kind()} has layout={self.layout!r}, but its input is {image.layout}; "
                f"pass layout={image.layout!r}"
            )
        if self._counts - {image.channels}:
            raise ValueError(
                f"{self.kind()} has values for {' and '.join(map(str, self._counts))} channels, "
                f"but the image has {image.channels}"
            )
        shape = (-1, 1, 1) if image.layout == "CHW" else (-1,)
        vectors = (np.array(vector, np.float32).reshape(shape) for vector in self.vectors)
        return [np.asarray(image, np.float32), *vectors]

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return (x.with_dtype(np.float32),)


class Normalize(Affine, wire_name="normalize"):
    """`(x - mean) / std`, in float32."""

    mean: Addends
    std: Divisors
    layout: Layout = "CHW"

    @property
    def vectors(self) -> tuple[Addends, Divisors]:
        return self.mean, self.std

    def apply(self, image: Image) -> Image:
        x, mean, std = self.operands(image)
        return labelled((x - mean) / std, image.color, image.layout)


class LinearScaling(Affine, wire_name="linear_scaling"):
    """`x / scale + shift`, in float32."""

    scale: Divisors
    shift: Addends = (0.0,)
    layout: Layout = "CHW"

    @property
    def vectors(self) -> tuple[Divisors, Addends]:
        return self.scale, self.shift

    def apply(self, image: Image) -> Image:
        x, scale, shift = self.operands(image)
        return labelled(x / scale + shift, image.color, image.layout)


class ContrastNormalize(ImageOperator, wire_name="contrast_normalize"):
    """The image's minimum becomes 0 and its maximum 1, in float32. A flat image becomes 0."""

    def apply(self, image: Image) -> Image:
        x = np.asarray(image, np.float32)
        x = x - x.min()
        return labelled(x / (x.max() or np.float32(1)), image.color, image.layout)

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return (x.with_dtype(np.float32),)
