"""Gives every detector's tail the form that `fuse_tail` matches: device, postamble, decoder."""

from dataclasses import replace
from typing import cast

from axfuse.ir.dialects.device.boundary import Dequantize
from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.tensor.movement import Reshape
from axfuse.ir.dialects.vision.decoding import Decoder
from axfuse.ir.graph import Builder, Graph, Node, Value


def route_anchors_through_postamble(graph: Graph) -> Graph:
    """Anchors that come from several postambles, or straight from the device, pass through one."""
    for node in graph.nodes:
        if not isinstance(node.operator, Decoder):
            continue
        raws = node.inputs[: node.operator.count_tabled(len(node.inputs))]
        sources = dict.fromkeys(graph.producers.get(raw) for raw in raws)
        direct = [x.output for x in sources if x and type(x.operator) is Dequantize]
        hosts = [x for x in sources if x and type(x.operator) is HostSegment]
        results = [*direct, *(result for host in hosts for result in host.outputs)]
        is_split = len(direct) + len(hosts) == len(sources) and (direct or hosts[1:])
        if is_split and all(graph.readers[x] == [node] for x in results):
            graph = _passing_through(graph, node, hosts, direct)
    return graph


def _passing_through(graph: Graph, decoder: Node, hosts: list[Node], direct: list[Value]) -> Graph:
    builder, outputs = Builder(), list[Value]()
    read = dict.fromkeys([*(x for host in hosts for x in host.inputs), *direct])
    inputs = {value: builder.input(value.type) for value in read}
    for host in hosts:
        inner = cast(HostSegment, host.operator).graph
        outputs += builder.inline(inner, *(inputs[x] for x in host.inputs))
    outputs += [builder.add(Reshape(x.type.dims), inputs[x]) for x in direct]
    passed = {value: Value(value.type) for value in direct}
    postamble = Node(
        HostSegment(builder.finish(*outputs), name="postamble"),
        tuple(read),
        (*(x for host in hosts for x in host.outputs), *passed.values()),
    )
    nodes = [node for node in graph.nodes if node not in hosts]
    place = nodes.index(decoder)
    nodes[place : place + 1] = postamble, decoder.reading(passed)
    return replace(graph, nodes=tuple(nodes))
