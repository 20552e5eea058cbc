"""Winograd's 3x3 convolution, on the dot product of 16-bit operands."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from axfuse.ir.dialects.device.layers import Conv
from axfuse.ir.types import Array
from axfuse.runtime.emulator.buffers import View, ceil_div, constant, round_up, scratch, zero_padded
from axfuse.runtime.emulator.codegen.bands import Band, PixelFormat
from axfuse.runtime.emulator.codegen.epilogue import Epilogue, StoredSums
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task
from axfuse.runtime.emulator.kernels.conv.direct import epilogue_of, folded_bias
from axfuse.runtime.emulator.kernels.conv.transforms import TRANSFORMS, Transform
from axfuse.runtime.emulator.microkernels.dot import dot_of, has_16_bit_dot, with_16_bit_dot
from axfuse.runtime.emulator.microkernels.rows import Upcoming, Windows, multiply_row
from axfuse.runtime.emulator.microkernels.tiles import Tile
from axfuse.runtime.jit import Function, Index, Isa, Pointer, Value, subroutine

PATCHES = 20
"""Transformed weights are large, so each band uses them on about this many patches."""

PREFETCH_WORDS = 1024
"""The least prefetch distance for weights, in words. They don't stay in cache between bands."""

MEMORY_BOUND_PATCHES = 12
"""With fewer patches than this, loading the weights takes longer than multiplying by them."""

MIN_SAVING = 48
"""The multiplications that each output must save to cover the cost of the transforms."""

BYTE_ADVANTAGE = 2.5
"""A dot product of bytes does twice the work of one of int16, and loads far smaller weights."""


def best_transform(isa: Isa, conv: Conv, result: View) -> Transform | None:
    """The fastest transform that is exact for this layer, or None if direct is faster."""
    window = conv.window
    if (window.kernel, window.dilations) != ((3, 3), (1, 1)):
        return None
    if conv.depthwise or not has_16_bit_dot(isa):
        return None
    (height, width, _), depth = result.size, conv.zero_point.size
    largest_sum = 128 * int(np.abs(conv.weight).sum(axis=(1, 2, 3), dtype=np.int64).max())

    def products_per_output(transform: Transform) -> float:
        patches = max(
            ceil_div(height, transform.side) * ceil_div(width, transform.side), MEMORY_BOUND_PATCHES
        )
        return patches * transform.size**2 * round_up(depth, isa.lanes) / (height * width)

    suitable = (
        transform
        for transform in TRANSFORMS
        if window.strides == (transform.stride, transform.stride)
        and largest_sum << transform.scale_bits < 2**31
        and (products_per_output(transform) + MIN_SAVING) * _product_cost(isa) <= 9 * depth
    )
    return min(suitable, key=products_per_output, default=None)


def _product_cost(isa: Isa) -> float:
    """The time of one of Winograd's products, against one of a direct convolution."""
    return 1 if dot_of(isa).group == 2 else BYTE_ADVANTAGE


def lower_winograd(
    isa: Isa, conv: Conv, transform: Transform, inputs: Sequence[View], result: View
) -> Launch:
    source, *others = inputs
    height, width, channels = result.size
    down, across = ceil_div(height, transform.side), ceil_div(width, transform.side)
    rows = ceil_div(down, max(1, round(down * across / max(PATCHES, across))))
    tile = Tile.covering(with_16_bit_dot(isa), rows * across, channels)
    pixel = PixelFormat(np.int16, round_up(source.size[2], isa.lanes))
    band = Band.over(source, conv.window, pixel, rows * transform.side, transform.side)
    epilogue, epilogue_operands = epilogue_of(conv, others, result)
    kernel = Winograd(transform, band, tile, epilogue)
    weight = _transformed_weights(transform, zero_padded(conv.weight, 2 * kernel.terms))
    operands = (
        *band.operands(source, conv.zero_point),
        scratch(np.int16, kernel.planes * kernel.plane(pixel.depth)),
        constant(tile.pack(weight)),
        folded_bias(conv, 0, round_up(channels, tile.channels)),
        scratch(np.int32, kernel.planes * kernel.plane(tile.channels)),
        scratch(np.int32, band.rows * band.columns * tile.channels),
        *epilogue_operands,
    )
    blocks, saving = ceil_div(channels, tile.channels), 9 * transform.side**2 / kernel.planes
    # The transforms take about a fifth of the time.
    speedup = max(1, 0.8 * saving / _product_cost(isa))
    return Launch(kernel, band.count, operands, blocks, speedup=speedup, rows=band.rows)


def _transformed_weights(transform: Transform, weight: Array) -> Array:
    """An (output channel, term) matrix. float32 is exact here, and faster in NumPy than int16."""
    matrix = np.array(transform.weights, np.float32)
    matrix = np.kron(matrix, matrix)
    result = np.empty((len(weight), len(matrix), weight.shape[3]), np.int16)
    for part in (slice(i, i + 8) for i in range(0, len(weight), 8)):  # Floats then stay in cache.
        result[part] = matrix @ weight[part].reshape(-1, 9, weight.shape[3]).astype(np.float32)
    return result.reshape(len(weight), -1)


@dataclass(frozen=True)
class Winograd(Kernel):
    """Transforms the input, runs one GEMM for each transformed position, and transforms back.

    A patch is a Winograd tile of outputs; `Tile` is the register tile. A plane holds one
    transformed position of every patch, as a (patch, channel) matrix.
    """

    transform: Transform
    band: Band
    tile: Tile
    epilogue: Epilogue

    @property
    def planes(self) -> int:
        return self.transform.size**2

    @property
    def patches(self) -> int:
        """In a whole band."""
        return self.band.rows * self.band.columns // self.transform.side**2

    @property
    def terms(self) -> int:
        return ceil_div(self.band.source[2], 2)

    def plane(self, depth: int) -> int:
        """A plane's length. The padding keeps planes from competing for the same cache sets."""
        return round_up(round_up(self.patches, self.tile.pixels) * depth, 64) + 32

    def emit(self, f: Function, task: Task) -> None:
        band, tile, side = self.band, self.tile, self.transform.side
        pixels, planes = band.fill(f, task, side), task.array(np.int16)
        weights, bias, products, sums = (task.array(np.int32) for _ in range(4))
        writer = self.epilogue.bind(f, task)
        down, depth = ceil_div(band.rows_of(task)[1], side), band.pixel.depth
        start, stop = task.columns(self.epilogue.width, side)
        patches, transform = (down, stop - start), self.transform
        source = _Grid.of(pixels + band.corner(0, start * side), band.width, depth)
        target = _Grid.of(sums + start * (side * tile.channels), band.columns, tile.channels)
        inputs = _Grid.of(planes, transform.size, self.plane(depth))
        outputs = _Grid.of(products, transform.size, self.plane(tile.channels))
        lanes = min(depth, 2 * f.isa.lanes)
        _transform_inputs(f, transform, lanes, patches, source, inputs)
        for first, count in task.blocks(self.epilogue.channels, tile.channels):
            block = weights + first * (len(transform.weights) ** 2 * self.terms)
            self._multiply(f, down * (stop - start), inputs, block, outputs)
            _transform_outputs(f, transform, patches, outputs, bias + first, target)
            with band.each_row(f, task) as (row, y):
                line = sums + row * (band.columns * tile.channels)
                writer.write_sums(y, StoredSums.at(line, tile.channels), first, count)

    def _multiply(
        self, f: Function, patches: Value, inputs: "_Grid", weights: Pointer, outputs: "_Grid"
    ) -> None:
        tile, size, last = self.tile, self.transform.size, len(self.transform.weights) - 1
        tiles, words = ceil_div(patches, tile.pixels), self.terms * tile.words
        step = ceil_div(4 * tile.words, ceil_div(self.patches, tile.pixels))
        with f.loop(size) as i, f.loop(size) as j:
            matrix = weights + (i.minimum(last) * (last + 1) + j.minimum(last)) * words
            windows = Windows(inputs.at(i, j), self.band.pixel.depth, tiles, self.terms)
            upcoming = Upcoming(matrix + max(words, PREFETCH_WORDS), step)
            multiply_row(f, tile, windows, matrix, None, outputs.at(i, j), upcoming)


class _Grid(NamedTuple):
    """Rows of vectors."""

    origin: Pointer
    row_stride: Value
    stride: Value

    @classmethod
    def of(cls, origin: Pointer, width: int, stride: int) -> "_Grid":
        return cls(origin, origin.function.index(width * stride), origin.function.index(stride))

    def at(self, row: Index, column: Index) -> Pointer:
        return self.origin + self.row_stride * row + self.stride * column


@subroutine
def _transform_inputs(
    f: Function,
    transform: Transform,
    lanes: int,
    patches: tuple[Value, Value],
    image: _Grid,
    planes: _Grid,
) -> None:
    step = transform.side * transform.stride
    for _, patch, cells in _each_vector(f, patches, step, lanes, image, planes):
        for i, j, x in _transformed(f, transform.inputs, patch, transform.size, lanes):
            cells.at(i, j).store(x)


@subroutine
def _transform_outputs(
    f: Function,
    transform: Transform,
    patches: tuple[Value, Value],
    planes: _Grid,
    bias: Pointer,
    image: _Grid,
) -> None:
    lanes = f.isa.lanes
    for channel, patch, cells in _each_vector(f, patches, transform.side, lanes, image, planes):
        offset = (bias + channel).load(lanes)
        for i, j, x in _transformed(f, transform.outputs, cells, transform.size, lanes):
            patch.at(i, j).store(transform.unscaled(x) + offset)


def _each_vector(
    f: Function, patches: tuple[Value, Value], step: int, lanes: int, image: _Grid, planes: _Grid
) -> Iterator[tuple[Value, _Grid, _Grid]]:
    """For each vector of each patch: its first channel, and its place in the image and planes."""
    (down, across), depth = patches, image.stride
    with f.loop(down) as i, f.loop(across) as j, f.loop(0, depth, lanes) as start:
        channel = start.minimum(depth - lanes)  # The last vector may overlap the one before.
        patch = image._replace(origin=image.at(i * step, j * step) + channel)
        cells = planes._replace(origin=planes.origin + ((i * across + j) * depth + channel))
        yield channel, patch, cells


def _transformed(
    f: Function,
    transform: Callable[[Sequence[Value]], list[Value]],
    patch: _Grid,
    size: int,
    lanes: int,
) -> Iterator[tuple[Index, Index, Value]]:
    """Transform down the columns of a square patch, and then along the rows."""
    temp = _Grid.of(f.local(patch.origin.dtype, size * size * lanes), size, lanes)
    with f.loop(size) as column:
        results = transform([patch.at(i, column).load(lanes) for i in range(size)])
        for i, x in enumerate(results):
            temp.at(i, column).store(x)
    with f.loop(len(results)) as row:
        for j, x in enumerate(transform([temp.at(row, j).load(lanes) for j in range(size)])):
            yield row, j, x
