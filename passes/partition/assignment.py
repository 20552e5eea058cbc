"""Chooses the nodes that go to the device, from the graph's structure alone.

It starts from all that the target can run, and sends back what is better done in float.
"""

from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto

from axfuse.ir.dialects.onnx.opaque import Opaque, opaque_op_type
from axfuse.ir.dialects.tensor.movement import Concat
from axfuse.ir.dialects.tensor.pointwise import (
    Constant,
    Div,
    Mul,
    Pow,
)
from axfuse.ir.dialects.tensor.reductions import Softmax
from axfuse.ir.dialects.tensor.spatial import Conv, Spatial
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.traits import Trait
from axfuse.passes.partition.order import (
    components,
    downstream,
    producers,
    readers,
    rounds,
    upstream,
)
from axfuse.passes.target import Target

KEPT = "keep_on_host names it"

# A softmax or a mix of ranges is in the tail when less than this share of the work follows it.
_TAIL_SHARE = 0.02
# A region is trivial when it is this small beside the largest, and also does fewer than this
# many multiplications for each element that crosses its border.
_TRIVIAL_SHARE, _TRIVIAL_INTENSITY = 0.05, 16


def select(graph: Graph, target: Target, keep_on_host: set[Node]) -> dict[Node, str]:
    """The nodes that stay on the host, each with its reason."""
    reasons = {node: why for node in graph.nodes if (why := _refusal(graph, node, target))}
    reasons |= dict.fromkeys(keep_on_host, KEPT)
    device = {node for node in graph.nodes if node not in reasons}

    def send_back(nodes: Iterable[Node], reason: str) -> None:
        for node in device.intersection(nodes):
            reasons[node] = reason
            device.remove(node)

    def trim() -> None:
        layers = _layers(graph, device)
        spatial = {node for node in device if isinstance(node.operator, Spatial)}
        begun = downstream(graph, layers | spatial, device)
        send_back(device - begun, "no layer on the device feeds it")
        needed = upstream(graph, _endings(graph, device, layers), device)
        send_back(device - needed, "it feeds no layer on the device")

    send_back(_float_tail(graph), "it follows a softmax or a mix of ranges, which need float")
    send_back(_before_poles(graph), "it feeds a logarithm or a divisor, which must not round to 0")
    trim()
    send_back(_trivial(graph, device), "its region has too little work to repay the transfers")
    trim()
    return reasons


def _refusal(graph: Graph, node: Node, target: Target) -> str | None:
    reads_constant = any(isinstance(source.operator, Constant) for source in producers(graph, node))
    return target.refusal(node) or ("the device holds no constant maps" if reads_constant else None)


def _layers(graph: Graph, device: set[Node]) -> set[Node]:
    """The nodes that regions grow around: convolutions, or else the best that the model has."""
    spatial = {node for node in device if isinstance(node.operator, Spatial)}
    weighted = {node for node in spatial if node.has(Trait.HAS_WEIGHTS)}
    return weighted or spatial or (set(device) if len(device) == len(graph.nodes) else set())


class _Holds(Enum):
    """What a value after a region's last layer has become."""

    FEATURES = auto()
    SQUASHED = auto()
    REARRANGED = auto()


def _endings(graph: Graph, device: set[Node], layers: set[Node]) -> set[Node]:
    """Where a region may end: at a layer, or at its activation, residual sum or pool.

    A squashed value is no end, since logits keep far more precision in 8 bits than probabilities.
    """
    inner = upstream(graph, layers, device)
    holds: dict[Node, _Holds] = {}
    endings = set(layers)
    for node in filter(device.__contains__, graph.nodes):
        operator = node.operator
        given = {holds.get(graph.producers.get(value, node)) for value in node.inputs}
        squashes = node.has(Trait.SQUASHES) and given == {_Holds.FEATURES}
        if squashes or (node.has(Trait.POINTWISE) and given == {_Holds.SQUASHED}):
            holds[node] = _Holds.SQUASHED
        elif node in inner:
            holds[node] = _Holds.FEATURES
        elif given <= {_Holds.FEATURES, _Holds.REARRANGED}:
            is_pool = node.has(Trait.REDUCES)
            if is_pool or (node.has(Trait.POINTWISE) and given == {_Holds.FEATURES}):
                holds[node] = _Holds.FEATURES
                if not isinstance(operator, Pow):  # A power stretches the range.
                    endings.add(node)
            elif not node.has(Trait.SQUASHES):
                holds[node] = _Holds.REARRANGED
        elif isinstance(operator, Mul) and given == {_Holds.FEATURES, _Holds.SQUASHED}:
            holds[node] = _Holds.FEATURES  # A gate, as in SiLU.
            endings.add(node)
    return endings


def _float_tail(graph: Graph) -> set[Node]:
    """What follows a softmax, or a join of probabilities with other values, near the end."""
    work_after: dict[Node, int] = {}
    for node in reversed(graph.nodes):
        # A convolution with one output channel is a weighted sum, such as an expectation.
        is_sum = isinstance(node.operator, Conv) and node.operator.bias.size == 1
        later = max((work_after[reader] for reader in readers(graph, node)), default=0)
        work_after[node] = later + (0 if is_sum else node.macs)
    layers = [
        x for x in graph.nodes if x.has(Trait.HAS_WEIGHTS) and isinstance(x.operator, Spatial)
    ]
    behind_layer = downstream(graph, layers)
    limit = _TAIL_SHARE * sum(node.macs for node in graph.nodes)
    starts = [n for n in _delicate(graph) if n in behind_layer and work_after[n] < limit]
    # Attention's product with its values gives ordinary features again.
    modelled = {node for node in graph.nodes if not isinstance(node.operator, Opaque)}
    return downstream(graph, starts, modelled)


def _delicate(graph: Graph) -> Iterable[Node]:
    squashed: set[Node] = set()
    for node in graph.nodes:
        operator = node.operator
        given = {graph.producers.get(value) in squashed for value in node.inputs}
        if node.has(Trait.SQUASHES) or (node.has(Trait.MOVES_DATA) and all(given)):
            squashed.add(node)
        elif isinstance(operator, Softmax) or (isinstance(operator, Concat) and any(given)):
            yield node


def _before_poles(graph: Graph) -> list[Node]:
    """The last steps to an operand that must not be 0, such as a variance and its epsilon."""
    operands = {x for node in graph.nodes for x in _poles(node)}
    found = []
    for node in reversed(graph.nodes):
        is_step = node.has(Trait.POINTWISE | Trait.MOVES_DATA | Trait.AVERAGES)
        follows = is_step or opaque_op_type(node) == "Sqrt"
        if follows and len(set(node.inputs)) == 1 and node.output in operands:
            found.append(node)
            operands.update(node.inputs)
    return found


def _poles(node: Node) -> tuple[Value, ...]:
    """The inputs at whose 0 the node's result is infinite."""
    match node.operator:
        case Div(constant=None) | Div(constant_first=True):
            return node.inputs[-1:]
        case Pow(constant_first=False, constant=exponent) if exponent is not None:
            return node.inputs if (exponent < 0).any() else ()
    return node.inputs if opaque_op_type(node) in ("Log", "Reciprocal") else ()


def _trivial(graph: Graph, device: set[Node]) -> list[Node]:
    by_round = defaultdict(list)
    for node, number in rounds(graph, device).items():
        if node in device:
            by_round[number].append(node)
    regions = [region for nodes in by_round.values() for region in components(nodes)]
    works = [sum(node.macs for node in region) for region in regions]
    small = _TRIVIAL_SHARE * max(works, default=0)
    return [
        node
        for region, work in zip(regions, works, strict=True)
        if work < small and work < _TRIVIAL_INTENSITY * _traffic(region)
        for node in region
    ]


def _traffic(region: list[Node]) -> int:
    """About how many elements enter and leave the region."""
    read = {value for node in region for value in node.inputs}
    made = {node.output for node in region}
    return sum(value.type.size for value in read ^ made)
