"""Operators that arrange other operators."""

import copy
import sys
from collections.abc import Iterable
from typing import Annotated, Any, Self

from axfuse.ir.dialects.pipeline.routing import Each, NameResults, Together, tuple_class
from axfuse.ir.dialects.vision.cropping import Cropping
from axfuse.ir.operator import Operator, kind_of
from axfuse.ir.parameters import text
from axfuse.runtime.models.base import ModelOperator
from axfuse.runtime.pipeline.base import Pipeline
from axfuse.runtime.pipeline.lowering import Lowering, Values

_CALLS_OF_OTHERS = 100
"""The part of Python's stack that is left for the caller, and for the innermost operator."""


def _operators(steps: Iterable[Any]) -> tuple[Operator, ...]:
    steps = tuple(steps)
    for step in steps:
        if isinstance(step, type) and issubclass(step, Operator):
            raise ValueError(f"must be operators: call {kind_of(step)}() to make one")
        if not isinstance(step, Operator):
            raise ValueError("must be operators: wrap a function in op.operator")
    return steps


class Group(Pipeline):
    steps: Annotated[tuple[Operator, ...], _operators]

    _own_calls = 3
    """How much deeper Python's stack gets when this group is lowered, copied or run."""
    _calls = 0
    """The same, with the groups inside it."""

    def __post_init__(self) -> None:
        inner = (step._calls for step in self.steps if isinstance(step, Group))
        self._calls = self._own_calls + max(inner, default=0)
        if self._calls > (room := sys.getrecursionlimit() - _CALLS_OF_OTHERS):
            raise ValueError(
                f"{self.kind()} is nested too deeply: the limit is {room // self._own_calls} "
                "levels; give one seq all the steps, or raise sys.setrecursionlimit"
            )

    def parts(self) -> tuple[Operator, ...]:
        return self.steps

    def with_parts(self, parts: tuple[Operator, ...]) -> Self:
        duplicate = copy.copy(self)
        duplicate.steps = parts
        return duplicate


STEPS = Group.__dataclass_fields__["steps"]
"""The one field that holds operators as parts of a pipeline."""


class Seq(Group, wire_name="seq"):
    """Each operator receives the results of the one before, as separate arguments."""

    registered = True

    def __init__(self, *steps: Operator, name: str = "") -> None:
        self.steps, self.name = steps, name
        self.__post_init__()

    def _split(self, name: str) -> tuple[Pipeline, Pipeline]:
        names = [step.name for step in self.steps]
        if not name or names.count(name) != 1:
            raise ValueError(
                f"split_at must name one of the seq's own steps, not {name!r}; "
                f"their names are: {', '.join(repr(x) for x in names if x) or 'none'}"
            )
        end = names.index(name) + 1
        first, rest = self.with_parts(self.steps[:end]), self.with_parts(self.steps[end:])
        if not rest.steps:
            raise ValueError(f"split_at={name!r} is the last step, and leaves nothing to overlap")
        if any(isinstance(step, ModelOperator) for step in first.walk()):
            raise ValueError(f"split_at={name!r} must come before the first model")
        return first, rest


class Par(Group, wire_name="par"):
    """Each branch gets the same input and gives one result.

    The results spread into the next operator's arguments. If every branch has a name, they form
    one named tuple instead.
    """

    registered = True

    def __init__(self, *steps: Operator, name: str = "") -> None:
        self.steps, self.name = steps, name
        self.__post_init__()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.steps:
            raise ValueError("par needs at least one branch")
        tuple_class(self._names)

    @property
    def _names(self) -> tuple[str, ...]:
        names = tuple(step.name for step in self.steps)
        return names if all(names) else ()

    def lower_parts(self, lowering: Lowering, inputs: Values) -> Values:
        results: Values = ()
        for step in self.steps:
            branch = lowering.add(step, inputs)
            results += branch if len(branch) == 1 else lowering.add(Together(), branch)
        return lowering.add(NameResults(self._names), results) if self._names else results


class ForEach(Group, wire_name="for_each"):
    """Runs its operators on each item, and gives a named tuple of the items and the results."""

    iter: Annotated[str, text] = "input"

    registered = True
    _own_calls = 6

    def __init__(
        self, name: str | Operator = "", /, *steps: Operator, iter: str = "input", **named: str
    ) -> None:
        if isinstance(name, Operator):
            steps = (name, *steps)
        name = "" if isinstance(name, Operator) else name
        if list(named) != ([] if name else ["name"]):
            raise TypeError("for_each takes one name, first or as name=, its operators, and iter=")
        self.steps, self.name, self.iter = steps, name or named["name"], iter
        self.__post_init__()

    def __post_init__(self) -> None:
        super().__post_init__()
        tuple_class((self.iter, self.name))

    def lower_parts(self, lowering: Lowering, inputs: Values) -> Values:
        crops = [step for step in self.walk() if isinstance(step, Cropping)]
        frame = lowering.cropped_from(inputs, crops) if crops else ()
        body = lowering.subgraph(super().lower_parts, shared=len(frame))
        return lowering.add(Each(body, (self.iter, self.name), name=self.name), inputs + frame)
