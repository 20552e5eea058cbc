"""A strategy for float ONNX models, made of the forms that exporters write."""

import math
from typing import Any, NamedTuple

import numpy as np
import onnx
from hypothesis import strategies as st

from axfuse.ir import from_onnx
from axfuse.ir.dialects.onnx.reader import inputs_of
from axfuse.passes.pattern import as_chain, check_pattern
from axfuse.passes.rule import Rule
from axfuse.passes.testing.inputs import seeds
from axfuse.passes.testing.instances import instances
from axfuse.passes.testing.network import Network

_TO_NHWC, _TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]
_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Neg", "Abs", "Sin")


class _Map(NamedTuple):
    name: str
    shape: tuple[int, ...]


@st.composite
def onnx_graphs(draw: st.DrawFn, max_steps: int = 6, *, containing: Any = None) -> onnx.ModelProto:
    """Small models with one NCHW input. Values may be shared, unused, or both read and returned.

    `containing` is a rule, a pattern, a small model with one input, or a strategy for such models.
    """
    net, sides = Network(seed=draw(seeds)), st.integers(1, 6)
    part = None if containing is None else draw(_parts(containing))
    open_shape = inputs_of(part)[0][1].shape if part else (draw(st.integers(1, 2)), *[None] * 3)
    shape = tuple(side or draw(sides) for side in open_shape or ())
    grower = _Grower(draw, net, _Map(net.input(*shape), shape))
    kept = [grower._around(part)] if part else []
    steps = st.lists(st.sampled_from(_STEPS), min_size=0 if part else 1, max_size=max_steps)
    for step in draw(steps) if grower.maps else ():
        back = draw(st.sampled_from([1, 1, 1, 2, 3]))
        grower.maps.append(getattr(grower, step)(grower.maps[-back:][0]))
    results = grower.maps if part else grower.maps[1:]
    others = draw(st.lists(st.sampled_from(results), max_size=2)) if results else []
    outputs = dict.fromkeys(x.name for x in (*results[-1:], *others, *kept))
    return onnx.shape_inference.infer_shapes(net.model(*outputs), strict_mode=True)


def _parts(containing: Any) -> st.SearchStrategy[onnx.ModelProto]:
    if isinstance(containing, st.SearchStrategy):
        return containing.flatmap(_parts)
    if isinstance(containing, onnx.ModelProto):
        if len(inputs_of(containing)) != 1:
            raise TypeError("a model that `containing` names must have one input")
        return st.just(containing)
    pattern = containing.pattern if isinstance(containing, Rule) else containing
    pattern = tuple(pattern) if isinstance(pattern, list) else as_chain(pattern)
    check_pattern(pattern)
    return instances(pattern)


class _Grower:
    """Each step appends a few nodes that make one NCHW map of another."""

    def __init__(self, draw: st.DrawFn, net: Network, first: _Map) -> None:
        self.draw, self.net, self.maps = draw, net, [first]

    def conv(self, x: _Map) -> _Map:
        groups, writes = self._groups(x)
        kernel = self.draw(st.sampled_from([1, 3]))
        x = self.pad(x) if self.draw(st.booleans()) else x
        y = self.net.conv(x.name, x.shape[1], writes, kernel, group=groups)
        return _Map(self._affine(y, writes, 1, 1), (x.shape[0], writes, *x.shape[2:]))

    def conv_transpose(self, x: _Map) -> _Map:
        (batch, reads, height, width), (groups, writes) = x.shape, self._groups(x)
        weight = self.net.weights(reads, writes // groups, 2, 2) / reads
        y = self.net.ConvTranspose(x.name, weight, group=groups)
        return _Map(self._affine(y, writes, 1, 1), (batch, writes, height + 1, width + 1))

    def dense(self, x: _Map) -> _Map:
        net, depth, writes = self.net, math.prod(x.shape[1:]), self.draw(st.integers(1, 5))
        y = net.Transpose(x.name, perm=_TO_NHWC) if self.draw(st.booleans()) else x.name
        y = net.MatMul(net.Flatten(y), net.weights(depth, writes) / depth**0.5)
        y = net.Add(y, net.weights(writes)) if self.draw(st.booleans()) else y
        shape = (x.shape[0], writes, 1, 1)
        return _Map(net.Reshape(self._affine(y, writes), shape), shape)

    def channels_last(self, x: _Map) -> _Map:
        y = self._affine(self.net.Transpose(x.name, perm=_TO_NHWC), x.shape[1])
        return _Map(self.net.Transpose(self.net.silu(y), perm=_TO_NCHW), x.shape)

    def activation(self, x: _Map) -> _Map:
        return _Map(self.net.node(self.draw(st.sampled_from(_ACTIVATIONS)), x.name), x.shape)

    def twice(self, x: _Map) -> _Map:
        return _Map(self.net.Add(self.net.Tanh(x.name), self.net.Tanh(x.name)), x.shape)

    def batch_norm(self, x: _Map) -> _Map:
        return _Map(self.net.batch_norm(x.name, x.shape[1]), x.shape)

    def residual(self, x: _Map) -> _Map:
        other = self.draw(st.sampled_from([y for y in self.maps if y.shape == x.shape]))
        join = self.draw(st.sampled_from(["Add", "Sub", "Max"]))
        return _Map(self.net.node(join, x.name, other.name), x.shape)

    def concat(self, x: _Map) -> _Map:
        axis = self.draw(st.integers(1, 3))
        y = self.net.Concat(x.name, self.activation(x).name, axis=axis)
        return _Map(y, _with(x.shape, axis, 2 * x.shape[axis]))

    def slice(self, x: _Map) -> _Map:
        axis, step = self.draw(st.integers(1, 3)), self.draw(st.integers(1, 2))
        start, stop = self.draw(st.integers(0, x.shape[axis] - 1)), x.shape[axis]
        y = self.net.Slice(x.name, [start], [stop], [axis], [step])
        return _Map(y, _with(x.shape, axis, len(range(start, stop, step))))

    def pad(self, x: _Map) -> _Map:
        top, left, bottom, right = (self.draw(st.integers(0, 1)) for _ in range(4))
        value = self.draw(st.sampled_from([0.0, 0.0, 1.0]))
        y = self.net.Pad(x.name, [0, 0, top, left, 0, 0, bottom, right], value)
        return _Map(y, (*x.shape[:2], x.shape[2] + top + bottom, x.shape[3] + left + right))

    def pool(self, x: _Map) -> _Map:
        kind = self.draw(st.sampled_from(["MaxPool", "AveragePool"]))
        return _Map(self.net.node(kind, x.name, kernel_shape=[3, 3], pads=[1] * 4), x.shape)

    def same_max_pool(self, x: _Map) -> _Map:
        """As ports of TensorFlow write it. Only the lowest float can never win."""
        value = self.draw(st.sampled_from([-math.inf, 0.0]))
        y = self.net.Pad(x.name, [0, 0, 0, 0, 0, 0, 1, 1], value)
        return _Map(self.net.MaxPool(y, kernel_shape=[2, 2]), x.shape)

    def flat_mean(self, x: _Map) -> _Map:
        y = self.net.GlobalAveragePool(self.net.Reshape(x.name, (*x.shape[:2], -1)))
        shape = (*x.shape[:2], 1, 1)
        return _Map(self.net.Reshape(y, shape), shape)

    def transpose(self, x: _Map) -> _Map:
        order = self.draw(st.permutations(range(4)))
        return _Map(self.net.Transpose(x.name, perm=order), tuple(x.shape[i] for i in order))

    def reshape(self, x: _Map) -> _Map:
        shape = tuple(self.draw(st.permutations(x.shape)))
        return _Map(self.net.Reshape(x.name, shape), shape)

    def spread_conv(self, x: _Map) -> _Map:
        """A dilated kernel, written out with its zeros."""
        weight = np.zeros((2, x.shape[1], 3, 3), np.float32)
        weight[..., ::2, ::2] = self.net.weights(2, x.shape[1], 2, 2) / x.shape[1]
        return _Map(self.net.Conv(x.name, weight, pads=[1] * 4), _with(x.shape, 1, 2))

    def shuffle(self, x: _Map) -> _Map:
        groups, _ = self._groups(x)
        y = self.net.Reshape(x.name, (x.shape[0], groups, -1, *x.shape[2:]))
        y = self.net.Reshape(self.net.Transpose(y, perm=[0, 2, 1, 3, 4]), x.shape)
        return self.conv(_Map(y, x.shape))

    def attention(self, x: _Map) -> _Map:
        """A transformer's block, with the pixels as its tokens."""
        net, (batch, channels, height, width) = self.net, x.shape
        count, heads, depth = height * width, *(self.draw(st.integers(1, 3)) for _ in range(2))
        tokens = net.Transpose(net.Reshape(x.name, (batch, channels, count)), perm=[0, 2, 1])

        def linear(y: str, reads: int, writes: int) -> Any:
            return net.MatMul(y, net.weights(reads, writes) / reads**0.5)

        def by_head(order: list[int]) -> Any:
            y = linear(tokens, channels, heads * depth)
            return net.Transpose(net.Reshape(y, (batch, count, heads, depth)), perm=order)

        scores = net.Mul(net.MatMul(by_head([0, 2, 1, 3]), by_head([0, 2, 3, 1])), depth**-0.5)
        if self.draw(st.booleans()):
            lowest = self.draw(st.sampled_from([-np.inf, np.finfo(np.float32).min]))
            scores = net.Add(scores, np.triu(np.full((count, count), lowest, np.float32), 1))
        y = net.MatMul(net.Softmax(scores), by_head([0, 2, 1, 3]))
        y = net.Reshape(net.Transpose(y, perm=[0, 2, 1, 3]), (batch, count, heads * depth))
        y = net.Add(tokens, linear(y, heads * depth, channels))
        if self.draw(st.booleans()):  # The large epsilon keeps a flat token well-conditioned.
            y = net.LayerNormalization(y, *net.weights(2, channels), epsilon=0.1)
        return _Map(net.Reshape(net.Transpose(y, perm=[0, 2, 1]), x.shape), x.shape)

    def _around(self, part: onnx.ModelProto) -> _Map:
        """Appends a model. What follows sees only its result, so its inside has no other reader."""
        x = self.maps.pop()
        x = self.activation(x) if self.draw(st.booleans()) else x
        y = from_onnx(part, {inputs_of(part)[0][0]: x.shape}).outputs[0].type
        result = _Map(self.net.inline(part, x.name), y.dims if y.is_static else ())
        if len(result.shape) == 4 and y.dtype == np.float32:
            self.maps.append(result)
        return result

    def _groups(self, x: _Map) -> tuple[int, int]:
        """A number of groups, and of output channels."""
        reads = x.shape[1]
        groups = self.draw(st.sampled_from([n for n in range(1, reads + 1) if reads % n == 0]))
        return groups, groups * self.draw(st.integers(1, 3))

    def _affine(self, x: str, *per_channel: int) -> str:
        for kind in self.draw(st.lists(st.sampled_from(["Mul", "Add", "Sub", "Div"]), max_size=2)):
            shape = self.draw(st.sampled_from([per_channel, (1,)]))
            signed = self.net.weights(*shape)
            operands = [x, signed + (signed >= 0) - 0.5]  # Away from zero, to be divided by.
            first = kind != "Div" and self.draw(st.booleans())
            x = self.net.node(kind, *(operands[::-1] if first else operands))
        return x


# Layers come up more often, since most rules rewrite what stands around one.
_STEPS = ["conv", "dense"] * 2 + [name for name in vars(_Grower) if not name.startswith("_")]


def _with(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])
