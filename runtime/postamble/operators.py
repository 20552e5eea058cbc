"""The operators of a declared postamble. No built-in rule matches them."""

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from axfuse.ir.interpreter import as_result
from axfuse.ir.operator import Operator, Primitive
from axfuse.ir.support.threads import process_lock
from axfuse.ir.types import UNKNOWN, Array, TensorType
from axfuse.runtime.postamble.naming import is_built_in


class PinnedPostamble(Primitive):
    """Wraps a step of the default postamble, so that fusion leaves it alone."""

    segment: Operator

    def __call__(self, *inputs: Any) -> Any:
        return self.segment(*inputs)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.segment.infer(*inputs)


class PostambleKernel(Primitive):
    """Runs a kernel, and checks its outputs against `results`, if those are known."""

    kernel: Callable[..., Any]
    results: tuple[TensorType, ...] | None = field(repr=False)

    def __post_init__(self) -> None:
        self._lock = process_lock()

    def __call__(self, *tensors: Array) -> Any:
        if is_built_in(type(self.kernel)):
            return self.kernel(*tensors)
        # A user's kernel may reuse its buffers: one call at a time, and the caller gets copies.
        with self._lock():
            results = [_detached(x) for x in as_list(self.kernel(*tensors))]
        if self.results is not None:
            check_results(self.kernel, results, self.results)
        return as_result(results)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.results or (UNKNOWN,)


def as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def check_results(kernel: object, results: Sequence[Any], needed: Sequence[TensorType]) -> None:
    given = [TensorType.of(x) if isinstance(x, np.ndarray) else type(x).__name__ for x in results]
    if len(given) != len(needed) or not all(
        isinstance(a, TensorType) and a.agrees_with(b) for a, b in zip(given, needed, strict=True)
    ):
        raise ValueError(
            f"{type(kernel).__name__} returned {', '.join(map(str, given)) or 'nothing'}, but a "
            f"postamble kernel must return the model's outputs: {', '.join(map(str, needed))}"
        )


def _detached(result: Any) -> Any:
    return np.array(result) if isinstance(result, np.ndarray | np.generic) else result
