"""Layout assignment: the nodes that go to the device, rewritten on NCHW tensors.

Tensors of any rank become views of those. Reshapes, transposes, slices and gathers only change a
view, and at most one `Rearrange` runs where a layer reads it.
"""

from collections.abc import Set
from dataclasses import dataclass, replace

from axfuse.ir.dialects.tensor.base import TensorOperator
from axfuse.ir.dialects.tensor.pointwise import Constant
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.traits import Trait
from axfuse.passes.layout.builder import LayoutBuilder
from axfuse.passes.layout.forms import in_nchw
from axfuse.passes.layout.views import Unplaceable, View


@dataclass(frozen=True)
class Layout:
    graph: Graph
    device: set[Node]
    origins: dict[Node, Node]
    """The source graph's node for each host node that comes from one."""
    failures: dict[Node, str]
    """The source graph's nodes that must go to the host. If there are any, the graph is no use."""


def fits_nchw(node: Node) -> bool:
    shapes = [x.shape for x in (*node.inputs, *node.outputs)]
    is_nchw = all(len(x) == 4 and x[0] == shapes[0][0] for x in shapes)
    return (
        is_nchw
        and isinstance(node.operator, TensorOperator)
        and node.operator.fits_nchw(*shapes[:-1])
    )


def assign_layouts(graph: Graph, device: Set[Node]) -> Layout:
    b, origins, failures = LayoutBuilder(), dict[Node, Node](), dict[Node, str]()
    on_host: dict[Value, Value] = {}

    def fail(node: Node, culprits: tuple[Value, ...], error: Unplaceable) -> None:
        sources = (graph.producers.get(x) for x in culprits if x in b.views)
        moves = [
            x
            for x in sources
            if x and x.has(Trait.MOVES_DATA) and b.views[x.output].moved is not None
        ]
        failures.update(dict.fromkeys(moves or [node], str(error)))

    def read_on_host(x: Value) -> Value:
        if x in b.views and x not in on_host:
            b.name = graph.producers[x].operator.name
            try:
                on_host[x] = b.leaving(x)
            except Unplaceable as error:
                fail(graph.producers[x], (x,), error)
        return on_host.get(x, x)

    for node in graph.nodes:
        if node not in device:
            b.nodes.append(kept := node.reading({x: read_on_host(x) for x in node.inputs}))
            origins[kept] = node
            if isinstance(node.operator, Constant):
                b.constants[node.output] = node.operator.value
            continue
        views = [b.views.get(x, View(x)) for x in node.inputs]
        is_direct = all(x.moved is None and x.base not in b.constants for x in views)
        if is_direct and fits_nchw(node):
            b.nodes.append(kept := replace(node, inputs=tuple(x.base for x in views)))
            b.device.add(kept)
            b.views[node.output] = View(node.output)
            continue
        b.name = node.operator.name
        try:
            b.views[node.output] = in_nchw(node.operator, b, node.inputs, node.output.shape)
        except Unplaceable as error:
            fail(node, node.inputs, error)
    outputs = tuple(map(read_on_host, graph.outputs))
    result = Graph(graph.inputs, tuple(b.nodes), outputs).between(graph.inputs, outputs)
    return Layout(result, b.device.intersection(result.nodes), origins, failures)
