"""What the rules for opaque nodes ask of a match."""

from typing import Any

import numpy as np

from axfuse.passes.pattern import Match
from axfuse.passes.rule import Decline

NOT_PLAIN = Decline("it needs one float32 result of a fixed shape, and constant settings")


def is_plain(match: Match) -> bool:
    types = [x.type for x in (match.inputs[0], *match.outputs)]
    return len(types) == 2 and all(x.is_static and x.size and x.dtype == np.float32 for x in types)


def settings(match: Match, count: int) -> list[Any] | None:
    """The node's first input, and the next `count` as arrays or `None`, if they are constants."""
    node: Any = match.nodes[-1].operator
    x, *given = [*node.positional(match.inputs), *[None] * count][: count + 1]
    constants = [value and match.constant(value) for value in given]
    are_known = all(a is None or b is not None for a, b in zip(given, constants, strict=True))
    return [x, *constants] if are_known and is_plain(match) else None
