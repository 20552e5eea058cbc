"""Backpropagation through a float graph, in NumPy."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import singledispatch

import numpy as np

from axfuse.ir.dialects.tensor import movement, pointwise, reductions, spatial
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Graph, Value
from axfuse.ir.operator import Operator
from axfuse.ir.types import Array

Gradients = Sequence[Array | None]


def backpropagate(
    graph: Graph, tensors: Mapping[Value, Array], seeds: Mapping[Value, Array]
) -> Iterator[tuple[Value, Array]]:
    """The gradient of the sum of `seed * value` at each value that has one, from the last on.

    `tensors` holds what one run gave for each float value. The graph has no composite operators.
    """
    pending = dict(seeds)
    for node in reversed(graph.nodes):
        for y in filter(pending.__contains__, node.outputs):
            yield y, (gradient := pending.pop(y))
            inputs = [x for x in node.inputs if x in tensors]
            if not inputs:
                continue
            rule = (
                _pulled_back if len(inputs) == len(node.inputs) else _pulled_back.dispatch(object)
            )
            with np.errstate(all="ignore"):
                found = rule(node.operator, gradient, tensors[y], *(tensors[x] for x in inputs))
                for x, part in zip(inputs, found, strict=True):
                    part = _summed_to(np.asarray(part, np.float32), tensors[x].shape)
                    if not np.isfinite(part.sum()):
                        part = np.nan_to_num(part, posinf=0, neginf=0)
                    pending[x] = pending[x] + part if x in pending else part
    yield from pending.items()


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting."""
    sizes = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(sizes) if size < gradient.shape[axis])
    return gradient.sum(axes).reshape(shape) if axes else gradient.reshape(shape)


@singledispatch
def _pulled_back(operator: Operator, g: Array, y: Array, *inputs: Array) -> Gradients:
    """Of an unknown operator, we assume that it hands relative errors on as they are."""
    random, weight = np.random.default_rng(0), np.linalg.norm(g) * _rms(y)
    return [
        random.standard_normal(x.shape, np.float32) * (weight / (np.linalg.norm(x) or np.inf))
        for x in inputs
    ]


def _rms(x: Array) -> float:
    return float(np.sqrt(np.mean(np.square(x, dtype=np.float64))))


@_pulled_back.register
def _pointwise(operator: pointwise.Pointwise, g: Array, y: Array, *inputs: Array) -> Gradients:
    match operator, inputs:
        case pointwise.Add(), _:
            return [g] * len(inputs)
        case pointwise.Mul(constant=None), (a, b):
            return g * b, g * a
        case pointwise.Mul(constant=factor), _:
            return [g * factor]
        case pointwise.Sigmoid(), _:
            return [g * y * (1 - y)]
    return [g * _slope(operator, inputs, index) for index in range(len(inputs))]


def _slope(operator: Operator, inputs: Sequence[Array], index: int) -> Array:
    before, (x, *after) = inputs[:index], inputs[index:]
    step = np.abs(x) / 64
    step += step.mean() / 8
    rise = operator(*before, x + step, *after) - operator(*before, x - step, *after)
    return np.asarray(rise / (2 * step))


@_pulled_back.register
def _movement(operator: movement.Movement, g: Array, y: Array, *inputs: Array) -> Gradients:
    match operator:
        case movement.Reshape():
            return [g.reshape(inputs[0].shape)]
        case movement.Transpose(order=order):
            return [g.transpose(np.argsort(order))]
        case movement.Concat(axis=axis):
            return np.split(g, np.cumsum([x.shape[axis] for x in inputs[:-1]]), axis)
    (x,) = inputs
    sources = operator(np.arange(x.size).reshape(x.shape))
    return [np.bincount(sources.ravel(), g.ravel(), x.size).reshape(x.shape)]


@_pulled_back.register
def _softmax(operator: reductions.Softmax, g: Array, y: Array, x: Array) -> Gradients:
    return [y * (g - (g * y).sum(operator.axis, keepdims=True))]


@_pulled_back.register
def _sum(_: reductions.ReduceSum, g: Array, y: Array, x: Array) -> Gradients:
    return [np.broadcast_to(g, x.shape)]


@_pulled_back.register
def _max(_: reductions.ReduceMax, g: Array, y: Array, x: Array) -> Gradients:
    return [g * (x == y)]


@_pulled_back.register
def _matmul(operator: reductions.MatMul, g: Array, y: Array, x: Array) -> Gradients:
    return [g @ operator.weight.T]


@_pulled_back.register
def _product(_: reductions.BatchMatMul, g: Array, y: Array, a: Array, b: Array) -> Gradients:
    return g @ b.swapaxes(-1, -2), a.swapaxes(-1, -2) @ g


@_pulled_back.register
def _conv(conv: spatial.Conv, g: Array, y: Array, x: Array) -> Gradients:
    weight = conv.weight.reshape(conv.groups, -1, *conv.weight.shape[1:])
    grouped = g.reshape(len(g), conv.groups, -1, g[0, 0].size)
    multiply = np.multiply if weight.shape[1] == 1 else np.matmul

    def part(i: int, j: int, tap: Array) -> Array:
        transposed = np.ascontiguousarray(weight[..., i, j].swapaxes(1, 2))
        return np.asarray(multiply(transposed, grouped).reshape(tap.shape))

    return [_spread(conv.window, x, part)]


@_pulled_back.register
def _transposed(conv: spatial.ConvTranspose, g: Array, y: Array, x: Array) -> Gradients:
    forward = spatial.Conv(conv.weight, np.zeros(x.shape[1]), conv.window, conv.groups)
    return [forward(g)[:, :, : x.shape[2], : x.shape[3]]]


@_pulled_back.register
def _max_pool(pool: spatial.MaxPool, g: Array, y: Array, x: Array) -> Gradients:
    unclaimed = np.ones(g.shape, bool)

    def part(i: int, j: int, tap: Array) -> Array:
        wins = unclaimed & (tap == y)
        unclaimed[wins] = False
        return np.asarray(g * wins)

    return [_spread(pool.window, x, part)]


@_pulled_back.register
def _average_pool(pool: spatial.AveragePool, g: Array, y: Array, x: Array) -> Gradients:
    share = g / pool.divisors(*x.shape[2:])
    if pool.window == Window(x.shape[2:]):
        return [np.broadcast_to(share, x.shape)]
    return [_spread(pool.window, x, lambda i, j, tap: share)]


def _spread(window: Window, x: Array, part: Callable[[int, int, Array], Array]) -> Array:
    """Adds up, at the pixels that each kernel position reads, its `part` of the gradient."""
    (top, left, bottom, right), (height, width) = window.pads, x.shape[2:]
    padded = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)), constant_values=-np.inf)
    total, size = np.zeros_like(padded), window.output_size((height, width))
    for i, j in np.ndindex(window.kernel):
        axes = zip((i, j), window.dilations, window.strides, size, strict=True)
        rows, columns = (slice(k * gap, k * gap + n * stride, stride) for k, gap, stride, n in axes)
        total[..., rows, columns] += part(i, j, padded[..., rows, columns])
    return total[:, :, top : top + height, left : left + width]


@_pulled_back.register
def _pad(pad: spatial.Pad, g: Array, y: Array, x: Array) -> Gradients:
    return [g[:, :, pad.pads[0] :, pad.pads[1] :][:, :, : x.shape[2], : x.shape[3]]]


@_pulled_back.register
def _resize(resize: spatial.Resize, g: Array, y: Array, x: Array) -> Gradients:
    rows, columns = (
        np.maximum(1 - np.abs(source[:, None] - np.arange(size, dtype=np.float32)), 0)
        for source, size in zip(resize.positions(*x.shape[2:]), x.shape[2:], strict=True)
    )
    return [rows.T @ g @ columns]
