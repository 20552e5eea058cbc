"""Rules: a pattern, and a function that returns its replacement or declines."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

from axfuse.ir.graph import Node, Value
from axfuse.ir.operator import Operator, independent, is_built_in
from axfuse.passes.pattern import Binding, Chain, Match, check_pattern
from axfuse.passes.replacement import Replacement


@dataclass(frozen=True)
class Decline:
    """A rule's answer when it cannot keep the results. `explain()` shows the reason."""

    reason: str


Answer: TypeAlias = Replacement | Decline


@dataclass(frozen=True, eq=False)
class Rule:
    pattern: Chain
    function: Callable[..., Answer]

    @property
    def name(self) -> str:
        return name_of(self.function)

    @cached_property
    def _takes_match(self) -> bool:
        return "match" in inspect.signature(self.function).parameters

    def answer(self, binding: Binding, match: Match) -> Answer:
        # The function gets copies, so that editing them cannot harm the caller's graph. Ours edit
        # nothing in place, and need no copy of a model's weights.
        copied = Operator.snapshot if is_built_in(self.function) else independent

        def operators(bound: Node | Value | tuple[Node, ...]) -> Any:
            if isinstance(bound, Value):
                return bound
            if isinstance(bound, Node):
                return copied(bound.operator)
            return tuple(map(operators, bound))

        extras = {"match": match} if self._takes_match else {}
        return self.function(*map(operators, binding), **extras)

    def __call__(self, *operators: Any, **extras: Any) -> Answer:
        """Call the function directly, as a unit test would."""
        return self.function(*operators, **extras)

    def __reduce__(self) -> tuple[Any, ...]:
        # The decorator has given the function's name to the rule, so pickle can't find it there.
        module = getattr(self.function, "__module__", "")
        if getattr(sys.modules.get(module), self.name, None) is self:
            return pkgutil.resolve_name, (f"{module}:{self.name}",)
        return Rule, (self.pattern, self.function)


def fusion(*pattern: Any) -> Callable[[Callable[..., Answer]], Rule]:
    """Make a rule of a function that takes the matched operators, producer first.

    `fusion(A, B)` matches a `B` that reads an `A`, and `A | C` matches either class.
    `fusion([A, (B, C)], D)` matches a `D` with two inputs: from an `A`, and from a `B`, `C` chain.
    `fusion([A, ...], D)` matches a `D` that reads only `A`s, which arrive as one tuple.
    `fusion(A, [(), B], D)` matches a `D` that reads an `A`, and a `B` of that same `A`.
    `ir.Value` in place of the `A` matches any value, which arrives as it is.
    A parameter named `match` receives the `Match`, whose values carry their types.
    """
    check_pattern(pattern)
    return lambda function: Rule(pattern, function)


def name_of(function: Callable[..., Any]) -> str:
    return getattr(unwrapped(function), "__name__", None) or repr(function)


def unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.func if isinstance(function, partial) else function
