"""What is known about a value before the graph runs."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Codes: TypeAlias = NDArray[np.int8 | np.int16]
Padding: TypeAlias = tuple[tuple[int, int], ...]

INT8, INT16 = np.dtype(np.int8), np.dtype(np.int16)
CODE_DTYPES = (INT8, INT16)


@dataclass(frozen=True, eq=False)
class Quantization:
    """`real = (code - zero_point) * scale`, with one entry for each channel.

    The codes have the dtype of `zero_point`.
    """

    scale: NDArray[np.float32]
    zero_point: Codes

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.zero_point.dtype

    def quantize(self, real: Array) -> Codes:
        """Round a channels-last float32 array to codes; ties go to the even neighbour."""
        with np.errstate(over="ignore"):
            codes = np.rint(real / self.scale) + self.zero_point
        return np.asarray(np.clip(codes, *code_range(self.dtype)), self.dtype, order="C")

    def dequantize(self, codes: Array) -> NDArray[np.float32]:
        return (codes.astype(np.float32) - self.zero_point) * self.scale

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Quantization)
            and self.dtype == other.dtype
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
        )

    def __hash__(self) -> int:
        return hash(self.scale.size)

    def __str__(self) -> str:
        return f"{self.dtype}<scale {span(self.scale)}, zero {span(self.zero_point)}>"


@dataclass(frozen=True)
class TensorType:
    """`None` and `""` mean unknown. A value that is not a tensor has the type `UNKNOWN`.

    An integer tensor with a `quantization` holds its codes. A float one is yet to be rounded to it.
    """

    dtype: np.dtype[Any] | None = None
    shape: tuple[int | None, ...] | None = None
    layout: str = ""
    color: str = ""
    quantization: Quantization | None = None
    padding: Padding = ()

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(array.dtype, array.shape)

    @property
    def is_static(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape, which must be fully known."""
        if self.shape is None or None in self.shape:
            raise ValueError(f"a fixed shape is needed, but the type is {self}")
        return tuple(size for size in self.shape if size is not None)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    def with_shape(self, shape: tuple[int | None, ...] | None) -> Self:
        return replace(self, shape=shape)

    def with_dtype(self, dtype: DTypeLike) -> Self:
        return replace(self, dtype=np.dtype(dtype))

    def agrees_with(self, other: "TensorType") -> bool:
        """Whether one tensor could have the dtype and shape of both types."""
        if self.dtype is not None and other.dtype is not None and self.dtype != other.dtype:
            return False
        if self.shape is None or other.shape is None:
            return True
        return len(self.shape) == len(other.shape) and all(
            a is None or b is None or a == b for a, b in zip(self.shape, other.shape, strict=True)
        )

    def in_full(self) -> str:
        """What the printer shows. Messages leave the quantization out."""
        return f"{self} {self.quantization}" if self.quantization else str(self)

    def __str__(self) -> str:
        text = "?" if self.dtype is None else self.dtype.name
        if self.shape is not None:
            text += f"[{','.join('?' if size is None else str(size) for size in self.shape)}]"
        padded = "padded" if any(map(any, self.padding)) else ""
        return " ".join(filter(None, (text, self.layout, self.color, padded)))


UNKNOWN = TensorType()


def tensor(dtype: DTypeLike, *shape: int | None) -> TensorType:
    return TensorType(np.dtype(dtype), shape)


def code_range(dtype: DTypeLike) -> tuple[int, int]:
    """The lowest and the highest code."""
    half = 1 << (8 * np.dtype(dtype).itemsize - 1)
    return -half, half - 1


def span(*arrays: Array) -> str:
    """The lowest and highest element, as text."""
    low, high = min(x.min() for x in arrays), max(x.max() for x in arrays)
    return f"{low:.3g}" if low == high else f"{low:.3g}..{high:.3g}"
