"""Operators that correct a camera's view. Coordinates afterwards refer to the corrected image."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import cv2
import numpy as np

from axfuse.ir.dialects.vision.color import ColorConvert
from axfuse.ir.dialects.vision.color_formats import CHANNELS, YUV
from axfuse.ir.dialects.vision.geometry import Extent, Geometry, ImageOperator
from axfuse.ir.dialects.vision.image import Image, as_image
from axfuse.ir.dialects.vision.resizing import LONGEST_SIDE, Reframing, Side, resizable
from axfuse.ir.parameters import finite, one_of, optional, several, whole
from axfuse.ir.types import Array, TensorType

Numbers: TypeAlias = tuple[float, ...]
Format: TypeAlias = Annotated[str | None, optional(one_of(*(x for x in CHANNELS if x not in YUV)))]


class Warp(Reframing):
    """Samples bilinearly, and is black outside the image. It converts to `dst_format` first.

    With no `dst_format`, a frame in YUV comes out as BGR, and any other as it was.
    """

    if TYPE_CHECKING:  # Subclasses declare it as their last field.

        @property
        def dst_format(self) -> str | None: ...

    @abstractmethod
    def target(self, extent: Extent) -> Extent:
        """The result's size."""

    @property
    def rebases(self) -> bool:
        return True

    @cached_property
    def _conversion(self) -> ColorConvert | None:
        return ColorConvert(self.dst_format) if self.dst_format else None

    def separated(self) -> tuple[ImageOperator, ...]:
        """The same work, as steps that either convert colours or move pixels."""
        changes: dict[str, Any] = {"dst_format": None}
        return (self._conversion, replace(self, **changes)) if self._conversion else (self,)

    def read(self, source: Any) -> Image:
        return self._conversion.read(source) if self._conversion else as_image(source)

    def apply(self, image: Image) -> Image:
        if self.dst_format or image.color in YUV:
            image = image.convert(self.dst_format or "BGR")
        return super().apply(image)

    def recolor(self, image: Image) -> Image:
        return self.apply(self.read(image))

    def reframe(self, geometry: Geometry) -> Geometry:
        extent = self.target(geometry.extent)
        return Geometry(extent, extent)

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        if self._conversion:
            return super().infer(*self._conversion.infer(x))
        return super().infer(TensorType(x.dtype) if x.color in YUV else x)


def _homography(value: Any) -> Numbers:
    numbers: Numbers = several(finite, 9)(np.array(value, object))
    if not np.linalg.det(np.reshape(numbers, (3, 3))):
        raise ValueError("must be invertible")
    return numbers


class Perspective(Warp, wire_name="perspective"):
    """`matrix` has nine numbers, row by row, and maps the **result's** pixels to the input's."""

    matrix: Annotated[Numbers, _homography] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)
    width: Side = 640
    height: Side = 480
    dst_format: Format = None

    @property
    def fixed_extent(self) -> Extent:
        return self.width, self.height

    def target(self, extent: Extent) -> Extent:
        return self.fixed_extent

    def move(self, pixels: Array) -> Array:
        matrix, flags = np.reshape(self.matrix, (3, 3)), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(resizable(pixels), matrix, self.fixed_extent, flags=flags)


def _camera(value: Any) -> Numbers:
    numbers: Numbers = several(finite)(np.array(value, object))
    if len(numbers) != 4 or min(numbers[:2]) <= 0:
        raise ValueError("must be fx, fy, cx and cy in pixels, with fx and fy above zero")
    return numbers


class BarrelCorrect(Warp, wire_name="barrel_correct"):
    """Undoes a lens's distortion. The coefficients are OpenCV's: `k1 k2 p1 p2 k3`, or more.

    The new camera is by default the old one. A `width` or `height` of 0 is the input's.
    """

    camera_props: Annotated[Numbers, _camera]
    distort_coefs: Annotated[Numbers, several(finite, 4, 5, 8, 12, 14)]
    new_camera_props: Annotated[Numbers | None, optional(_camera)] = None
    width: Annotated[int, whole(0, LONGEST_SIDE)] = 0
    height: Annotated[int, whole(0, LONGEST_SIDE)] = 0
    dst_format: Format = None

    @property
    def fixed_extent(self) -> tuple[int | None, int | None]:
        return self.width or None, self.height or None

    def target(self, extent: Extent) -> Extent:
        return self.width or extent[0], self.height or extent[1]

    def move(self, pixels: Array) -> Array:
        cameras = self.camera_props, self.new_camera_props or self.camera_props
        xs, ys = _lens_maps(cameras, self.distort_coefs, self.target(pixels.shape[1::-1]))
        return cv2.remap(resizable(pixels), xs, ys, cv2.INTER_LINEAR)


@lru_cache(maxsize=16)
def _lens_maps(
    cameras: tuple[Numbers, ...], distortion: Numbers, size: Extent
) -> tuple[Array, Array]:
    """Where each pixel of the result lies in the input."""
    old, new = (np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]) for fx, fy, cx, cy in cameras)
    return cv2.initUndistortRectifyMap(
        old, np.array(distortion), np.eye(3), new, size, cv2.CV_32FC1
    )
