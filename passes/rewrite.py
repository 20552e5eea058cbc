"""The rewrite driver. It finds matches, refuses unsafe ones, rewires, and stops rules that loop."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from axfuse.ir.errors import VerificationError
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.operator import is_built_in
from axfuse.passes.misses import nearest_miss
from axfuse.passes.pattern import Binding, Match, bindings
from axfuse.passes.replacement import Replacement, instantiate
from axfuse.passes.rule import Decline, Rule

# Rules that make progress fire a few times for each node at most.
_FIRINGS_PER_NODE = 20


@dataclass(frozen=True)
class Event:
    """A rule or pass has fired at some place, or has declined there, or has found no place."""

    rule: str
    place: str
    reason: str | None = None
    adds: frozenset[type] = frozenset()
    """The classes of the operators that it has put in."""

    def __str__(self) -> str:
        if self.reason is None:
            return f"{self.rule} fired on {self.place}"
        if not self.place:
            return f"{self.rule} never matched: {self.reason}"
        return f"{self.rule} declined {self.place}: {self.reason}"


def classes_in(graph: Graph) -> frozenset[type]:
    return frozenset(type(node.operator) for node in graph.nodes)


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
        events = [*fired, *dict.fromkeys(sweep.declined)]
        # A pipeline's loops are rewritten apart, so a rule may match in only one of its graphs.
        heard = {event.rule for event in (*log, *events) if event.place}
        log[:] = [event for event in log if event.place or event.rule not in heard]
        idle = (x for x in rules if x.name not in heard and not is_built_in(x.function))
        log += [*events, *(Event(x.name, "", nearest_miss(x.pattern, graph)) for x in idle)]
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
        bound = (x for group in binding for x in (group if isinstance(group, tuple) else (group,)))
        match = Match(tuple(dict.fromkeys(x for x in bound if isinstance(x, Node))), self.producers)
        try:
            answer = self._refusal(match) or rule.answer(binding, match)
            if isinstance(answer, Decline):
                if answer.reason or not is_built_in(rule.function):  # Ours omit the obvious.
                    self.declined.append(Event(rule.name, str(match), str(answer.reason)))
                return False
            part = self._substitute(match, answer)
        except Exception as error:
            raise VerificationError(f"rule {rule.name} failed on {match}: {error}") from error
        self.fired.append(Event(rule.name, str(match), adds=classes_in(part)))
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

    def _substitute(self, match: Match, replacement: Replacement) -> Graph:
        part = instantiate(replacement, match.inputs, match.outputs, match.nodes[0].operator.name)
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
        return part
