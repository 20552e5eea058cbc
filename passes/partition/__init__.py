"""Splits a float graph between the device and the host."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import groupby

from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.tensor.pointwise import Constant
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.region import Region
from axfuse.passes.layout import assign_layouts
from axfuse.passes.partition.assignment import KEPT, select
from axfuse.passes.partition.order import components, rounds, upstream
from axfuse.passes.target import Target

_CROSSES = "it brings a tensor to or from the device's layout"


class DeviceRegion(Region):
    """Float operators that the device will run as one segment, once they are quantized."""


class HostRegion(Region):
    """Operators that onnxruntime will run. Its name is "preamble", "island" or "postamble"."""

    reasons: tuple[str, ...] = field(repr=False)
    """Why each node is not on the device. Constants have no reason."""


def partition(
    graph: Graph,
    target: Target,
    keep_on_host: Sequence[str] = (),
    evicted: Mapping[str, str] | None = None,
) -> Graph:
    """Puts each node in a `HostRegion` or a `DeviceRegion`, whose tensors are all NCHW.

    `keep_on_host` has names or globs. `evicted` has further names, each with its reason.
    """
    graph = graph.between(graph.inputs, graph.outputs)
    names = {node.operator.name for node in graph.nodes}
    barred = {
        **(evicted or {}),
        **dict.fromkeys(matching(names, keep_on_host, "keep_on_host"), KEPT),
    }
    refused = {x: barred[x.operator.name] for x in graph.nodes if x.operator.name in barred}
    while True:
        reasons = select(graph, target, refused)
        layout = assign_layouts(graph, {node for node in graph.nodes if node not in reasons})
        if not layout.failures:
            break
        refused |= layout.failures
    graph, device = layout.graph, layout.device
    reasons = {new: reasons[old] for new, old in layout.origins.items()}
    constants = {n.output: n for n in graph.nodes if isinstance(n.operator, Constant)}
    results = set(graph.outputs)
    regions = []
    for name, nodes in _groups(graph, device, constants):
        part = _extract(graph, nodes, constants, results)
        why = tuple(
            "" if x.outputs[0] in constants else reasons.get(x, _CROSSES) for x in part.nodes
        )
        operator = HostRegion(part, why, name=name) if name else DeviceRegion(part)
        regions.append(Node(operator, part.inputs, part.outputs))
    return Graph(graph.inputs, tuple(regions), graph.outputs)


def device_regions(graph: Graph) -> list[Graph]:
    return [node.operator.graph for node in graph.nodes if isinstance(node.operator, DeviceRegion)]


@dataclass(frozen=True, eq=False)
class Partition:
    """Answers questions about a graph that `partition` gave."""

    graph: Graph

    @property
    def reasons(self) -> list[tuple[Node, str]]:
        """Why each host node, constants aside, is not on the device."""
        parts = [x.operator for x in self.graph.nodes if isinstance(x.operator, HostRegion)]
        return [x for p in parts for x in zip(p.graph.nodes, p.reasons, strict=True) if x[1]]

    @property
    def device_nodes(self) -> list[Node]:
        return [node for region in device_regions(self.graph) for node in region.nodes]

    @property
    def device_mac_share(self) -> float:
        device = sum(node.macs for node in self.device_nodes)
        total = device + sum(node.macs for node, _ in self.reasons)
        return device / total if total else float(bool(self.device_nodes))


def pieces(graph: Graph, size: int) -> list[Graph]:
    """The graph cut after every `size` nodes. It must have no dead code."""
    constants = {n.output: n for n in graph.nodes if isinstance(n.operator, Constant)}
    nodes = [node for node in graph.nodes if node.outputs[0] not in constants]
    groups = [nodes[start : start + size] for start in range(0, len(nodes), size)]
    if given := [constants[y] for y in dict.fromkeys(graph.outputs) if y in constants]:
        groups.append(given)
    results = set(graph.outputs)
    return [_extract(graph, group, constants, results) for group in groups]


def gather_host_nodes(graph: Graph, device: Set[Node]) -> Graph:
    """Leaves `device` as it is, and puts what lies between its nodes into host segments."""
    constants = {n.output: n for n in graph.nodes if isinstance(n.operator, Constant)}
    steps = (node for node in graph.nodes if node.outputs[0] not in constants)
    results, ahead = set(graph.outputs), len(device)
    nodes: list[Node] = []

    def add(name: str, members: list[Node]) -> None:
        part = _extract(graph, members, constants, results)
        if part.outputs:
            nodes.append(Node(HostSegment(part, name=name), part.inputs, part.outputs))

    for on_device, group in groupby(steps, device.__contains__):
        run = list(group)
        if on_device:
            nodes += run
            ahead -= len(run)
        elif 0 < ahead < len(device):
            add("island", run)
        else:
            for members in components(run, apart=constants):
                add("preamble" if ahead else "postamble", members)
    add("postamble", [constants[y] for y in dict.fromkeys(graph.outputs) if y in constants])
    return Graph(graph.inputs, tuple(nodes), graph.outputs)


def matching(given: Collection[str], patterns: Sequence[str], setting: str) -> set[str]:
    """The node names that a setting's names or globs choose."""
    names = set(given) - {""}
    chosen: set[str] = set()
    for pattern in patterns:
        # Names may hold brackets, which a glob would read as a set of characters.
        literal = pattern.replace("[", "[[]")
        found = (
            names & {pattern}
            or {name for name in names if fnmatchcase(name, literal)}
            or {name for name in names if fnmatchcase(name, pattern)}
        )
        if not found:
            close = ", ".join(map(repr, get_close_matches(pattern, sorted(names))))
            raise CompileError(
                f"{setting}: {pattern!r} matches no node; "
                + (f"the closest names are {close}" if close else "give a node's name or a glob")
                + " (a node that is folded into a layer goes by the layer's name)"
            )
        chosen |= found
    return chosen


def _groups(
    graph: Graph, device: set[Node], constants: dict[Value, Node]
) -> list[tuple[str, list[Node]]]:
    """The segments in execution order, each with its host name, or none on the device."""
    device = {node for node in device if node.output not in constants}
    number_of, feeding = rounds(graph, device), upstream(graph, device)
    by_round: dict[tuple[int, int], list[Node]] = defaultdict(list)
    tail = []
    for node in graph.nodes:
        if node in device:
            by_round[number_of[node], node.output.type.dims[0]].append(node)
        elif node.outputs[0] in constants:
            continue
        elif node in feeding:
            by_round[number_of[node], 0].append(node)
        else:
            tail.append(node)
    groups: list[tuple[str, list[Node]]] = []
    for (number, _), nodes in sorted(by_round.items()):
        if number == 0:
            groups += [("preamble", part) for part in components(nodes, apart=constants)]
        else:
            groups.append(("" if nodes[0] in device else "island", nodes))
    groups += [("postamble", part) for part in components(tail, apart=constants)]
    if given := [constants[y] for y in dict.fromkeys(graph.outputs) if y in constants]:
        groups.append(("postamble", given))
    return groups


def _extract(
    graph: Graph, nodes: list[Node], constants: dict[Value, Node], results: set[Value]
) -> Graph:
    """These nodes as a graph of their own, with copies of the constants that they read."""
    inside = set(nodes)
    made = [value for node in nodes for value in node.outputs]
    read = dict.fromkeys(x for n in nodes for x in n.inputs if graph.producers.get(x) not in inside)
    return Graph(
        tuple(value for value in read if value not in constants),
        (*(constants[value] for value in read if value in constants), *nodes),
        tuple(y for y in made if y in results or not inside.issuperset(graph.readers[y])),
    )
