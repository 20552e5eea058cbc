"""Folds constant arithmetic, padding and reshapes into the layers beside them.

Arithmetic before a convolution stays where it is: folding it would change the padded border.
"""

from dataclasses import replace

import numpy as np

from axfuse.ir.graph import Node
from axfuse.ir.ops import (
    Add,
    AveragePool,
    Binary,
    Conv,
    ConvTranspose,
    Div,
    MatMul,
    MaxPool,
    Mul,
    Pad,
    Reshape,
    Sub,
    Window,
)
from axfuse.ir.types import Array
from axfuse.passes.pattern import Match
from axfuse.passes.rule import Answer, Decline, fusion

_NOT_AFFINE = Decline("it is not a finite scale or shift for each channel")


@fusion(Conv | ConvTranspose, Add | Sub | Mul | Div)
def fold_into_conv(conv: Conv | ConvTranspose, _: Binary, match: Match) -> Answer:
    if not (affine := _affine(match.nodes[1], axis=1)):
        return _NOT_AFFINE
    scale, shift = affine
    if isinstance(conv, Conv):
        factors = scale[:, None]
    else:
        factors = np.repeat(scale.reshape(conv.groups, -1), len(conv.weight) // conv.groups, 0)
    weight, bias = conv.weight * factors[..., None, None], conv.bias * scale + shift
    return replace(conv, weight=weight, bias=bias)


@fusion(MatMul, Mul | Div)
def scale_matmul(matmul: MatMul, _: Binary, match: Match) -> Answer:
    if not (affine := _affine(match.nodes[1], axis=-1)):
        return _NOT_AFFINE
    return replace(matmul, weight=matmul.weight * affine[0])


@fusion(MatMul, Add, Add | Sub | Mul | Div)
def fold_into_biased_matmul(matmul: MatMul, add: Add, _: Binary, match: Match) -> Answer:
    bias, affine = (_affine(node, axis=-1) for node in match.nodes[1:])
    if not bias or not affine:
        return _NOT_AFFINE
    scale, shift = affine
    matmul.weight, add.constant = matmul.weight * scale, bias[1] * scale + shift
    return matmul, add


@fusion(Pad, Conv)
def fold_pad_into_conv(pad: Pad, conv: Conv) -> Answer:
    if pad.value != 0:
        return Decline("a convolution pads with zeros")
    return replace(conv, window=_padded(conv.window, pad))


@fusion(Pad, MaxPool)
def fold_pad_into_max_pool(pad: Pad, pool: MaxPool) -> Answer:
    """Ports of TensorFlow's pools pad with the lowest float, which no int8 range could hold."""
    if not pad.value <= float(np.finfo(np.float32).min):
        return Decline("the padding could win")
    window = _padded(pool.window, pad)
    reach = (max(window.pads[axis::2]) >= window.kernel[axis] for axis in (0, 1))
    if window.dilations != (1, 1) or any(reach):
        return Decline("a window could hold nothing but padding")
    return replace(pool, window=window)


@fusion(Reshape, AveragePool | MaxPool)
def fold_reshape_into_global_pool(_: Reshape, pool: AveragePool | MaxPool, match: Match) -> Answer:
    """As in `x.flatten(2).mean(2)`."""
    x, pooled = (node.inputs[0].type for node in match.nodes)
    if not x.is_static or len(x.dims) != 4 or x.dims[:2] != pooled.dims[:2]:
        return Decline("it does not keep a map's channels")
    if pool.window != Window((pooled.dims[2], pooled.dims[3])):
        return Decline("the pool is not global")
    return replace(pool, window=Window((x.dims[2], x.dims[3])))


def _padded(window: Window, pad: Pad) -> Window:
    top, left, bottom, right = (a + b for a, b in zip(pad.pads, window.pads, strict=True))
    return replace(window, pads=(top, left, bottom, right))


def _affine(node: Node, axis: int) -> tuple[Array, Array] | None:
    """The node as `x * scale + shift`, with an entry for each index along `axis`."""
    operator, type = node.operator, node.inputs[0].type
    if not isinstance(operator, Binary) or not type.is_static or not type.dims:
        return None
    constant = operator.per_channel(type.dims, axis)
    if constant is None or not np.isfinite(constant).all():
        return None
    ones, zeros = np.ones_like(constant), np.zeros_like(constant)
    match operator:
        case Add():
            return ones, constant
        case Sub():
            return (-ones, constant) if operator.constant_first else (ones, -constant)
        case Mul():
            return constant, zeros
        case Div(constant_first=False) if abs(constant).min() >= np.finfo(constant.dtype).tiny:
            return 1 / constant, zeros
    return None
