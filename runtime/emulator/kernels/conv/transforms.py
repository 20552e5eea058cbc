"""Winograd's transforms for three taps, scaled to integers.

Along one axis, the inputs and the weights are each transformed, multiplied pairwise, and the
products transformed back to a few sums. Applied along both axes, every operand fits int16 and the
result is the sum times an odd number and a power of two, modulo 2**32. Since an odd number has an
inverse, the sum is exact whenever it still fits int32 after the power of two.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from axfuse.runtime.jit import Value


@dataclass(frozen=True)
class Transform:
    """No row of `weights` or `inputs` may have an L1 norm above 15, or int16 would overflow."""

    stride: int
    side: int
    """The outputs along one axis of a patch."""
    weights: Sequence[Sequence[int]]
    """The weight transform: a row for each product. Any further products reuse the last row."""
    inputs: Callable[[Sequence[Value]], list[Value]] = field(repr=False)
    outputs: Callable[[Sequence[Value]], list[Value]] = field(repr=False)
    odd_factor: int
    """The 2-D result is the true sum times `odd_factor * 2**scale_bits`."""
    scale_bits: int

    @property
    def size(self) -> int:
        """The inputs along one axis of a patch, which is also the number of products."""
        return (self.side - 1) * self.stride + 3

    def unscaled(self, x: Value) -> Value:
        return x * pow(self.odd_factor, -1, 2**32) >> self.scale_bits


def _f43_inputs(x: Sequence[Value]) -> list[Value]:
    a, b = x[4] - x[2] * 4, x[3] - x[1] * 4
    c, d = x[4] - x[2], (x[3] - x[1]) * 2
    return [(x[0] - x[2]) * 4 + c, a + b, a - b, c + d, c - d, x[5] - x[3] - d * 2]


def _f43_outputs(x: Sequence[Value]) -> list[Value]:
    a, b, c, d = x[1] + x[2], x[1] - x[2], x[3] + x[4], x[3] - x[4]
    return [x[0] + a + c, b + d * 2, a + c * 4, b + d * 8 + x[5] * 2]


def _f23_inputs(x: Sequence[Value]) -> list[Value]:
    return [x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]]


def _f23_outputs(x: Sequence[Value]) -> list[Value]:
    return [x[0] + x[1] + x[2], x[1] - x[2] - x[3]]


def _strided_inputs(x: Sequence[Value]) -> list[Value]:
    a, b = x[6] - x[2], x[6] - x[4]
    even = (x[0] - x[4]) * 2 + a, b - x[2] * 2, b + (x[2] - x[4]) * 2, a, x[8] - x[4] - a * 2
    return [*even, *x[1::2]]


def _strided_outputs(x: Sequence[Value]) -> list[Value]:
    a, b = x[1] + x[2], x[1] - x[2]
    even = x[0] + a + x[3], b + x[3] * 2, a + x[3] * 4, b + x[3] * 8 + x[4]
    return [total + odd for total, odd in zip(even, x[5:], strict=True)]


def _small_strided_inputs(x: Sequence[Value]) -> list[Value]:
    return [x[0] - x[2], x[2], x[4] - x[2], x[1], x[3]]


def _small_strided_outputs(x: Sequence[Value]) -> list[Value]:
    return [x[0] + x[1] + x[3], x[1] + x[2] + x[4]]


TRANSFORMS = (
    # F(4, 3) at the points 0, 1, -1, 2, -2 and infinity: 36 products instead of 144.
    Transform(
        stride=1,
        side=4,
        weights=((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 12)),
        inputs=_f43_inputs,
        outputs=_f43_outputs,
        odd_factor=9,
        scale_bits=6,
    ),
    # F(2, 3) at 0, 1, -1 and infinity: 16 products instead of 36, and smaller weights.
    Transform(
        stride=1,
        side=2,
        weights=((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
        inputs=_f23_inputs,
        outputs=_f23_outputs,
        odd_factor=1,
        scale_bits=2,
    ),
    # The outer taps meet only even inputs, which is F(4, 2) at 0, 1, -1, 2 and infinity. The
    # middle tap multiplies the odd inputs as they are: 81 products instead of 144.
    Transform(
        stride=2,
        side=4,
        weights=((3, 0, 0), (-3, 0, -3), (-1, 0, 1), (1, 0, 2), (0, 0, 6), (0, 6, 0)),
        inputs=_strided_inputs,
        outputs=_strided_outputs,
        odd_factor=9,
        scale_bits=2,
    ),
    # The same with F(2, 2) at 0, 1 and infinity: 25 products instead of 36.
    Transform(
        stride=2,
        side=2,
        weights=((1, 0, 0), (1, 0, 1), (0, 0, 1), (0, 1, 0)),
        inputs=_small_strided_inputs,
        outputs=_small_strided_outputs,
        odd_factor=1,
        scale_bits=0,
    ),
)
