"""All that the cost model knows of a layer, whether it is a stage or comes from a file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self, TypeAlias

from axfuse.ir.dialects.tensor.windows import Window

POINT = Window((1, 1))
IMAGE_CHANNELS = 4


class Kind(Enum):
    DENSE = auto()
    """A matrix of weights, applied at each pixel."""
    PRODUCT = auto()
    """A matrix product whose second operand takes the place of the weights."""
    ATTENTION = auto()
    DEPTHWISE = auto()
    """A window over each channel alone: a depthwise convolution, a pool or a resize."""
    REDUCE = auto()
    """A norm, a softmax or a sum."""
    MAP = auto()
    """Pointwise work, or a copy."""
    SLICE = auto()
    CONCAT = auto()
    VIEW = auto()
    """No work: a constant, or an order in which the layer before can write its result."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """Tensors compare by identity. `rows` counts those of the whole batch."""

    rows: int
    width: int
    channels: int
    itemsize: int = 1
    is_image: bool = False
    """A segment's input of few channels, which packs several pixels into a word."""

    @property
    def pixels(self) -> int:
        return self.rows * self.width

    def row_bytes(self, word: int) -> int:
        return self.width * (
            IMAGE_CHANNELS * self.itemsize if self.is_image else word * self.words(word)
        )

    def bytes(self, word: int) -> int:
        return self.rows * self.row_bytes(word)

    def words(self, word: int) -> int:
        """Those of one pixel."""
        return -(-self.channels // word) * self.itemsize


@dataclass(frozen=True, eq=False)
class Work:
    name: str
    kind: Kind
    inputs: tuple[Tensor, ...]
    output: Tensor
    window: Window = POINT
    weight_itemsize: int = 0
    """0 if it has no weights."""
    groups: int = 1
    """The heads of an attention, or the groups of a product."""

    def at_bits(self, input_bits: int, weight_bits: int, output_bits: int) -> Self:
        return replace(
            self,
            inputs=tuple(replace(x, itemsize=input_bits // 8) for x in self.inputs),
            output=replace(self.output, itemsize=output_bits // 8),
            weight_itemsize=self.weight_itemsize and weight_bits // 8,
        )


@dataclass(frozen=True, eq=False)
class DeviceWork:
    """One segment. Its inputs and outputs cross the link."""

    inputs: tuple[Tensor, ...]
    layers: tuple[Work, ...]
    outputs: tuple[Tensor, ...]
    batch: int


@dataclass(frozen=True)
class HostWork:
    """A preamble, an island or a postamble. `elements` counts those that its nodes compute."""

    name: str
    macs: int
    elements: int


Workload: TypeAlias = Sequence[DeviceWork | HostWork]
