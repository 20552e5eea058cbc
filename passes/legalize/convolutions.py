"""Rewrites matrix products and grouped convolutions as the convolutions that the device has."""

import math
from dataclasses import replace

import numpy as np

from axfuse.ir.graph import Builder
from axfuse.ir.ops import Concat, Conv, ConvTranspose, MatMul, Reshape, Slice, Transpose, Window
from axfuse.ir.types import TensorType
from axfuse.passes.pattern import Match
from axfuse.passes.rule import Answer, Decline, fusion

_POINTWISE = Window((1, 1))
_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
# A larger map is flattened first, since kernels grow with their windows.
_LARGEST_FLATTENED_MAP = 64
# Groups are made dense in bundles of about this many channels: enough to fill the vector
# units, and few enough that little work goes into the zeros between groups.
_BUNDLE_CHANNELS = 64


@fusion(Reshape, MatMul)
def unflatten_tokens(_: Reshape, matmul: MatMul, match: Match) -> Answer:
    """Gemm takes a sequence's tokens as its rows, which would pass for the items of a batch."""
    x, rows = match.inputs[0].type, match.nodes[0].output.type
    if not (x.is_static and len(rows.dims) == 2 < len(x.dims) and rows.dims[0] > x.dims[0]):
        return Decline("")
    if rows.dims[0] % x.dims[0]:
        return Decline("its rows mix the items of a batch")
    return Reshape((x.dims[0], -1, rows.dims[1])), matmul, Reshape(match.outputs[0].shape)


@fusion(MatMul)
def matmul_as_conv(matmul: MatMul, match: Match) -> Answer:
    x, name = match.inputs[0].type, matmul.name
    depth, channels = matmul.weight.shape
    if not x.is_static:
        return Decline("its shape is not fixed")
    if channels == 1:
        return Decline("one weighted sum is no work for the device")
    batch, *rest = x.dims[:-1] or (1,)
    image = (batch, math.prod(rest[:-1]), math.prod(rest[-1:]), depth)
    weight = np.ascontiguousarray(matmul.weight.T)[..., None, None]
    return (
        Reshape(image, name=name),
        Transpose(_TO_NCHW, name=name),
        Conv(weight, np.zeros(channels, np.float32), _POINTWISE, name=name),
        Transpose(_TO_NHWC, name=name),
        Reshape(match.outputs[0].type.dims, name=name),
    )


@fusion(Reshape, Conv)
def absorb_flatten(_: Reshape, conv: Conv, match: Match) -> Answer:
    """A dense layer on a flattened map is a convolution with a window as large as the map."""
    return _covering(conv, match, (0, 1, 2, 3))


@fusion(Transpose, Reshape, Conv)
def absorb_channels_last_flatten(first: Transpose, _: Reshape, conv: Conv, match: Match) -> Answer:
    if first.order != _TO_NHWC:
        return Decline("the map is not made channels-last")
    return _covering(conv, match, _TO_NHWC)


def _covering(conv: Conv, match: Match, order: tuple[int, ...]) -> Answer:
    """`conv` on the match's input, whose axes were put in `order` and then flattened."""
    x, flat = match.inputs[0].type, match.nodes[-1].inputs[0].type
    if not x.is_static or len(x.dims) != 4 or flat.shape != (x.dims[0], x.size // x.dims[0], 1, 1):
        return Decline("it does not flatten a map")
    _, _, height, width = x.dims
    if conv.window != _POINTWISE or conv.groups != 1 or height * width > _LARGEST_FLATTENED_MAP:
        return Decline("it is not a dense layer on a small map")
    weight = conv.weight.reshape(-1, *(x.dims[axis] for axis in order[1:]))
    weight = np.ascontiguousarray(weight.transpose(np.argsort(order)))
    return replace(conv, weight=weight, window=Window((height, width)))


@fusion(Conv | ConvTranspose)
def ungroup(conv: Conv | ConvTranspose, match: Match) -> Answer:
    x = match.inputs[0].type
    if not x.is_static:
        return Decline("its shape is not fixed")
    if conv.groups == 1 or (isinstance(conv, Conv) and conv.groups == x.dims[1] == conv.bias.size):
        return Decline("")
    return in_dense_bundles(conv, x)


def in_dense_bundles(conv: Conv | ConvTranspose, x: TensorType) -> Answer:
    reads, writes = x.dims[1] // conv.groups, conv.bias.size // conv.groups
    step = max(1, _BUNDLE_CHANNELS // max(reads, writes))
    if step >= conv.groups:
        return _dense(conv, range(conv.groups))
    builder = Builder()
    whole, parts = builder.input(x), []
    for start in range(0, conv.groups, step):
        bundle = range(start, min(start + step, conv.groups))
        part = builder.add(Slice(1, start * reads, bundle.stop * reads, name=conv.name), whole)
        parts.append(builder.add(_dense(conv, bundle), part))
    return builder.finish(builder.add(Concat(1, name=conv.name), *parts))


def _dense(conv: Conv | ConvTranspose, bundle: range) -> Conv | ConvTranspose:
    """These groups as one, with their weights along the diagonal."""
    blocks = conv.weight.reshape(conv.groups, -1, *conv.weight.shape[1:])[bundle]
    count, rows, columns, *kernel = blocks.shape
    weight = np.zeros((count, rows, count, columns, *kernel), np.float32)
    for index, block in enumerate(blocks):
        weight[index, :, index] = block
    bias = conv.bias.reshape(conv.groups, -1)[bundle].ravel()
    return replace(conv, weight=weight.reshape(count * rows, -1, *kernel), bias=bias, groups=1)
