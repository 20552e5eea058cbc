"""Parts of kernels that are compiled once and called, since LLVM takes its time over each copy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec

import numpy as np

from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.symbols import symbol
from axfuse.runtime.jit.values import Pointer, Value

P = ParamSpec("P")


@dataclass(frozen=True)
class _Parameter:
    dtype: np.dtype[Any]
    is_pointer: bool


def subroutine(
    generate: Callable[Concatenate[Function, P], None],
) -> Callable[Concatenate[Function, P], None]:
    """Makes a generator emit a call to its code, in place of that code.

    Pointers and scalar values, also inside tuples, are passed at run time. The other arguments are
    settings, as for `native`: callers that have the same ones share the code.
    """

    @wraps(generate)
    def call(f: Function, /, *arguments: Any) -> None:
        passed: list[Pointer | Value] = []

        def parameter(x: Any) -> Any:
            if not isinstance(x, Pointer | Value):
                return x
            passed.append(x)
            return _Parameter(x.dtype, isinstance(x, Pointer))

        settings = _mapped(parameter, arguments)
        name = symbol(generate, f.isa, settings)
        f.callees[name] = wraps(generate)(partial(_emit, generate, settings))
        f.call(name, *passed)

    return call  # type: ignore[return-value]


def _emit(generate: Callable[..., None], settings: tuple[Any, ...], f: Function) -> None:
    def argument(x: Any) -> Any:
        if not isinstance(x, _Parameter):
            return x
        return f.pointer(x.dtype) if x.is_pointer else f.scalar(x.dtype)

    generate(f, *_mapped(argument, settings))


def _mapped(function: Callable[[Any], Any], x: Any) -> Any:
    if not isinstance(x, tuple):
        return function(x)
    return tuple.__new__(type(x), [_mapped(function, item) for item in x])
