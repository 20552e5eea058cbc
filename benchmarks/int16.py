"""What 16 bits cost in the emulator: one convolution's time, as a multiple of its time in int8.

AXFUSE_THREADS=1 python benchmarks/int16.py
"""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.boundary import DeviceSegment, TensorInfo
from axfuse.ir.dialects.device.formula import Formula, Step
from axfuse.ir.dialects.device.layers import Conv
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Builder
from axfuse.ir.types import INT8, INT16, code_range
from axfuse.runtime import emulator

ROUNDS = 10
CASES = [  # Height, width, input channels, output channels (0 for depthwise), kernel.
    (1, 64, 384, 1536, 1),
    (1, 197, 768, 768, 1),
    (1, 197, 3072, 768, 1),
    (1, 1500, 384, 384, 1),
    (1, 256, 4096, 256, 1),
    (56, 56, 32, 96, 1),
    (40, 40, 64, 64, 3),
    (56, 56, 144, 0, 3),
    (14, 14, 480, 0, 5),
]
PRECISIONS = {  # The dtypes of the input, the weights and the result.
    "int8": (INT8, INT8, INT8),
    "result": (INT8, INT8, INT16),
    "input": (INT16, INT8, INT16),
    "weights": (INT8, INT16, INT16),
    "both": (INT16, INT16, INT16),
}


def runner(case: tuple[int, ...], dtypes: tuple[np.dtype[Any], ...]) -> Callable[[], Any]:
    (height, width, depth, channels, side), (source, weights, result) = case, dtypes
    rng, highest = np.random.default_rng(0), code_range(weights)[1]
    shape = (channels, side, side, depth) if channels else (depth, side, side, 1)
    weight = rng.normal(0, highest / 4, shape).clip(-highest, highest).astype(weights)
    bias = np.zeros(shape[0], np.int32 if source == weights == INT8 else np.int64)
    scale = Formula((Step("mul", (0, np.array([1e-5], np.float32))),), result)
    window = Window((side, side), pads=(side // 2,) * 4)
    conv = Conv(weight, bias, np.zeros(depth, source), window, scale, not channels)
    first, last = (
        TensorInfo("x", (1, height, width, size), ((0, 0),) * 4, 1.0, 0, dtype)
        for size, dtype in ((depth, source), (shape[0], result))
    )
    builder = Builder()
    program = builder.finish(builder.add(conv, builder.input(first.unpadded_type)))
    x = rng.integers(*code_range(source), first.shape, source)
    return partial(emulator.load(DeviceSegment(program, (first,), (last,))), x)


def best_times(runners: list[Callable[[], Any]]) -> list[float]:
    best = [math.inf] * len(runners)
    for _ in range(ROUNDS):
        for index, run in enumerate(runners):
            start = time.process_time()
            run()
            best[index] = min(best[index], time.process_time() - start)
    return best


def main() -> None:
    print(f"{'int16 in:':<32}{'int8, ms':>9}", *(f"{name:>8}" for name in [*PRECISIONS][1:]))
    for case in CASES:
        plain, *wide = best_times([runner(case, dtypes) for dtypes in PRECISIONS.values()])
        height, width, depth, channels, side = case
        name = f"{height}x{width}x{depth} to {channels or 'depthwise'}, {side}x{side}"
        print(f"{name:<32}{1e3 * plain:9.2f}", *(f"{x / plain:8.2f}" for x in wide))


if __name__ == "__main__":
    main()
