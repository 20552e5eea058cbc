"""Metis has no Reshape or Transpose. These passes find what chains of them do, however spelt."""

import math
from itertools import starmap
from typing import Any

import numpy as np

from axfuse.ir import Graph, Node, Value, ops, substituted
from axfuse.ir.dialects.tensor.composite import swap_last
from axfuse.ir.types import Array
from axfuse.passes.partition.order import downstream, upstream
from axfuse.runtime.backends.metis import constraints
from axfuse.runtime.backends.metis.operators import SteppedChannels, YoloAttention


def find_yolo_attention(graph: Graph) -> Graph:
    def rewrite(node: Node) -> Any:
        if not isinstance(node.operator, ops.Add) or len(node.inputs) != 2:
            return None
        a, b = node.inputs
        return _yolo_attention(graph, a, b) or _yolo_attention(graph, b, a)

    return _pruned(substituted(graph, rewrite))


def _yolo_attention(graph: Graph, attended: Value, encoded: Value) -> Any:
    conv, attention = map(graph.producers.get, (encoded, _chain(graph, attended)[0]))
    if not (
        conv and isinstance(conv.operator, ops.Conv) and not constraints.conv(conv.operator, ())
    ):
        return None
    if not (attention and isinstance(op := attention.operator, ops.Attention) and op.bias is None):
        return None
    operands = (*attention.inputs, *conv.inputs)
    chains = [_chain(graph, operand, scales=i < 2) for i, operand in enumerate(operands)]
    x, *others = {start for start, _ in chains}
    if others or len(operands) != 4 or not all(map(_is_map, (x, *operands, attended))):
        return None
    _, heads, pixels, depth = operands[0].shape
    _, channels, height, width = x.shape
    values = (1, channels - 2 * heads * depth, height, width)
    if channels % heads or pixels != height * width or {attended.shape, encoded.shape} != {values}:
        return None
    query, key, value = np.split(_numbers(x).reshape(1, heads, -1, pixels), (depth, 2 * depth), 2)
    expected = [*map(swap_last, (query, key, value)), value.reshape(values)]
    expected.append(swap_last(_numbers(attention.output)).ravel().reshape(1, -1, height, width))
    found = starmap(_sources, (*chains, _chain(graph, attended)))
    if not all(map(np.array_equal, found, expected)):
        return None
    factor = math.prod(_factor(node) or 1 for _, nodes in chains for node in nodes)
    block = YoloAttention(heads, depth, op.factor * factor, conv.operator, name=op.name)
    return Value.apply(block, x)


def move_between_layers(graph: Graph) -> Graph:
    """Shuffles and broadcasts become layers. At a model's ends the host does them for less."""
    layers = [
        node for node in graph.nodes if isinstance(node.operator, ops.Conv | ops.ConvTranspose)
    ]
    inner = downstream(graph, layers) & upstream(graph, layers)

    def rewrite(node: Node) -> Any:
        if node not in inner or not _is_map(node.outputs[0]):
            return None
        if isinstance(node.operator, ops.Add | ops.Mul) and node.operator.constant is None:
            return _broadcast(node)
        is_native = isinstance(node.operator, ops.Slice) and node.operator.step == 1
        is_last = not all(map(_moves, graph.readers[node.outputs[0]]))
        if _moves(node) and is_last:
            x, chain = _chain(graph, node.output)
            return None if is_native and len(chain) == 1 else _picked(x, chain)
        return None

    return _pruned(substituted(graph, rewrite))


def _picked(x: Any, chain: list[Node]) -> Any:
    """The chain's result, if it is some of the channels of `x`."""
    node = chain[-1]
    if not _is_map(x) or x.shape[2:] != node.output.shape[2:]:
        return None
    sources = _sources(x, chain)
    channels = sources[0, :, 0, 0] // (x.shape[2] * x.shape[3])
    if not np.array_equal(sources, _numbers(x)[:, channels]):
        return None
    step = max(1, int(np.diff(channels).max(initial=1)))
    if list(run := range(int(channels[0]), int(channels[-1]) + 1, step)) == channels.tolist():
        return SteppedChannels(run.start, run.stop, step, name=node.operator.name)(x)
    return _copy_channels(x, channels, node.operator.name)


def _broadcast(node: Node) -> Any:
    shape, name = node.output.shape, node.operator.name
    if not all(map(_is_map, node.inputs)):
        return None
    if not constraints.arithmetic(node.operator, *(x.shape for x in node.inputs)):  # type: ignore[arg-type]
        return None

    def spread(x: Any) -> Any:
        x = x if x.shape[1] == shape[1] else _copy_channels(x, np.zeros(shape[1], int), name)
        return x if x.shape == shape else ops.Resize((shape[2], shape[3]), name=name)(x)

    return node.operator(*map(spread, node.inputs))


def _copy_channels(x: Any, channels: Array, name: str) -> Any:
    weight = np.eye(x.shape[1], dtype=np.float32)[channels, :, None, None]
    return ops.Conv(weight, np.zeros(len(channels), np.float32), ops.Window((1, 1)), name=name)(x)


def _chain(graph: Graph, value: Value, scales: bool = False) -> tuple[Value, list[Node]]:
    """The tensor whose elements `value` holds, and the nodes that move them, or also scale them."""
    nodes: list[Node] = []
    while (node := graph.producers.get(value)) and (_moves(node) or (scales and _factor(node))):
        value, nodes = node.inputs[0], [node, *nodes]
    return value, nodes


def _moves(node: Node) -> bool:
    is_move = isinstance(node.operator, ops.Reshape | ops.Transpose | ops.Slice | ops.Gather)
    return is_move and node.inputs[0].type.is_static


def _factor(node: Node) -> float | None:
    match node.operator:
        case ops.Mul(constant=np.ndarray(ndim=0) as number):
            return float(number)
    return None


def _sources(start: Value, chain: list[Node]) -> Array:
    """For each element at the chain's end, its number in the tensor at the start."""
    numbers = _numbers(start)
    for node in filter(_moves, chain):
        numbers = node.operator(numbers)
    return numbers


def _numbers(x: Value) -> Array:
    return np.arange(x.type.size).reshape(x.shape)


def _is_map(x: Value) -> bool:
    return x.type.is_static and x.type.dtype == np.float32 and len(x.shape) == 4 and x.shape[0] == 1


def _pruned(graph: Graph) -> Graph:
    return graph.between(graph.inputs, graph.outputs)
