"""Runs a list of passes, verifying the graph after each."""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import TypeAlias, cast

from axfuse.ir.errors import CompileError, VerificationError
from axfuse.ir.graph import Graph
from axfuse.ir.operator import is_built_in
from axfuse.ir.verifier import verify
from axfuse.passes.rewrite import Event, classes_in, rewrite
from axfuse.passes.rule import Rule, name_of, unwrapped

Pass: TypeAlias = Rule | Callable[[Graph], Graph]
Observer: TypeAlias = Callable[[str, Graph], object]
"""Gets the name of each pass, and its result."""


class Group:
    """A list of passes under one name. Its rules don't run together with their neighbours."""

    def __init__(self, name: str, passes: Iterable[Pass]) -> None:
        self.__name__, self.passes = name, tuple(passes)

    def __call__(self, graph: Graph) -> Graph:
        return run_passes(graph, self.passes)


def run_passes(
    graph: Graph,
    passes: Iterable[Pass],
    log: list[Event] | None = None,
    after_each: Observer = lambda name, graph: None,
) -> Graph:
    """Rules that stand next to each other run together, until none of them fires."""
    for are_rules, group in groupby(passes, lambda step: isinstance(step, Rule)):
        if are_rules:
            rules = cast(list[Rule], list(group))
            culprit = "one of the rules " + ", ".join(rule.name for rule in rules)
            graph = _checked(rewrite(graph, rules, log), graph, culprit)
            after_each("+".join(rule.name for rule in rules), graph)
            continue
        for step in cast(Iterable[Callable[[Graph], Graph]], group):
            if isinstance(step, Group):
                graph = run_passes(graph, step.passes, log)
            else:
                graph = _run_function(step, graph, log)
            after_each(name_of(step), graph)
    return graph


def _run_function(
    function: Callable[[Graph], Graph], graph: Graph, log: list[Event] | None
) -> Graph:
    name = name_of(function)
    try:
        result = function(graph)
    except CompileError:
        raise
    except Exception as error:
        if is_built_in(unwrapped(function)):  # It may have run the user's data loader.
            raise
        raise VerificationError(f"pass {name} failed: {error}") from error
    _checked(result, graph, f"pass {name}")
    if log is not None and (tuple(result.nodes), tuple(result.outputs)) != (
        graph.nodes,
        graph.outputs,
    ):
        log.append(Event(name, "the whole graph", adds=classes_in(result) - classes_in(graph)))
    return result


def _checked(result: Graph, source: Graph, culprit: str) -> Graph:
    if not isinstance(result, Graph):
        raise VerificationError(f"{culprit} returned {result!r}, not a Graph")
    try:
        verify(result)
    except VerificationError as error:
        raise VerificationError(f"{culprit} broke the graph: {error}") from error
    for old, new in ((source.inputs, result.inputs), (source.outputs, result.outputs)):
        if len(old) != len(new) or not all(
            a.type.agrees_with(b.type) for a, b in zip(old, new, strict=True)
        ):
            raise VerificationError(f"{culprit} changed the graph's inputs or outputs")
    return result
