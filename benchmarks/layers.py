"""Where the emulator's time goes: each layer of some compiled models, on one thread.

Usage: python benchmarks/layers.py MODEL.axm...

A Winograd layer multiplies less than its definition says, so it may exceed the peak.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from axfuse.ir.dialects.device.boundary import DeviceSegment
from axfuse.ir.dialects.device.layers import Conv
from axfuse.runtime import op
from axfuse.runtime.emulator.buffers import Buffer, Constant, aligned
from axfuse.runtime.emulator.kernel import EVERY_ROW, Launch, generate
from axfuse.runtime.emulator.microkernels.dot import dot_of
from axfuse.runtime.emulator.plan.allocation import share_memory
from axfuse.runtime.emulator.plan.schedule import lower
from axfuse.runtime.jit import Function
from axfuse.runtime.jit.isa import Isa, select_isa
from axfuse.runtime.jit.native import address_of, native

PEAK_ITERATIONS = 400_000
PEAK_ACCUMULATORS = 12


def report(segment: DeviceSegment, rounds: int = 20) -> None:
    """Print each launch's best time for one image. They run in order, so caches are as in use."""
    isa = select_isa()
    if isa is None:
        sys.exit("the NumPy reference has no kernels to time: unset AXFUSE_ISA")
    launches = lower(segment, isa).launches
    producers = segment.program.producers
    multiply = partial(native(_multiply, isa), np.ones(isa.lanes * PEAK_ACCUMULATORS, np.int32))
    *times, peak_time = _best_times([*_runners(launches, isa), multiply], rounds)
    peak = PEAK_ITERATIONS * PEAK_ACCUMULATORS * isa.lanes * dot_of(isa).group / peak_time

    def show(name: str, seconds: float, products: int) -> None:
        speed = products / seconds
        rates = f"{speed / 1e9:8.0f}{speed / peak:9.0%}" if products else ""
        print(f"{name:<48}{1000 * seconds:8.3f}{rates}")

    print(f"{f'{isa.name}: peak {peak / 1e9:.0f} GMAC/s':<48}{'ms':>8}{'GMAC/s':>8}{'of peak':>9}")
    for launch, seconds in zip(launches, times, strict=True):
        show(
            _name(launch, launch.result and producers[launch.result].operator),
            seconds,
            _products(launch),
        )
    show("Total", sum(times), sum(map(_products, launches)))


def _name(launch: Launch, layer: object) -> str:
    kind = type(launch.kernel).__name__.removesuffix("Kernel")
    name = f"{kind:<12}{'x'.join(map(str, launch.operands[-1].size))}"
    if isinstance(conv := layer, Conv):
        _, height, width, depth = conv.weight.shape
        name = f"{name:<26}{height}x{width}x{depth} stride {conv.window.strides[0]}"
    return name


def _products(launch: Launch) -> int:
    return launch.products * math.prod(launch.operands[-1].size)


def _runners(launches: Sequence[Launch], isa: Isa) -> Iterator[Callable[[], object]]:
    """They point into the launches' constants, so the launches must outlive them."""
    uses = [
        [x.buffer for x in launch.operands if type(x.buffer) is not Constant] for launch in launches
    ]
    offsets, size = share_memory(uses)
    arena = aligned(size)
    arena[:] = np.random.default_rng(0).integers(-128, 128, size, np.int8)

    def start(x: Buffer) -> int:
        return address_of(x.data) if isinstance(x, Constant) else address_of(arena) + offsets[x]

    for launch in launches:
        operands = np.array([(start(x.buffer) + x.offset, *x.strides[1:]) for x in launch.operands])
        kernel = native(generate, isa, launch.kernel).address
        yield native(_run_launch, isa).bind(
            kernel, launch.bands, launch.blocks, operands, EVERY_ROW, arena
        )


def _run_launch(f: Function) -> None:
    kernel, bands, blocks = (f.scalar(np.int64) for _ in range(3))
    operands, span = f.pointer(np.int64), f.pointer(np.int64)
    f.pointer(np.int8)  # The arena, which binding keeps alive.
    with f.loop(bands) as band:
        f.call(kernel, operands, band, f.index(0), blocks, span)


def _multiply(f: Function) -> None:
    """Nothing but dot products, into independent sums."""
    data, dot, lanes = f.pointer(np.int32), dot_of(f.isa), f.isa.lanes
    totals = [f.variable((data + i * lanes).load(lanes)) for i in range(PEAK_ACCUMULATORS)]
    weights = data.load(lanes)
    with f.loop(PEAK_ITERATIONS):
        for total in totals:
            total.value = dot(total.value, total.value, weights)
    for i, total in enumerate(totals):
        data[i * lanes] = total.value


def _best_times(runners: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    times = np.empty((rounds, len(runners)))
    for turn, i in np.ndindex(times.shape):
        start = time.thread_time()
        runners[i]()
        times[turn, i] = time.thread_time() - start
    return list(times.min(axis=0))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for path in sys.argv[1:]:
        print(path)
        for node in op.load(path).model.graph.nodes:
            if isinstance(node.operator, DeviceSegment):
                report(node.operator)
