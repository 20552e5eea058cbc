"""What the built-in kernels share."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.fused.transfers import DepadDequantize
from axfuse.ir.operator import Operator, Primitive
from axfuse.ir.types import Array, TensorType
from axfuse.runtime.kernels.dispatch import select_kernel


class BuiltInKernel(Primitive):
    """Keeps nothing between calls and returns new arrays, so any number of threads may call it."""

    postamble_slot: ClassVar[str] = "fused_kernel"

    output_infos: Annotated[tuple[TensorInfo, ...], tuple]
    model_width: int
    model_height: int

    def __post_init__(self) -> None:
        self._transfers = [select_kernel(DepadDequantize(info)) for info in self.output_infos]

    def read_constants(self, operators: Sequence[Operator]) -> None:
        """Copy model-specific constants from the default postamble's operators."""

    def input_orders(self) -> Iterator[tuple[int, ...]]:
        """The permutations of the inputs that fit the shapes which this kernel expects."""
        yield tuple(range(len(self.output_infos)))

    def dequantized(self, buffers: tuple[Array, ...]) -> list[Array]:
        """New float32 NCHW tensors."""
        given = [TensorType.of(x) for x in buffers]
        needed = [TensorType(info.dtype, info.shape) for info in self.output_infos]
        if given != needed:
            raise ValueError(
                f"{type(self).__name__} takes {', '.join(map(str, needed))}, "
                f"not {', '.join(map(str, given))}"
            )
        pairs = zip(self._transfers, buffers, strict=True)
        return [transfer(np.ascontiguousarray(x)) for transfer, x in pairs]

    def shape_error(self, need: str) -> ValueError:
        shapes = ", ".join(str(info.unpadded_shape) for info in self.output_infos)
        return ValueError(
            f"{type(self).__name__} needs {need}, but the device's NHWC outputs are {shapes}; "
            "correct the parameters, or leave using_postamble out"
        )

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[()]]:
        # Native code cannot be pickled.
        return partial(type(self), name=self.name, **self.parameters()), ()


def softmax(logits: Array, axis: int) -> Array:
    """Overwrites `logits`."""
    logits -= logits.max(axis, keepdims=True)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis, keepdims=True)
    return logits
