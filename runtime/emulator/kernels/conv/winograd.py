"""Winograd's 3x3 convolution, for instruction sets whose dot product takes 16-bit operands."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from axfuse.ir.dialects.device.layers import Conv
from axfuse.ir.types import Array
from axfuse.runtime.emulator.buffers import View, ceil_div, constant, round_up, scratch, zero_padded
from axfuse.runtime.emulator.codegen.bands import Band, PixelFormat
from axfuse.runtime.emulator.codegen.epilogue import Epilogue, sums_reader
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task
from axfuse.runtime.emulator.kernels.conv.direct import folded_bias
from axfuse.runtime.emulator.kernels.conv.transforms import TRANSFORMS, Transform
from axfuse.runtime.emulator.microkernels.dot import dot_of
from axfuse.runtime.emulator.microkernels.tiles import UNROLL, Tile
from axfuse.runtime.jit import Function, Index, Isa, Pointer, Value, chunks, counted

PATCHES = 20
"""Transformed weights are large, so each band uses them on about this many patches."""

PREFETCH_WORDS = 1024
"""The least prefetch distance for weights, in words. They don't stay in cache between bands."""

MEMORY_BOUND_PATCHES = 12
"""With fewer patches than this, loading the weights takes longer than multiplying by them."""

MIN_SAVING = 48
"""The multiplications that each output must save to cover the cost of the transforms."""


def best_transform(isa: Isa, conv: Conv, result: View) -> Transform | None:
    """The fastest transform that is exact for this layer, or None if direct is faster."""
    window = conv.window
    if (window.kernel, window.dilations) != ((3, 3), (1, 1)):
        return None
    if conv.depthwise or dot_of(isa).weight is not np.int16:
        return None
    (height, width, _), depth = result.size, conv.weight.shape[3]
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
        and products_per_output(transform) <= 9 * depth - MIN_SAVING
    )
    return min(suitable, key=products_per_output, default=None)


def lower_winograd(
    isa: Isa, conv: Conv, transform: Transform, inputs: Sequence[View], result: View
) -> Launch:
    source, *others = inputs
    height, width, channels = result.size
    down, across = ceil_div(height, transform.side), ceil_div(width, transform.side)
    rows = ceil_div(down, max(1, round(down * across / max(PATCHES, across))))
    tile = Tile.covering(isa, rows * across, channels)
    pixel = PixelFormat(np.int16, round_up(source.size[2], isa.lanes))
    band = Band.over(source, conv.window, pixel, rows * transform.side, transform.side)
    epilogue, epilogue_operands = Epilogue.of(conv.formula, others, result)
    kernel = Winograd(transform, band, tile, epilogue)
    operands = (
        *band.operands(source, conv.zero_point),
        scratch(np.int16, kernel.planes * kernel.plane(pixel.depth)),
        constant(tile.pack(_transformed_weights(transform, zero_padded(conv.weight, pixel.depth)))),
        folded_bias(conv, 0, round_up(channels, tile.channels)),
        scratch(np.int32, kernel.planes * kernel.plane(tile.channels)),
        scratch(np.int32, band.rows * band.columns * tile.channels),
        *epilogue_operands,
    )
    blocks, saving = ceil_div(channels, tile.channels), 9 * transform.side**2 / kernel.planes
    # The transforms take about a fifth of the time.
    return Launch(kernel, band.count, operands, blocks, speedup=0.8 * saving, rows=band.rows)


def _transformed_weights(transform: Transform, weight: Array) -> Array:
    """An (output channel, term) matrix. float32 is exact here, and faster in NumPy than int16."""
    matrix = np.array(transform.weights, np.float32)
    matrix = np.kron(matrix, matrix)
    return np.array([(matrix @ x.reshape(9, -1)).ravel().astype(np.int16) for x in weight])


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
        return self.band.rows * self.band.columns // self.transform.side**2

    def plane(self, depth: int) -> int:
        """A plane's length. The padding keeps planes from competing for the same cache sets."""
        return round_up(round_up(self.patches, self.tile.pixels) * depth, 64) + 32

    def emit(self, f: Function, task: Task) -> None:
        band, tile = self.band, self.tile
        pixels, planes = band.fill(f, task), task.array(np.int16)
        weights, bias, products, sums = (task.array(np.int32) for _ in range(4))
        writer = self.epilogue.bind(f, task)
        self._transform_inputs(f, pixels, planes)
        for first, count in task.blocks(self.epilogue.channels, tile.channels):
            block = weights + first * (len(self.transform.weights) ** 2 * band.pixel.depth // 2)
            self._multiply(f, planes, block, products)
            self._transform_outputs(f, products, bias + first, sums)
            with band.each_row(f, task) as (row, y):
                line = sums + row * (band.columns * tile.channels)
                writer.write(y, sums_reader(line, first, tile.channels), first=first, count=count)

    def _each_patch(self, f: Function) -> Iterator[tuple[Value, Value, Value]]:
        """Each patch's number, and the row and column of its first output."""
        side = self.transform.side
        across = self.band.columns // side
        with f.loop(self.band.rows // side) as i, f.loop(across) as j:
            yield i * across + j, i * side, j * side

    def _transform_inputs(self, f: Function, pixels: Pointer, planes: Pointer) -> None:
        band, size, depth = self.band, self.transform.size, self.band.pixel.depth
        for patch, row, column in self._each_patch(f):
            for channel, lanes in chunks(f, depth, 2 * f.isa.lanes):
                source = _Grid(pixels + band.corner(row, column) + channel, band.width, depth)
                target = _Grid(planes + patch * depth + channel, size, self.plane(depth))
                for i, j, x in _transformed(f, self.transform.inputs, source, size, lanes):
                    target.at(i, j).store(x)

    def _multiply(self, f: Function, planes: Pointer, weights: Pointer, products: Pointer) -> None:
        tile, depth = self.tile, self.band.pixel.depth
        words, parts = depth // 2, ceil_div(self.patches, tile.pixels)
        size, last = self.transform.size, len(self.transform.weights) - 1
        with f.loop(size) as down, f.loop(size) as across, f.loop(parts) as part:
            plane, patch = down * size + across, part * tile.pixels
            matrix = down.minimum(last) * (last + 1) + across.minimum(last)
            x = planes + plane * self.plane(depth) + patch * depth
            w = weights + matrix * (words * tile.channels)
            terms = ((x + i * 2, w + i * tile.channels) for i in counted(f, words, UNROLL))
            fetching = tile.prefetching(
                f, terms, w + max(words * tile.channels, PREFETCH_WORDS), words, part, parts
            )
            target = products + plane * self.plane(tile.channels) + patch * tile.channels
            tile.multiply(f, fetching, depth, None, target)

    def _transform_outputs(
        self, f: Function, products: Pointer, bias: Pointer, sums: Pointer
    ) -> None:
        transform, columns, depth = self.transform, self.band.columns, self.tile.channels
        size, lanes = transform.size, f.isa.lanes
        for patch, row, column in self._each_patch(f):
            with f.loop(0, depth, lanes) as channel:
                source = _Grid(products + patch * depth + channel, size, self.plane(depth))
                target = _Grid(sums + (row * columns + column) * depth + channel, columns, depth)
                offset = (bias + channel).load(lanes)
                for i, j, x in _transformed(f, transform.outputs, source, size, lanes):
                    target.at(i, j).store(transform.unscaled(x) + offset)


@dataclass(frozen=True)
class _Grid:
    """Rows of `width` vectors that start `stride` numbers apart."""

    origin: Pointer
    width: int
    stride: int

    def at(self, row: Index, column: Index) -> Pointer:
        return self.origin + row * (self.width * self.stride) + column * self.stride


def _transformed(
    f: Function,
    transform: Callable[[Sequence[Value]], list[Value]],
    patch: _Grid,
    size: int,
    lanes: int,
) -> Iterator[tuple[Index, Index, Value]]:
    """Transform down the columns of a square patch, and then along the rows."""
    temp = _Grid(f.local(patch.origin.dtype, size * size * lanes), size, lanes)
    with f.loop(size) as column:
        results = transform([patch.at(i, column).load(lanes) for i in range(size)])
        for i, x in enumerate(results):
            temp.at(i, column).store(x)
    with f.loop(len(results)) as row:
        for j, x in enumerate(transform([temp.at(row, j).load(lanes) for j in range(size)])):
            yield row, j, x
