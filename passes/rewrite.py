"""The rewrite driver. It finds matches, refuses unsafe ones, rewires, and stops rules that loop."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from axfuse.ir.errors import VerificationError
from axfuse.ir.graph import Builder, Graph, Node, Value
from axfuse.ir.operator import Operator
from axfuse.ir.types import UNKNOWN
from axfuse.ir.verifier import verify
from axfuse.passes.pattern import Binding, Match, bindings
from axfuse.passes.rule import Decline, Replacement, Rule

# Rules that make progress fire a few times for each node at most.
_FIRINGS_PER_NODE = 20


@dataclass(frozen=True)
class Event:
    """A rule or pass has fired at some place, or has declined there for a reason."""

    rule: str
    place: str
    reason: str | None = None

    def __str__(self) -> str:
        if self.reason is None:
            return f"{self.rule} fired on {self.place}"
        return f"{self.rule} declined {self.place}: {self.reason}"


def rewrite(graph: Graph, rules: Sequence[Rule], log: list[Event] | None = None) -> Graph:
    """Apply rules until none fires. Where several match one node, the earliest rule wins."""
    fired: list[Event] = []
    limit = _FIRINGS_PER_NODE * (len(graph.nodes) + 5)
    while True:
        before = len(fired)
        sweep = _Sweep(graph, rules, fired, limit)
        result = sweep.run()
        if len(fired) == before:
            break
        graph = result
    if log is not None:
        log += [*fired, *dict.fromkeys(sweep.declined)]
    return graph


class _Sweep:
    """One walk in execution order. A replacement is visited next, so chains fold as they come."""

    def __init__(self, graph: Graph, rules: Sequence[Rule], fired: list[Event], limit: int) -> None:
        self.graph, self.rules, self.fired, self.limit = graph, rules, fired, limit
        self.declined: list[Event] = []
        self.pending = list(reversed(graph.nodes))
        self.kept: dict[Node, None] = {}
        self.producers: dict[Value, Node] = {}
        self.aliases: dict[Value, Value] = {}
        self.reads = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.inputs)])

    def run(self) -> Graph:
        while self.pending:
            node = self.pending.pop().reading(self.aliases)
            if not any(
                self._try(rule, binding)
                for rule in self.rules
                for binding in bindings(rule.pattern, node, self.producers)
            ):
                self.kept[node] = None
                self.producers.update(dict.fromkeys(node.outputs, node))
        outputs = tuple(self.aliases.get(value, value) for value in self.graph.outputs)
        return Graph(self.graph.inputs, tuple(self.kept), outputs)

    def _try(self, rule: Rule, binding: Binding) -> bool:
        groups = [bound if isinstance(bound, tuple) else (bound,) for bound in binding]
        match = Match(tuple(dict.fromkeys(node for group in groups for node in group)))
        try:
            answer = self._refusal(match) or rule.answer(binding, match)
            if isinstance(answer, Decline):
                self.declined.append(Event(rule.name, str(match), str(answer.reason)))
                return False
            self._substitute(match, answer)
        except Exception as error:
            raise VerificationError(f"rule {rule.name} failed on {match}: {error}") from error
        self.fired.append(Event(rule.name, str(match)))
        if len(self.fired) > self.limit:
            looping = sorted({event.rule for event in self.fired[-_FIRINGS_PER_NODE:]})
            raise VerificationError(
                f"{' and '.join(looping)} never stopped firing; "
                "a rule must decline when its replacement would match again"
            )
        return True

    def _refusal(self, match: Match) -> Decline | None:
        inside = Counter(value for node in match.nodes for value in node.inputs)
        for node in match.nodes:
            if node.operator.stateful:
                return Decline(f"{node.label} is stateful")
        for node in match.nodes[:-1]:
            if any(self.reads[value] > inside[value] for value in node.outputs):
                return Decline(f"the result of {node.label} is also needed elsewhere")
        return None

    def _substitute(self, match: Match, replacement: Replacement) -> None:
        part = _instantiate(replacement, match)
        # New nodes take over the old results where they can, which keeps names and types.
        takeover: dict[Value, Value] = {}
        for old, new in zip(match.outputs, part.outputs, strict=True):
            if new in part.producers and new not in takeover:
                takeover[new] = old
            else:
                self.aliases[old] = takeover.get(new, new)
                self.reads[self.aliases[old]] += self.reads.pop(old, 0)
        for node in match.nodes:
            self.kept.pop(node, None)
            self.reads.subtract(node.inputs)
        for node in reversed(part.nodes):
            outputs = tuple(takeover.get(value, value) for value in node.outputs)
            self.pending.append(replace(node.reading(takeover), outputs=outputs))
            self.reads.update(self.pending[-1].inputs)


def _instantiate(replacement: Replacement, match: Match) -> Graph:
    """The replacement as a graph that reads the match's inputs and has its results' types."""
    builder, values = Builder(), match.inputs
    if isinstance(replacement, Graph):
        verify(replacement)
        if len(replacement.inputs) != len(values):
            raise ValueError(f"its graph takes {len(replacement.inputs)} inputs, not {len(values)}")
        values = builder.inline(replacement, *values)
    else:
        for operator in replacement if isinstance(replacement, list | tuple) else [replacement]:
            if not isinstance(operator, Operator):
                raise TypeError(f"it returned {operator!r}; return an operator or Decline(reason)")
            values = builder.node(operator.snapshot(), *values).outputs
        if builder.nodes and [value.type for value in values] == [UNKNOWN]:
            values = tuple(Value() for _ in match.outputs)
            builder.nodes[-1] = replace(builder.nodes[-1], outputs=values)
    given, needed = ([value.type for value in side] for side in (values, match.outputs))
    if len(given) != len(needed) or not all(
        a.agrees_with(b) for a, b in zip(given, needed, strict=True)
    ):
        raise ValueError(
            f"its replacement gives {', '.join(map(str, given))} "
            f"in place of {', '.join(map(str, needed))}"
        )
    return Graph(match.inputs, tuple(builder.nodes), values)
