"""Preprocessing as one resize in uint8, and one pass through a table for each channel."""

from dataclasses import dataclass, field
from functools import reduce
from itertools import takewhile
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.vision.color import ColorConvert
from axfuse.ir.dialects.vision.geometry import Extent, Geometry, ImageOperator, recolored, reframed
from axfuse.ir.dialects.vision.image import Image, labelled
from axfuse.ir.dialects.vision.resizing import Reframing
from axfuse.ir.dialects.vision.scaling import PerChannel
from axfuse.ir.operator import Operator, Primitive
from axfuse.ir.types import Array, TensorType


class ImageChain(Primitive, ImageOperator):
    """Image operators whose `PerChannel` steps could all come last, as a table for each channel."""

    steps: tuple[ImageOperator, ...]

    @property
    def rebases(self) -> bool:
        return any(step.rebases for step in self.steps)

    def read(self, source: Any) -> Image:
        return self.steps[0].read(source)

    def apply(self, image: Image) -> Any:
        return reduce(lambda x, step: step.apply(step.read(x)), self.steps, image)

    def reframe(self, geometry: Geometry) -> Geometry:
        return reframed(geometry, self.steps)

    def recolor(self, image: Image) -> Image:
        return recolored(image, self.steps)

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return (reduce(lambda so_far, step: step.infer(so_far)[0], self.steps, x),)

    def levels(self, channels: int) -> Image:
        """The lookup tables, as an image of one column: row `v` is the result for value `v`."""
        ramp = np.arange(256, dtype=np.uint8).repeat(channels).reshape(256, 1, channels)
        before = list(takewhile(lambda step: not isinstance(step, PerChannel), self.steps))
        colors = [step.dst for step in before if isinstance(step, ColorConvert)]
        image = Image.from_array(ramp, colors[-1]) if colors else labelled(ramp, "", "HWC")
        # A later channel swap must permute the tables too.
        steps = tuple(x for x in self.steps[len(before) :] if not isinstance(x, Reframing))
        result: Image = ImageChain(steps).apply(image)
        return result


@dataclass(frozen=True)
class Sampling:
    """Pixel (y, x) of a channel comes from `channel` at (top + y * down, left + x * across)."""

    channel: int
    top: int = 0
    left: int = 0
    down: int = 1
    across: int = 1


class ImageToDevice(Primitive, ImageOperator):
    """From a frame to the device's padded buffer: `chain`, and then the model's `input_steps`.

    When the chain's pixel steps leave a uint8 image of `extent` and `channels`, device channel `c`
    is `tables[c]` of the pixels that `samplings[c]` picks. The kernel works that way.
    """

    chain: ImageChain
    input_steps: tuple[Operator, ...] = field(repr=False)
    info: TensorInfo = field(repr=False)
    extent: Extent = field(repr=False)
    channels: int = field(repr=False)
    samplings: tuple[Sampling, ...] = field(repr=False)
    tables: Array = field(repr=False)
    policy: str = field(default="cpu", repr=False)
    """The policy given to `optimized()`, which decides where the kernel runs."""

    def takes(self, extent: Extent, channels: int) -> bool:
        return extent == self.extent and channels == self.channels

    @property
    def rebases(self) -> bool:
        return self.chain.rebases

    def read(self, source: Any) -> Image:
        return self.chain.read(source)

    def apply(self, image: Image) -> Any:
        return reduce(lambda x, step: step(x), self.input_steps, self.chain.apply(image))

    def reframe(self, geometry: Geometry) -> Geometry:
        return self.chain.reframe(geometry)

    def recolor(self, image: Image) -> Image:
        return self.chain.recolor(image)

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return (self.info.padded_type,)
