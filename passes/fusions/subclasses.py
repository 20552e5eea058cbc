"""Patterns also match users' subclasses, whose meaning the built-in rules cannot know."""

from axfuse.ir.operator import is_built_in
from axfuse.passes.pattern import Match
from axfuse.passes.rule import Decline


def decline_subclasses(match: Match) -> Decline | None:
    for node in match.nodes:
        if not is_built_in(type(node.operator)):
            return Decline(f"{node.label} is your own subclass, and may compute something else")
    return None
