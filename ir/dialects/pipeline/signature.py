"""A model's inputs, and the one check that every caller's arrays go through."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from axfuse.ir.dialects.pipeline.input_ranges import RangeCheck
from axfuse.ir.dialects.vision.geometry import restore_geometry
from axfuse.ir.interpreter import as_result
from axfuse.ir.operator import Primitive
from axfuse.ir.types import Array, TensorType


@dataclass(frozen=True)
class Signature:
    names: Sequence[str]
    types: Sequence[TensorType]

    def bind(self, /, *args: Any, **kwargs: Any) -> list[Array]:
        """The inputs in order. They come by position, by name, or in a mapping of names."""
        if args and isinstance(args[-1], Mapping):
            return self.bind(*args[:-1], **args[-1], **kwargs)
        by_name = self.names[len(args) :]
        if len(args) > len(self.names) or set(kwargs) != set(by_name):
            named = "".join(f" and {name!r}" for name in kwargs)
            raise self._error(f"got {len(args)} input(s) by position{named}")
        given = [_as_array(x) for x in (*args, *(kwargs[name] for name in by_name))]
        arrays = list(map(_fitted, given, self.types))
        for index, (x, array) in enumerate(zip(given, arrays, strict=True)):
            if array is None:
                problem = f"input {index} ({self.names[index]!r}) is {TensorType.of(x)}"
                raise self._error(problem, self._hint(index, x))
        return [array for array in arrays if array is not None]

    def _hint(self, index: int, x: Array) -> str:
        expected = self.types[index]
        for other, name in enumerate(self.names):
            if _fitted(x, self.types[other]) is not None:
                return f"It fits input {other} ({name!r}): are the two swapped?"
        is_photo = x.dtype == np.uint8 and expected.dtype != np.uint8 and x.ndim == 3
        if is_photo or (x.dtype.kind in "UO" and not x.ndim):  # The latter may be its path.
            return "Put image operators, such as letterbox and to_tensor, before the model."
        if _fitted(x, TensorType(None, expected.shape)) is not None:
            return f"Convert it with .astype('{expected.dtype}')."
        return "Resize or transpose it to that shape."

    def _error(self, problem: str, hint: str = "") -> ValueError:
        return ValueError(f"{problem}, but the model takes {self!r}. {hint}".rstrip())

    def __repr__(self) -> str:
        inputs = enumerate(zip(self.names, self.types, strict=True))
        return ", ".join(f"{i}: {name!r} {TensorType(x.dtype, x.shape)}" for i, (name, x) in inputs)


class Bind(Primitive):
    """Matches a call's arguments to a model's inputs, and checks their types."""

    signature: Signature
    range_check: RangeCheck | None = field(default=None, repr=False)

    def __call__(self, *inputs: Any) -> Any:
        arrays = self.signature.bind(*inputs)
        restore_geometry(inputs)
        if self.range_check and self.range_check.frames_left:
            self.range_check(dict(zip(self.signature.names, arrays, strict=True)))
        return as_result(arrays)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return tuple(self.signature.types)


def _as_array(x: Any) -> Array:
    return np.asarray(x.detach().cpu() if hasattr(x, "detach") else x)


def _fitted(x: Array, expected: TensorType) -> Array | None:
    """`x` with the batch axis that it may have left out, or None if it has another type."""
    if expected.shape and x.ndim == len(expected.shape) - 1:
        x = x[None]
    if not x.dtype.isnative:
        x = x.astype(x.dtype.newbyteorder())
    if x.dtype.kind == "U":
        x = x.astype(object)
    if x.dtype == np.float16 and expected.dtype == np.float32:
        x = x.astype(np.float32)  # Exact, and what a half-precision source model took.
    return x if expected.agrees_with(TensorType.of(x)) else None
