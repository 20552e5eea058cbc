"""Chooses the nodes that go to the device, from the graph's structure alone.

It starts from all that the target can run, and sends back what is better done in float.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import Enum, auto

from axfuse.ir.dialects.onnx.opaque import Opaque, opaque_op_type
from axfuse.ir.dialects.tensor.composite import Attention, MaskedSoftmax, Normalize
from axfuse.ir.dialects.tensor.movement import Concat
from axfuse.ir.dialects.tensor.pointwise import (
    Add,
    Constant,
    Div,
    Mul,
    Pow,
)
from axfuse.ir.dialects.tensor.reductions import BatchMatMul, ReduceSum, Softmax
from axfuse.ir.dialects.tensor.spatial import Conv, Spatial
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.traits import Trait
from axfuse.passes.layout import fits_nchw
from axfuse.passes.partition.bounds import lower_bounds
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
_SLIGHT_SHARE = 1e-3
_SAFE_DIVISOR = 1 / 32
# A round trip costs as much as this many multiplications on the host, and this many more for each
# element that crosses. A region with this share of all the work is kept whatever it costs.
_TRIP_COST, _ELEMENT_COST, _ESSENTIAL_SHARE = 100_000, 16, 0.05


def select(graph: Graph, target: Target, refused: Mapping[Node, str]) -> dict[Node, str]:
    """The nodes that stay on the host, each with its reason."""
    reasons = {node: why for node in graph.nodes if (why := _refusal(graph, node, target))}
    reasons |= refused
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
    send_back(_regressions(graph), "its work is slight, and 8 bits are too coarse for coordinates")
    poles = _unsafe_poles(graph)
    send_back(poles, "its divisor may come near 0, and int8 cannot hold such a result")
    send_back(_before(graph, poles), "it feeds a logarithm or a divisor, which must not round to 0")
    trim()
    send_back(_trivial(graph, device), "its region has too little work to repay the transfers")
    trim()
    return reasons


def _refusal(graph: Graph, node: Node, target: Target) -> str | None:
    reads_constant = any(isinstance(source.operator, Constant) for source in producers(graph, node))
    is_refused = reads_constant and not target.any_layout
    return target.refusal(node) or ("the device holds no constant maps" if is_refused else None)


def _layers(graph: Graph, device: set[Node]) -> set[Node]:
    """The nodes that regions grow around: those that multiply, or else the next best."""
    spatial = {node for node in device if isinstance(node.operator, Spatial)}
    weighted = {node for node in device if node.macs}
    is_all = len(device) == len(graph.nodes) and all(map(fits_nchw, device))
    return weighted or spatial or (set(device) if is_all else set())


class _Holds(Enum):
    """What a value after a region's last layer has become."""

    FEATURES = auto()
    SQUASHED = auto()
    REARRANGED = auto()
    NORMALIZED = auto()


def _endings(graph: Graph, device: set[Node], layers: set[Node]) -> set[Node]:
    """Where a region may end: at a layer, or at its activation, residual sum, pool or norm.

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
        elif given <= {_Holds.FEATURES, _Holds.REARRANGED, _Holds.NORMALIZED}:
            is_pool = node.has(Trait.REDUCES) and isinstance(operator, Spatial)
            is_activation = (
                node.has(Trait.POINTWISE) and given == {_Holds.FEATURES} and fits_nchw(node)
            )
            is_gain = isinstance(operator, Add | Mul) and given == {_Holds.NORMALIZED}
            if is_gain or (isinstance(operator, Normalize) and operator.centered):
                holds[node] = _Holds.NORMALIZED
                endings.add(node)
            elif is_pool or (is_activation and not node.has(Trait.STRETCHES)):
                holds[node] = _Holds.FEATURES
                endings.add(node)
            elif is_activation and isinstance(operator, Pow):  # It is part of GELU's tanh form.
                holds[node] = _Holds.FEATURES
            elif not node.has(Trait.SQUASHES | Trait.STRETCHES):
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
    modelled = {node for node in graph.nodes if not isinstance(node.operator, Opaque)}
    return downstream(graph, starts, modelled)


def _delicate(graph: Graph) -> Iterable[Node]:
    squashed: set[Node] = set()
    for node in graph.nodes:
        operator = node.operator
        given = {graph.producers.get(value) in squashed for value in node.inputs}
        if node.has(Trait.SQUASHES) or (node.has(Trait.MOVES_DATA) and all(given)):
            squashed.add(node)
        elif isinstance(operator, Softmax | MaskedSoftmax) or (
            isinstance(operator, Concat) and any(given)
        ):
            yield node


def _regressions(graph: Graph) -> list[Node]:
    """Tiny last layers on a row of tokens whose results are squashed, as a DETR's boxes are.

    Those on a map stay on the device, since postamble kernels are written for their int8 logits.
    """
    attending = downstream(graph, [x for x in graph.nodes if isinstance(x.operator, Attention)])
    followed = upstream(graph, [y for x in graph.nodes if x.macs for y in producers(graph, x)])
    last = attending - followed
    squashed = upstream(graph, [x for x in last if x.has(Trait.SQUASHES)], last)
    limit = _SLIGHT_SHARE * sum(node.macs for node in graph.nodes)
    return [x for x in squashed if 0 < x.macs < limit and x.output.shape[2:3] == (1,)]


def _unsafe_poles(graph: Graph) -> list[Node]:
    """The nodes with an operand that must not be 0, and that the structure doesn't keep from it."""
    nodes = [node for node in graph.nodes if _poles(node)]
    lowest = lower_bounds(graph) if nodes else {}
    return [node for node in nodes if min(lowest[x] for x in _poles(node)) < _SAFE_DIVISOR]


def _before(graph: Graph, poles: Iterable[Node]) -> list[Node]:
    """The last steps to their operands, such as a variance, or linear attention's sums."""
    operands = {x for node in poles for x in _poles(node)}
    found = []
    for node in reversed(graph.nodes):
        is_sum = isinstance(node.operator, ReduceSum)
        is_step = is_sum or node.has(Trait.POINTWISE | Trait.MOVES_DATA | Trait.AVERAGES)
        is_step = is_step and len(set(node.inputs)) == 1
        if node.outputs[0] in operands and (is_step or isinstance(node.operator, BatchMatMul)):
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
    essential = min(_ESSENTIAL_SHARE * sum(works), max(works, default=0))
    return [
        node
        for region, work in zip(regions, works, strict=True)
        if work < min(essential, _TRIP_COST + _ELEMENT_COST * _traffic(region))
        for node in region
    ]


def _traffic(region: list[Node]) -> int:
    """About how many elements enter and leave the region."""
    read = {value for node in region for value in node.inputs}
    made = {node.output for node in region}
    return sum(value.type.size for value in read ^ made)
