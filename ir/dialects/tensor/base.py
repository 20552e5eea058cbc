"""What the compiler asks of every tensor operator."""

from typing import Annotated, Any, TypeAlias

import numpy as np

from axfuse.ir.operator import Primitive
from axfuse.ir.types import Array

Shape: TypeAlias = tuple[int, ...]


def floats(given: Any) -> Array:
    return np.asarray(given, np.float32)


Floats: TypeAlias = Annotated[Array, floats]
"""A constant. Users' arithmetic easily gives float64 or Python numbers, so it is converted."""


class TensorOperator(Primitive):
    def refusal(self, *inputs: Shape) -> str | None:
        """Why the device cannot compute it for inputs of these shapes in any layout, if so."""
        return f"the device has no {type(self).__name__}"

    def fits_nchw(self, *inputs: Shape) -> bool:
        """Whether it lowers to device layers as it is, when its 4-D inputs are read as NCHW."""
        return True

    def move_channels(self, *inputs: Array) -> Array:
        """For an operator that keeps its inputs' codes: its result's vector of anything that
        belongs to a channel, such as a scale, from the inputs' vectors."""
        return inputs[0]
