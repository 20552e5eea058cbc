"""Operators that route values between others."""

from collections import namedtuple
from collections.abc import Callable, Iterable
from dataclasses import field
from functools import cache
from typing import Annotated, Any

from axfuse.ir.graph import Graph
from axfuse.ir.interpreter import as_result, evaluate
from axfuse.ir.operator import Operator, Primitive
from axfuse.ir.parameters import function, optional, whole


class Identity(Operator, wire_name="identity"):
    def __call__(self, *values: Any) -> Any:
        return as_result(values)


class Constant(Operator, wire_name="constant"):
    """Ignores its input."""

    value: Any

    def __call__(self, *ignored: Any) -> Any:
        return self.value


class Packed(tuple[Any, ...]):
    """A tuple that the next operator receives as one argument."""


class Pack(Operator, wire_name="pack"):
    def __call__(self, *values: Any) -> Packed:
        return Packed(values)


class Unpack(Operator, wire_name="unpack"):
    """Spreads a tuple or list into arguments."""

    def __call__(self, *values: Any) -> Any:
        result = as_result(values)
        return tuple(result) if isinstance(result, tuple | list) else result


def _index(value: Any) -> int | slice:
    if not isinstance(value, slice):
        return int(whole(-(2**31))(value))
    if value.step == 0:
        raise ValueError("must have a step other than zero")
    return slice(*map(optional(whole(-(2**31))), (value.start, value.stop, value.step)))


class ItemGetter(Operator, wire_name="item_getter"):
    """One of several arguments, or one item of a single argument. A slice takes several."""

    index: Annotated[int | slice, _index]

    def __call__(self, *values: Any) -> Any:
        return self.pick(as_result(values))

    def pick(self, items: Any) -> Any:
        if not hasattr(items, "__len__"):
            raise ValueError(f"itemgetter needs several items, not one {type(items).__name__}")
        if isinstance(self.index, int) and not -len(items) <= self.index < len(items):
            raise ValueError(f"itemgetter({self.index}) got only {len(items)} item(s)")
        return items[self.index]


class Function(Primitive):
    """A plain function as an anonymous operator."""

    fn: Annotated[Callable[..., Any], function]

    def __call__(self, *values: Any) -> Any:
        return self.fn(*values)


class Together(Primitive):
    """Makes one value, a plain tuple, of the several results of a `par` branch."""

    def __call__(self, *values: Any) -> tuple[Any, ...]:
        return values


class NameResults(Primitive):
    """Makes a named tuple of the results of a `par` whose branches all have names."""

    names: tuple[str, ...]

    def __call__(self, *values: Any) -> Any:
        return named(self.names, values if self.names[1:] else [as_result(values)])


class PerItem(list[Any]):
    """A loop's results, each of which belongs to the item at the same place."""


class Each(Primitive):
    """Runs `body` on each item, and gives the items and their results under `names`.

    Inputs after the items go to every run of the body.
    """

    body: Graph
    names: tuple[str, str] = field(repr=False)

    def __call__(self, *inputs: Any) -> Any:
        return self.map(lambda *values: as_result(evaluate(self.body, *values)), *inputs)

    def map(self, body: Callable[..., Any], *inputs: Any) -> Any:
        count = len(inputs) - len(self.body.inputs[1:])
        items, shared = as_result(inputs[:count]), inputs[count:]
        if not isinstance(items, Iterable):
            raise ValueError(f"for_each needs a list of items, not {type(items).__name__}")
        items = items if hasattr(items, "__len__") else list(items)
        return named(self.names, (items, PerItem(body(item, *shared) for item in items)))


def named(names: tuple[str, ...], values: Iterable[Any]) -> Any:
    return tuple_class(names)._make(values)


@cache
def tuple_class(names: tuple[str, ...]) -> Any:
    try:
        base: Any = namedtuple("Results", names)  # type: ignore[misc]
    except ValueError as error:
        raise ValueError(f"{names} cannot name a tuple's fields; rename them. {error}") from None
    # The class has no module, so its instances pickle as a call that makes it again.
    body = {"__slots__": (), "__reduce__": lambda self: (named, (names, tuple(self)))}
    return type("Results", (base,), body)
