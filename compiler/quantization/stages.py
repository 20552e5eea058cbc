"""Groups a region's operators into stages. Only a stage's result is rounded to int8."""

from collections.abc import Sequence
from dataclasses import dataclass

from axfuse.ir.dialects.tensor.pointwise import Pointwise
from axfuse.ir.dialects.tensor.spatial import AveragePool, Conv, ConvTranspose, Resize
from axfuse.ir.graph import Graph, Node, Value


@dataclass(frozen=True, eq=False)
class Stage:
    """An operator, and the pointwise work that follows it. Either may be missing.

    The head's result is the tail's first input. Only behind a Conv, or with no head, does the
    tail have more.
    """

    head: Node | None
    tail: Graph

    @property
    def inputs(self) -> tuple[Value, ...]:
        return (*self.head.inputs, *self.tail.inputs[1:]) if self.head else self.tail.inputs

    @property
    def output(self) -> Value:
        return self.tail.outputs[0]

    @property
    def name(self) -> str:
        return (self.head or self.tail.nodes[0]).operator.name

    @property
    def keeps_codes(self) -> bool:
        """Whether it only selects among its inputs' codes, so that their scales carry over."""
        return self.head is not None and not _computes(self.head)


def find_stages(region: Graph) -> list[Stage]:
    """The stages in execution order."""
    origins = _origins(region)
    outputs = set(region.outputs)
    last_of: dict[Node, Node] = {}
    members: dict[Node, list[Node]] = {}
    for node in reversed(region.nodes):
        last, *others = {last_of[reader] for reader in region.readers[node.output]} or {node}
        joins = (
            not others
            and node.output not in outputs
            and origins[node.output] is origins[last.output]
            and _computes(node)
        )
        last_of[node] = last if joins else node
        members.setdefault(last_of[node], []).append(node)
    return [_stage(nodes[::-1]) for nodes in reversed(members.values())]


def rounded(region: Graph, stages: Sequence[Stage]) -> list[Value]:
    """The values that need scales of their own."""
    return [*region.inputs, *(stage.output for stage in stages if not stage.keeps_codes)]


def _origins(region: Graph) -> dict[Value, Value]:
    """For each value, the one at which its run of pointwise work starts."""
    origins = {value: value for value in (*region.inputs, *region.producers)}
    convs = {n.output: i for i, n in enumerate(region.nodes) if isinstance(n.operator, Conv)}
    for node in region.nodes:
        broadcasts = any(x.type.shape != node.output.type.shape for x in node.inputs)
        if broadcasts or not isinstance(node.operator, Pointwise):
            continue
        found = {origins[x] for x in node.inputs}
        if len(found) == 1:
            origins[node.output] = found.pop()
        elif found & convs.keys():
            # Where runs meet, the latest Conv's goes on, and takes the other as its residual.
            origins[node.output] = max(found, key=lambda x: convs.get(x, -1))
    return origins


def _computes(node: Node) -> bool:
    if isinstance(node.operator, Resize):
        return node.operator.mode != "nearest"
    return isinstance(node.operator, Pointwise | Conv | ConvTranspose | AveragePool)


def _stage(nodes: list[Node]) -> Stage:
    head = None if isinstance(nodes[0].operator, Pointwise) else nodes[0]
    tail = tuple(nodes[1:] if head else nodes)
    inner = {node.output for node in tail}
    read = [x for node in tail for x in node.inputs if x not in inner]
    inputs = tuple(dict.fromkeys([*(head.outputs if head else ()), *read]))
    return Stage(head, Graph(inputs, tail, nodes[-1].outputs))
