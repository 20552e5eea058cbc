"""From a uint8 frame to the device's buffer, in one launch of the OpenCL kernel."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from axfuse.ir.fused.head import ImageChain, ImageToDevice
from axfuse.ir.types import Array
from axfuse.ir.vision.color import ColorConvert
from axfuse.ir.vision.geometry import Extent, ImageOperator
from axfuse.ir.vision.image import Image, labelled
from axfuse.ir.vision.resizing import CenterCrop, Letterbox, Resize
from axfuse.ir.vision.scaling import PerChannel
from axfuse.runtime.kernels.canvas import SWAPPED, Canvas, compose
from axfuse.runtime.kernels.opencl.bilinear import in_bytes, matches_opencv
from axfuse.runtime.kernels.opencl.gather import BORDER, PADDING, TABLE_SIZE, Program
from axfuse.runtime.kernels.taps import taps

Steps: TypeAlias = tuple[ImageOperator, ...]


def opencl_head_kernel(head: ImageToDevice, program: Program) -> Callable[[Any], Any]:
    steps = tuple(step for step in head.chain.steps if not isinstance(step, PerChannel))

    @lru_cache(maxsize=32)
    def gather(first: int, shape: tuple[int, ...], color: str) -> Callable[[Array], Array] | None:
        """Runs the steps from `first` on, unless they leave an image that the model refuses."""
        blank = labelled(np.zeros(shape, np.uint8), color, "HWC")
        canvas = compose(blank, steps[first:])
        if canvas.extent != head.extent:
            return None
        return program.gather(*_arguments(head, canvas, *_trace(blank.extent, steps[first:])))

    def write(frame: Image) -> Any:
        first, after_resize = _split(steps, frame.color)
        image = ImageChain(steps[:first]).apply(frame)
        if image.dtype != np.uint8 or image.layout != "HWC" or image.channels != head.channels:
            return head.apply(frame)
        if first < after_resize and not _resizes_exactly(program, image, steps[after_resize - 1]):
            image, first = ImageChain(steps[first:after_resize]).apply(image), after_resize
        if run := gather(first, image.shape, image.color):
            return run(image.pixels)[None]
        return head.apply(frame)  # The model's own check words the error.

    return lambda source: write(head.enter(source))


class _Split(NamedTuple):
    """The kernel can take the steps from `first` on. None from `after_resize` on resizes."""

    first: int
    after_resize: int


def _split(steps: Steps, color: str) -> _Split:
    first = after_resize = 0
    for end, step in enumerate(steps, 1):
        if isinstance(step, ColorConvert):
            if (color or step.src) not in (step.dst, SWAPPED.get(step.dst)):
                first = after_resize = end
            color = step.dst
        elif _is_bilinear(step):
            # An earlier resize or crop makes this one's input.
            while not all(isinstance(earlier, ColorConvert) for earlier in steps[first : end - 1]):
                first += 1
            after_resize = end
        elif type(step) is not CenterCrop:
            first = after_resize = end
    return _Split(first, after_resize)


def _is_bilinear(step: ImageOperator) -> bool:
    if type(step) is Resize:
        return step.interpolation == "bilinear" and step.half_pixel_centers
    return type(step) is Letterbox


def _placement(step: Any, extent: Extent) -> tuple[int, int, int, int]:
    if isinstance(step, Letterbox):
        return step.placement(extent)
    width, height = step.target(extent)
    return 0, 0, width, height


def _resizes_exactly(program: Program, image: Image, step: ImageOperator) -> bool:
    target = _placement(step, image.extent)[2:]
    return target == image.extent or matches_opencv(program, image.extent, image.channels, target)


def _trace(extent: Extent, steps: Steps) -> tuple[Array, Array]:
    """The taps of each row and each column of the image that the steps leave."""
    rows, columns = taps(extent, extent)
    for step in steps:
        if isinstance(step, CenterCrop):
            (left, top), (width, height) = step.corner((len(columns), len(rows))), step.fixed_extent
            rows, columns = rows[top : top + height], columns[left : left + width]
        elif isinstance(step, Letterbox | Resize):
            left, top, width, height = _placement(step, extent)
            rows, columns = taps(extent, (width, height))
            if isinstance(step, Letterbox):
                rows, columns = _framed(rows, top, step.height), _framed(columns, left, step.width)
    return rows, columns


def _framed(inner: Array, before: int, size: int) -> Array:
    return np.pad(inner, ((before, size - before - len(inner)), (0, 0)), constant_values=BORDER)


def _arguments(
    head: ImageToDevice, canvas: Canvas, rows: Array, columns: Array
) -> tuple[Array, Array, Array]:
    """The taps and tables of the whole padded buffer."""
    info = head.info
    (_, height, width, depth), (_, ys, xs, channels) = info.shape, info.interior
    all_rows, all_columns = (np.full((size, depth, 4), PADDING) for size in (height, width))
    tables = info.blank_pixel.repeat(TABLE_SIZE).reshape(depth, TABLE_SIZE)
    for channel, (pick, table) in enumerate(
        zip(head.samplings, head.tables, strict=True), channels.start
    ):
        source = canvas.order[pick.channel]
        picked = columns[pick.left :: pick.across][: xs.stop - xs.start]
        all_columns[xs, channel] = in_bytes(picked, head.channels, source)
        all_rows[ys, channel] = rows[pick.top :: pick.down][: ys.stop - ys.start]
        tables[channel, :256], tables[channel, 255 - BORDER] = table, table[canvas.fill[source]]
    return all_rows, all_columns, tables
