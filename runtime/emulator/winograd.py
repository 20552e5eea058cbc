"""3x3 convolutions with a quarter of the multiplications: Winograd's F(4x4, 3x3), in integers.

A 6x6 patch of the input and the 3x3 weights are each transformed to 36 numbers, which multiply
pairwise, and the 36 products transform back to 4x4 sums. Scaled to whole numbers, both operands
fit int16, and the result is 576 times the sum, modulo 2**32. As 576 is 9 * 64, and 9 has an
inverse, that gives the exact sum whenever 64 times it fits int32.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from axfuse.ir.device.layers import Conv
from axfuse.runtime.emulator.bands import Band, Pixel
from axfuse.runtime.emulator.conv import folded_bias
from axfuse.runtime.emulator.dot import dot_of
from axfuse.runtime.emulator.epilogue import Epilogue, sums_reader
from axfuse.runtime.emulator.kernel import Kernel, Step, Task, chunks, counted
from axfuse.runtime.emulator.tiles import Tile
from axfuse.runtime.emulator.views import View, ceil_div, constant, round_up, scratch, zero_padded
from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.isa import Isa
from axfuse.runtime.jit.values import Pointer, Value

OUTPUTS = 4
INPUTS = 6
PLANES = INPUTS * INPUTS

PATCHES = 20
"""The weights are four times their usual size, so each band uses them on about this many."""

# No row's magnitudes add up to more than 12, and 12 * 12 * 127 fits int16.
WEIGHT_TRANSFORM = np.array(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 12]], np.float32
)
INVERSE_OF_9 = pow(9, -1, 2**32)


def _transform_input(x: Sequence[Value]) -> list[Value]:
    # No result is more than 10 times an input, and 10 * 10 * 128 fits int16.
    a, b = x[4] - x[2] * 4, x[3] - x[1] * 4
    c, d = x[4] - x[2], (x[3] - x[1]) * 2
    return [(x[0] - x[2]) * 4 + c, a + b, a - b, c + d, c - d, x[5] - x[3] - d * 2]


def _transform_output(x: Sequence[Value]) -> list[Value]:
    a, b, c, d = x[1] + x[2], x[1] - x[2], x[3] + x[4], x[3] - x[4]
    return [x[0] + a + c, b + d * 2, a + c * 4, b + d * 8 + x[5] * 2]


def suits(isa: Isa, conv: Conv, result: View) -> bool:
    """Whether the result is exact, and likely to come sooner."""
    window = conv.window
    if (window.kernel, window.strides, window.dilations) != ((3, 3), (1, 1), (1, 1)):
        return False
    if conv.depthwise or dot_of(isa).weight is not np.int16:
        return False
    largest_sum = 128 * int(np.abs(conv.weight).sum(axis=(1, 2, 3), dtype=np.int64).max())
    return 64 * largest_sum < 2**31 and conv.weight.shape[3] >= 8 and min(result.size[:2]) >= 6


def winograd(isa: Isa, conv: Conv, inputs: Sequence[View], result: View) -> Step:
    source, *others = inputs
    height, width, channels = result.size
    down, across = ceil_div(height, OUTPUTS), ceil_div(width, OUTPUTS)
    rows = ceil_div(down, max(1, round(down * across / max(PATCHES, across))))
    tile = Tile.covering(isa, rows * across, channels)
    pixel = Pixel(np.int16, round_up(source.size[2], 2 * isa.lanes))
    band = Band.over(source, conv.window, pixel, rows * OUTPUTS, OUTPUTS)
    epilogue, last = Epilogue.of(conv.formula, others, result)
    kernel = Winograd(band, tile, epilogue)
    taps = zero_padded(conv.weight, pixel.depth).reshape(channels, 9, -1).astype(np.float32)
    planes = np.kron(WEIGHT_TRANSFORM, WEIGHT_TRANSFORM) @ taps
    operands = (
        *band.operands(source, conv.zero_point),
        scratch(np.int16, PLANES * kernel.plane(pixel.depth)),
        constant(tile.pack(planes.reshape(channels, -1))),
        folded_bias(conv, 0, round_up(channels, tile.channels)),
        scratch(np.int32, PLANES * kernel.plane(tile.channels)),
        scratch(np.int32, band.rows * band.columns * tile.channels),
        *last,
    )
    return Step(kernel, band.count, operands)


@dataclass(frozen=True)
class Winograd(Kernel):
    """Transformed numbers lie in 36 planes of (patch, channel), and each plane is one product."""

    band: Band
    tile: Tile
    epilogue: Epilogue

    @property
    def across(self) -> int:
        return self.band.columns // OUTPUTS

    @property
    def patches(self) -> int:
        return self.band.rows // OUTPUTS * self.across

    def plane(self, depth: int) -> int:
        """A plane's length. The extra keeps planes from competing for the same cache sets."""
        return round_up(round_up(self.patches, self.tile.pixels) * depth, 64) + 32

    def emit(self, f: Function, task: Task) -> None:
        band, tile = self.band, self.tile
        pixels, planes = band.fill(f, task), task.array(np.int16)
        weights, bias, products, sums = (task.array(np.int32) for _ in range(4))
        writer = self.epilogue.bind(f, task)
        self._to_planes(f, pixels, planes)
        for first, count in chunks(f, self.epilogue.channels, tile.channels):
            self._multiply(f, planes, weights + first * (PLANES * band.pixel.depth // 2), products)
            self._to_sums(f, products, bias + first, sums)
            with band.each_row(f, task) as (row, y):
                line = sums + row * (band.columns * tile.channels)
                writer.write(y, sums_reader(line, first, tile.channels), first=first, count=count)

    def _to_planes(self, f: Function, pixels: Pointer, planes: Pointer) -> None:
        band, depth, lanes = self.band, self.band.pixel.depth, 2 * f.isa.lanes
        with f.loop(self.patches) as patch, f.loop(0, depth, lanes) as channel:
            row, column = patch // self.across * OUTPUTS, patch % self.across * OUTPUTS
            corner = pixels + band.offset(row, column) + channel
            target = planes + patch * depth + channel
            _transform_patch(
                _transform_input,
                lambda i, j: (corner + band.offset(i, j)).load(lanes),
                lambda i, j, x: (target + (i * INPUTS + j) * self.plane(depth)).store(x),
            )

    def _multiply(self, f: Function, planes: Pointer, weights: Pointer, products: Pointer) -> None:
        tile, depth = self.tile, self.band.pixel.depth
        with f.loop(PLANES) as plane, f.loop(0, self.patches, tile.pixels) as patch:
            x = planes + plane * self.plane(depth) + patch * depth
            w = weights + plane * (depth // 2 * tile.channels)
            terms = ((x + k * 2, w + k * tile.channels) for k in counted(f, depth // 2, unroll=1))
            target = products + plane * self.plane(tile.channels) + patch * tile.channels
            tile.multiply(f, terms, depth, None, target)

    def _to_sums(self, f: Function, products: Pointer, bias: Pointer, sums: Pointer) -> None:
        columns, depth, lanes = self.band.columns, self.tile.channels, f.isa.lanes
        with f.loop(self.patches) as patch, f.loop(0, depth, lanes) as channel:
            row, column = patch // self.across * OUTPUTS, patch % self.across * OUTPUTS
            source = products + patch * depth + channel
            corner = sums + (row * columns + column) * depth + channel
            offset = (bias + channel).load(lanes)
            _transform_patch(
                _transform_output,
                lambda i, j: (source + (i * INPUTS + j) * self.plane(depth)).load(lanes),
                lambda i, j, x: (corner + (i * columns + j) * depth).store(
                    (x * INVERSE_OF_9 >> 6) + offset
                ),
            )


def _transform_patch(
    transform: Callable[[Sequence[Value]], list[Value]],
    load: Callable[[int, int], Value],
    store: Callable[[int, int, Value], None],
) -> None:
    """Apply `transform` down the columns of a 6x6 patch, and then along the rows."""
    columns = [transform([load(i, j) for i in range(INPUTS)]) for j in range(INPUTS)]
    for i, row in enumerate(zip(*columns, strict=True)):
        for j, x in enumerate(transform(row)):
            store(i, j, x)
