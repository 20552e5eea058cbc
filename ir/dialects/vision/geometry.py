"""Maps a model's pixel coordinates back to the frame that the user gave.

Image operators describe their effect with `reframe`. In a pipeline, a `Locate` node applies it and
passes the geometry on as a value. For operators that are called one at a time, a `Frame` does.
"""

import warnings
import weakref
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import field
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from axfuse.ir.dialects.vision.color_formats import YUV
from axfuse.ir.dialects.vision.coordinates import Placement
from axfuse.ir.dialects.vision.image import Image, as_image, inherit
from axfuse.ir.operator import Operator, Primitive

Extent: TypeAlias = tuple[int, int]
Pair: TypeAlias = tuple[float, float]


class Geometry(NamedTuple):
    """Point `p` of the current image is `p * scale + offset` in the frame. Pairs are (x, y)."""

    frame: Extent
    extent: Extent
    scale: Pair = (1.0, 1.0)
    offset: Pair = (0.0, 0.0)
    placement: Placement = Placement()
    """Where that frame lies in the whole one, if it is a cascade's crop."""

    def then(self, extent: Extent, scale: Pair = (1, 1), offset: Pair = (0, 0)) -> "Geometry":
        """The geometry of an image whose point `p` is `p * scale + offset` in the current one."""
        (sx, sy), (ox, oy) = self.scale, self.offset
        shift = (offset[0] * sx + ox, offset[1] * sy + oy)
        return Geometry(self.frame, extent, (scale[0] * sx, scale[1] * sy), shift, self.placement)


class ImageOperator(Operator):
    """Takes one image, in any of the forms that users have."""

    @property
    def rebases(self) -> bool:
        """Whether its result replaces the frame as what coordinates refer to, as a warp's does."""
        return False

    def __call__(self, source: Any) -> Any:
        return record_geometry(inherit(self.apply(self.enter(source)), source))

    def enter(self, source: Any) -> Image:
        """Read the input, and update the geometry of any enclosing `frame_context`."""
        image = self.read(source)
        if frame := current_frame.get():
            frame.follow(self, source, image.extent)
        return image

    def read(self, source: Any) -> Image:
        image = as_image(source)
        if image.color in YUV:
            raise ValueError(f"{self.kind()} cannot take {image.color}; put color_convert first")
        return image

    @abstractmethod
    def apply(self, image: Image) -> Any: ...

    def reframe(self, geometry: Geometry) -> Geometry:
        """The geometry of the result, given that of the input."""
        return geometry

    def recolor(self, image: Image) -> Image:
        """An image after this step's change of colour format, and none of its other changes."""
        return image


def recolored(image: Image, steps: Sequence[ImageOperator]) -> Image:
    """The frame that coordinates refer to after these steps, in the colours that they give."""
    for index, step in enumerate(steps):
        precedes_warp = any(later.rebases for later in steps[index + 1 :])
        image = step.apply(step.read(image)) if precedes_warp else step.recolor(image)
    return image


def reframed(geometry: Geometry, steps: Sequence[ImageOperator]) -> Geometry:
    return reduce(lambda so_far, step: step.reframe(so_far), steps, geometry)


class Locate(Primitive):
    """The geometry after `steps`. It needs only the image's size, so fusion leaves it alone.

    `earlier` is the geometry so far, when another operator stands before these steps.
    """

    steps: tuple[ImageOperator, ...] = field(repr=False)
    model_size: Extent | None = field(default=None, repr=False)
    """The input size of the model that takes their result, if it is known."""

    def __post_init__(self) -> None:
        # The last result is cached, since a video's frames all have one size.
        self._latest = (Geometry((0, 0), (0, 0)),) * 2

    def __call__(self, source: Any, earlier: Geometry | None = None) -> Geometry:
        extent = self.steps[0].read(source).extent
        if earlier and earlier.extent != extent:
            raise ValueError(
                f"an operator before {self.steps[0].kind()} has changed the image's size, so "
                "coordinates cannot be mapped back; use resize, letterbox or center_crop for that"
            )
        frame = None if earlier else current_frame.get()
        start = earlier or (frame and frame.geometry_of(source)) or Geometry(extent, extent)
        known, geometry = self._latest
        if known != start:
            geometry = reframed(start, self.steps)
            self._latest = start, geometry
        # Steps that move nothing may follow others that ran earlier in a `frame_context`.
        if frame and geometry == Geometry(extent, extent):
            geometry = frame.geometry or geometry
        if self.model_size not in (None, geometry.extent):
            # No error, since padding at the right or bottom moves nothing.
            warnings.warn(
                "an operator of your own changes the image's size before the model, and "
                "to_image_space cannot undo that, so coordinates are wrong unless it only pads "
                "the right and bottom; use resize, letterbox or center_crop",
                stacklevel=1,
            )
        return geometry


class Frame:
    """Follows the geometry of operators that are called one at a time."""

    def __init__(self, source: Any) -> None:
        self.source, self.image = source, as_image(source)
        placement = getattr(source, "placement", Placement())
        self.start = Geometry(self.image.extent, self.image.extent, placement=placement)
        self.geometry: Geometry | None = self.start
        self.outer_geometry: Geometry | None = self.geometry
        """The same, but it leaves crops aside."""
        self.keypoint_cols: tuple[int, ...] = ()
        """The keypoint columns of the decoder that ran last."""
        self._steps: list[ImageOperator] = []
        self._in_crop = False
        self._whole: Image | None = None
        self._images: dict[int, tuple[weakref.ref[Image], Geometry | None]] = {}

    def record(self, image: Image) -> None:
        """Remember an image's geometry, since other images may be made before it is used."""
        self._images[id(image)] = weakref.ref(image), self.geometry

    def geometry_of(self, source: Any) -> Geometry | None:
        image, geometry = self._images.get(id(source), (None, None))
        return geometry if image and image() is source else None  # An id may be used again.

    def follow(self, step: ImageOperator, source: Any, extent: Extent) -> None:
        if source is self.source:
            start = self.start._replace(frame=extent, extent=extent)
            self.geometry, self._steps, self._in_crop = start, [], False
        elif known := self.geometry_of(source):
            self.geometry = known
        elif self.geometry is None or self.geometry.extent != extent:
            self.geometry = self.start if extent == self.start.extent else None
        self.geometry = self.geometry and step.reframe(self.geometry)
        if not self._in_crop:
            self._steps.append(step)
            self._whole, self.outer_geometry = None, self.geometry

    @property
    def input(self) -> Any:
        """The image that `frame_context` was given."""
        return self.source

    def whole(self) -> Image:
        """The frame, in the colours that the operators so far have given it."""
        if self._whole is None:
            self._whole = recolored(self.image, self._steps)
        return self._whole

    def enter_crop(self, crop: Image, placement: Placement) -> None:
        """The operators that follow work on this crop, and coordinates refer to it."""
        self.geometry = Geometry(crop.extent, crop.extent, placement=placement)
        self._in_crop = True
        self.record(crop)


current_frame: ContextVar[Frame | None] = ContextVar("current_frame", default=None)


@contextmanager
def frame_context(image: Any) -> Iterator[Frame]:
    """Lets operators that are called one at a time share the frame and its geometry."""
    token = current_frame.set(frame := Frame(image))
    try:
        yield frame
    finally:
        current_frame.reset(token)


def record_geometry(result: Any) -> Any:
    """Inside a `frame_context`, remember the geometry of an image operator's result."""
    if (frame := current_frame.get()) and isinstance(result, Image):
        frame.record(result)
    return result


def restore_geometry(inputs: Sequence[Any]) -> None:
    """Inside a `frame_context`, make the geometry of a model's first image the current one."""
    if frame := current_frame.get():
        frame.geometry = next(filter(None, map(frame.geometry_of, inputs)), frame.geometry)


def current_geometry() -> Geometry | None:
    frame = current_frame.get()
    return frame.geometry if frame else None


def split_geometry(arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], Geometry | None]:
    """An operator's own arguments, and the geometry that a pipeline appends or a frame holds."""
    geometry = current_geometry()
    if arguments and isinstance(arguments[-1], Geometry):
        arguments, geometry = arguments[:-1], arguments[-1]
    # The interpreter spreads a tuple of results into arguments only when it is the sole input.
    is_unspread = len(arguments) == 1 and type(arguments[0]) is tuple
    return arguments[0] if is_unspread else arguments, geometry
