"""Writes each stage as device layers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatchmethod

import numpy as np
from numpy.typing import ArrayLike

from axfuse.compiler.quantization.activations import express
from axfuse.compiler.quantization.ranges import scales_of
from axfuse.compiler.quantization.terms import Steps, Term
from axfuse.compiler.quantization.transposed import as_blockwise
from axfuse.compiler.stages import Stage, map_stages
from axfuse.ir.dialects.device import indexing, layers, products, reductions
from axfuse.ir.dialects.device.formula import Formula
from axfuse.ir.dialects.tensor import channelwise, movement, pointwise, spatial
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Builder, Graph, Node, Value
from axfuse.ir.operator import Operator
from axfuse.ir.types import Array, Quantization, TensorType


def lower(graph: Graph) -> Graph:
    """Gives each stage its `program`."""
    return map_stages(graph, lambda x: replace(x, program=_Lowering(x).program()))


def code_type(value: Value) -> TensorType:
    """How the device holds a quantized NCHW tensor."""
    (batch, channels, height, width), scales = value.type.dims, scales_of(value)
    return TensorType(scales.dtype, (batch, height, width, channels), "NHWC", quantization=scales)


class _Lowering:
    """Its methods take and give NHWC tensors of codes."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.builder = stage, Builder()

    def program(self) -> Graph:
        stage = self.stage
        codes = {x: self.builder.input(code_type(x)) for x in stage.graph.inputs}
        inputs = [codes[x] for x in stage.inputs]
        result = self._head(stage.head.operator, *inputs) if stage.head else self._map(*inputs)
        return self.builder.finish(result)

    def _map(self, *inputs: Value) -> Value:
        steps = Steps(len(inputs))
        terms = [_real(x, steps, register) for register, x in enumerate(inputs)]
        return self._add(layers.Map(self._formula(terms)), *inputs)

    @singledispatchmethod
    def _head(self, operator: Operator, *inputs: Value) -> Value:
        raise CompileError(
            f"the device has no layer for {operator.kind()} {operator.name!r}; "
            "name it in keep_on_host"
        )

    @_head.register
    def _conv(self, conv: spatial.Conv, x: Value, *others: Value) -> Value:
        weights = self.stage.weights
        assert weights
        steps = Steps(1 + len(others))
        terms = [Term(steps, 0, weights.scale)]
        terms += [_real(other, steps, register) for register, other in enumerate(others, 1)]
        formula = self._formula(terms, conv.bias.size)
        zero_point, depthwise = scales_of(x).zero_point, conv.groups > 1
        layer = layers.Conv(
            weights.weight, weights.bias, zero_point, conv.window, formula, depthwise
        )
        return self._add(layer, x, *others)

    @_head.register
    def _transposed(self, operator: spatial.ConvTranspose, x: Value) -> Value:
        blockwise = as_blockwise(operator, *self.stage.inputs[0].type.dims[1:])
        result = self._conv(blockwise.conv, x)
        if operator.window.strides != (1, 1):
            result = self._add(layers.DepthToSpace(*operator.window.strides), result)
        (top, left), (height, width) = blockwise.corner, self.stage.output.type.dims[2:]
        return self._sample(result, top + np.arange(height), left + np.arange(width))

    @_head.register
    def _average(self, pool: spatial.AveragePool, x: Value) -> Value:
        formula = self._formula([replace(_real(x), offset=0.0)])
        divisors = pool.divisors(*_extent(x))
        layer = layers.AveragePool(scales_of(x).zero_point, pool.window, divisors, formula)
        return self._add(layer, x)

    @_head.register
    def _resize(self, resize: spatial.Resize, x: Value) -> Value:
        rows, columns = resize.positions(*_extent(x))
        if self.stage.keeps_codes:
            return self._sample(x, rows, columns)
        unit, real = layers.INTERPOLATION_UNIT, _real(x)
        formula = self._formula([replace(real, scale=real.scale / unit**2)])
        return self._add(
            layers.Interpolate(_whole(rows * unit), _whole(columns * unit), formula), x
        )

    @_head.register
    def _max_pool(self, pool: spatial.MaxPool, x: Value) -> Value:
        return self._add(layers.MaxPool(pool.window), x)

    @_head.register
    def _concat(self, concat: movement.Concat, *inputs: Value) -> Value:
        return self._add(layers.Concat(), *inputs)

    @_head.register
    def _slice(self, part: movement.Slice, x: Value) -> Value:
        if part.axis == 1:
            stop = part.start + self.stage.output.type.dims[1]
            return self._add(layers.Channels(part.start, stop), x)
        positions = [np.arange(size) for size in _extent(x)]
        positions[part.axis - 2] = positions[part.axis - 2][part.start : part.stop]
        return self._sample(x, positions[0], positions[1])

    @_head.register
    def _pad(self, pad: spatial.Pad, x: Value) -> Value:
        x = self._requantized(x, scales_of(self.stage.output))
        rows, columns = (
            np.pad(np.arange(size), pad.pads[axis::2], constant_values=-1)
            for axis, size in enumerate(_extent(x))
        )
        return self._sample(x, rows, columns, pad.value)

    @_head.register
    def _rearrange(self, move: channelwise.Rearrange, x: Value) -> Value:
        given, wanted = scales_of(x), scales_of(self.stage.output)
        scale, zero_point = given.scale.copy(), given.zero_point.copy()
        scale[move.sources], zero_point[move.sources] = wanted.scale, wanted.zero_point
        x = self._requantized(x, Quantization(scale, zero_point))
        if lines := move.rows_and_columns(_extent(x)[1]):
            return self._sample(x, *lines)
        layer = indexing.Gather(_whole(move.pixels), _whole(move.channels), wanted.zero_point)
        return self._add(layer, x)

    @_head.register
    def _constant(self, constant: pointwise.Constant) -> Value:
        codes = scales_of(self.stage.output).quantize(constant.value[0].transpose(1, 2, 0))
        return self._add(indexing.Constant(codes, len(constant.value)))

    @_head.register
    def _norm(self, norm: channelwise.ChannelNorm, x: Value) -> Value:
        settings = norm.groups, norm.spatial, norm.centered, norm.epsilon
        return self._add(reductions.Normalize.of(scales_of(x), *settings, self._of_real()), x)

    @_head.register
    def _reduce(self, reduce: channelwise.ChannelReduce, x: Value) -> Value:
        layer = reductions.Reduce.of(scales_of(x), reduce.function, reduce.groups, self._of_real())
        return self._add(layer, x)

    @_head.register
    def _softmax(self, softmax: channelwise.ChannelSoftmax, x: Value, *mask: Value) -> Value:
        settings = softmax.groups, softmax.bias, next(map(scales_of, mask), None)
        return self._add(reductions.Softmax.of(scales_of(x), *settings, self._of_real()), x, *mask)

    @_head.register
    def _product(self, product: channelwise.PixelProduct, a: Value, b: Value) -> Value:
        layer = products.MatMul.of(scales_of(a), scales_of(b), product.groups, self._of_real())
        return self._add(layer, a, b)

    @_head.register
    def _attention(self, attention: channelwise.PixelAttention, *inputs: Value) -> Value:
        q, k, v, *mask = map(scales_of, inputs)
        settings = attention.heads, attention.factor, attention.bias, next(iter(mask), None)
        return self._add(products.Attention.of(q, k, v, *settings, self._of_real()), *inputs)

    def _requantized(self, x: Value, grid: Quantization) -> Value:
        return (
            x
            if grid == scales_of(x)
            else self._add(layers.Map(_real(x).rounded(grid)), x, grid=grid)
        )

    def _of_real(self) -> Formula:
        """For a layer that hands its formula a real number."""
        return self._formula([Term(Steps(1), 0)])

    def _sample(self, x: Value, rows: Array, columns: Array, fill: float = 0.0) -> Value:
        if all(map(np.array_equal, (rows, columns), map(np.arange, _extent(x)))):
            return x
        blank = scales_of(x).quantize(np.array(fill, np.float32))
        return self._add(layers.Sample(_whole(rows), _whole(columns), blank), x)

    def _formula(self, inputs: Sequence[Term], channels: int = 0) -> Formula:
        """The stage's tail and rounding. Its channels repeat until there are `channels`."""
        tail, channels = self.stage.tail, channels or self.stage.output.type.dims[1]
        terms = dict(zip(tail.inputs, inputs, strict=True))
        for node in tail.nodes:
            terms[node.output] = express(node.operator, [terms[x] for x in node.inputs], channels)
        return terms[self.stage.output].rounded(self._scales(channels))

    def _scales(self, channels: int) -> Quantization:
        result = scales_of(self.stage.output)
        return Quantization(
            np.resize(result.scale, channels), np.resize(result.zero_point, channels)
        )

    def _add(self, layer: layers.Layer, *inputs: Value, grid: Quantization | None = None) -> Value:
        """Append a layer whose codes lie on `grid`, or on that of the stage's result."""
        (type,) = layer.infer(*(x.type for x in inputs))
        result = Value(replace(type, quantization=grid or self._scales(type.dims[3])))
        self.builder.nodes.append(Node(replace(layer, name=self.stage.name), inputs, (result,)))
        return result


def _real(x: Value, steps: Steps | None = None, register: int = 0) -> Term:
    """What the codes of `x` stand for, in a formula that has them in `register`."""
    scale = scales_of(x).scale.astype(np.float64)
    return Term(steps or Steps(1), register, scale, -scale * scales_of(x).zero_point)


def _extent(x: Value) -> tuple[int, int]:
    return x.type.dims[1], x.type.dims[2]


def _whole(positions: ArrayLike) -> Array:
    return np.asarray(np.rint(positions), np.int32)
