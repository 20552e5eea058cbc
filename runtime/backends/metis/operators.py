"""Operators that Metis has, and that the tensor dialect spells in several nodes or not in NCHW."""

from collections.abc import Sequence
from typing import Any

from axfuse.ir import ops
from axfuse.ir.dialects.tensor.base import Shape
from axfuse.ir.dialects.tensor.composite import Composite, swap_last
from axfuse.ir.traits import Trait
from axfuse.ir.types import TensorType

SELU_ALPHA, SELU_GAMMA = 1.6732632, 1.050701


class VendorOperator(Composite):
    def fits_nchw(self, *inputs: Shape) -> bool:
        return True


class Clip(VendorOperator):
    """ReLU6 or HardTanh."""

    low: float
    high: float

    traits = Trait.POINTWISE | Trait.MONOTONIC

    def lower(self, x: Any) -> Any:
        return ops.Min(self.high)(ops.Max(self.low)(x))  # type: ignore[arg-type]


class Selu(VendorOperator):
    traits = Trait.POINTWISE | Trait.MONOTONIC

    def lower(self, x: Any) -> Any:
        return ops.Elu(SELU_ALPHA)(x) * SELU_GAMMA


class SteppedChannels(VendorOperator):
    start: int
    stop: int
    step: int

    traits = Trait.MOVES_DATA | Trait.SELECTS

    def lower(self, x: Any) -> Any:
        return ops.Slice(1, self.start, self.stop, self.step)(x)


class SpatialConcat(VendorOperator):
    axis: int

    traits = Trait.MOVES_DATA | Trait.SELECTS

    def lower(self, *inputs: Any) -> Any:
        return ops.Concat(self.axis)(*inputs)


class YoloAttention(VendorOperator):
    """YOLO11's attention among pixels, plus a convolution of the values that encodes position.

    Each head has `depth` channels of the input for its queries, as many for its keys, and the
    rest for its values.
    """

    heads: int
    depth: int
    factor: float
    encoding: ops.Conv

    def macs(self, inputs: Sequence[TensorType], result: TensorType) -> int:
        _, channels, height, width = result.dims
        products = (height * width) ** 2 * (self.heads * self.depth + channels)
        return products + self.encoding.macs([result], result)

    def lower(self, x: Any) -> Any:
        return self.with_split(x, _slices)

    def with_split(self, x: Any, split: Any) -> Any:
        """The block, node for node as Ultralytics exports it, since the vendor looks for that."""
        batch, _, height, width = x.shape
        by_head = ops.Reshape((batch, self.heads, x.shape[1] // self.heads, height * width))(x)
        sizes = self.depth, self.depth, by_head.shape[2] - 2 * self.depth
        query, key, value = split(by_head, 2, sizes)
        weights = ops.Softmax(3)(ops.BatchMatMul()(swap_last(query), key) * self.factor)
        as_map = ops.Reshape((batch, self.heads * sizes[2], height, width))
        return as_map(ops.BatchMatMul()(value, swap_last(weights))) + self.encoding(as_map(value))


def _slices(x: Any, axis: int, sizes: Sequence[int]) -> list[Any]:
    return [ops.Slice(axis, sum(sizes[:i]), sum(sizes[: i + 1]))(x) for i in range(len(sizes))]
