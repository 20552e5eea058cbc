"""Lets a graph be written as ordinary calls: an operator that is called on values adds a node."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar


def _arithmetic(symbol: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: "Symbolic", other: Any) -> Any:
        return self.arithmetic[symbol](*((other, self) if reflected else (self, other)))

    return method


class Symbolic(ABC):
    """Stands for a tensor that has not been computed."""

    arithmetic: ClassVar[dict[str, Callable[[Any, Any], Any]]] = {}
    """What each of Python's symbols builds. The tensor dialect fills it."""

    __array_ufunc__ = None  # Makes `array * value` come to __rmul__, and not to NumPy.

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", reflected=True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", reflected=True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", reflected=True)

    def __neg__(self) -> Any:
        return self * -1.0

    @staticmethod
    @abstractmethod
    def apply(operator: Any, *inputs: Any) -> Any:
        """The results of a new node."""


def traceable(call: Callable[..., Any]) -> Callable[..., Any]:
    """An operator's `__call__`, which computes on tensors and adds a node on values."""

    @wraps(call)
    def dispatch(operator: Any, /, *inputs: Any, **options: Any) -> Any:
        for x in inputs:
            if Symbolic in type(x).__mro__:  # Far quicker than an abstract class's isinstance.
                return x.apply(operator, *inputs, **options)
        return call(operator, *inputs, **options)

    return dispatch
