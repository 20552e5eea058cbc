"""Finds the dilation that an exporter wrote out as a larger kernel with zeros between its taps."""

from dataclasses import replace

import numpy as np

from axfuse.ir.graph import Graph, Node
from axfuse.ir.ops import Conv


def recover_dilations(graph: Graph) -> Graph:
    return replace(graph, nodes=tuple(map(_dilated, graph.nodes)))


def _dilated(node: Node) -> Node:
    if type(conv := node.operator) is not Conv:
        return node
    down, across = (_spacing(np.asarray(conv.weight.any((0, 1, other)))) for other in (3, 2))
    if down == across == 1:
        return node
    weight, (rows, columns) = conv.weight[..., ::down, ::across], conv.window.dilations
    kernel, dilations = (weight.shape[2], weight.shape[3]), (rows * down, columns * across)
    window = replace(conv.window, kernel=kernel, dilations=dilations)
    return replace(node, operator=replace(conv, weight=weight.copy(), window=window))


def _spacing(is_used: np.ndarray) -> int:
    """The longest step that meets every used tap, from the first tap to the last."""
    return int(np.gcd.reduce([*np.flatnonzero(is_used), len(is_used) - 1])) or 1
