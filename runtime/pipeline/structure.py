"""Operators that arrange other operators."""

import copy
from collections.abc import Iterable
from typing import Annotated, Any, Self

from axfuse.ir.operator import Operator
from axfuse.runtime.pipeline.base import Pipeline


def _operators(steps: Iterable[Any]) -> tuple[Operator, ...]:
    steps = tuple(steps)
    for step in steps:
        if isinstance(step, type) and issubclass(step, Operator):
            raise ValueError(f"must be operators: call {step.kind()}() to make one")
        if not isinstance(step, Operator):
            raise ValueError("must be operators: wrap a function in op.operator")
    return steps


class Group(Pipeline):
    steps: Annotated[tuple[Operator, ...], _operators]

    def parts(self) -> tuple[Operator, ...]:
        return self.steps

    def with_parts(self, parts: tuple[Operator, ...]) -> Self:
        duplicate = copy.copy(self)
        duplicate.steps = parts
        return duplicate


class Seq(Group):
    """Each operator receives the results of the one before, as separate arguments."""

    registered = True

    def __init__(self, *steps: Operator, name: str = "") -> None:
        self.steps, self.name = steps, name
