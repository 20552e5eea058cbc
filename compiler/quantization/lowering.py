"""Writes a region's stages as device layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import singledispatchmethod

import numpy as np
from numpy.typing import ArrayLike

from axfuse.compiler.calibration.statistics import Statistics
from axfuse.compiler.quantization.activations import express
from axfuse.compiler.quantization.scales import Range
from axfuse.compiler.quantization.stages import Stage
from axfuse.compiler.quantization.survey import Survey
from axfuse.compiler.quantization.terms import Steps, Term
from axfuse.compiler.quantization.transposed import as_blockwise
from axfuse.compiler.quantization.weights import Weights, kept_weights, quantize_weights
from axfuse.ir.dialects.device import layers
from axfuse.ir.dialects.device.formula import Formula
from axfuse.ir.dialects.tensor import movement, spatial
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Builder, Graph, Value
from axfuse.ir.operator import Operator
from axfuse.ir.types import Array, Quantization, TensorType


@dataclass(frozen=True, eq=False)
class Codes:
    """An int8 NHWC tensor of the program, and what its codes mean."""

    value: Value
    quantization: Quantization

    @property
    def size(self) -> layers.Size:
        return self.value.type.dims[1:]

    def term(self, steps: Steps, register: int) -> Term:
        scale = self.quantization.scale.astype(np.float64)
        return Term(steps, register, scale, -scale * self.quantization.zero_point)


def lower(
    region: Graph,
    stages: Sequence[Stage],
    scales: Mapping[Value, Quantization],
    statistics: Mapping[Value, Statistics],
    survey: Survey | None,
) -> tuple[Graph, dict[Value, Codes]]:
    """The device program, and the codes of each of the region's inputs and stages.

    With no `survey`, the weights are taken to be quantized already.
    """
    lowering = _Lowering(scales, statistics, survey)
    codes = lowering.codes
    for value in region.inputs:
        batch, channels, height, width = value.type.dims
        held = TensorType(np.dtype(np.int8), (batch, height, width, channels), "NHWC")
        codes[value] = Codes(lowering.builder.input(held), scales[value])
    for stage in stages:
        codes[stage.output] = lowering.stage(stage)
    program = lowering.builder.finish(*(codes[value].value for value in region.outputs))
    return program, codes


class _Lowering:
    def __init__(
        self,
        scales: Mapping[Value, Quantization],
        statistics: Mapping[Value, Statistics],
        survey: Survey | None,
    ) -> None:
        self.scales = scales
        self.statistics = statistics
        self.survey = survey
        self.builder = Builder()
        self.codes: dict[Value, Codes] = {}

    def stage(self, stage: Stage) -> Codes:
        inputs = [self.codes[value] for value in stage.inputs]
        if stage.head is None:
            return self._map(stage, inputs)
        return self._head(stage.head.operator, stage, *inputs)

    def _map(self, stage: Stage, inputs: list[Codes]) -> Codes:
        channels = stage.output.type.dims[1]
        steps = Steps(len(inputs))
        terms = [x.term(steps, register) for register, x in enumerate(inputs)]
        return self._compute(layers.Map(self._formula(stage, terms, channels)), stage, *inputs)

    @singledispatchmethod
    def _head(self, operator: Operator, stage: Stage, *inputs: Codes) -> Codes:
        raise CompileError(
            f"the device has no layer for {operator.kind()} {operator.name!r}; "
            "name it in keep_on_host"
        )

    @_head.register
    def _conv(self, conv: spatial.Conv, stage: Stage, x: Codes, *others: Codes) -> Codes:
        weights = self._weights(conv, stage, x)
        steps = Steps(1 + len(others))
        terms = [Term(steps, 0, weights.scale)]
        terms += [other.term(steps, register) for register, other in enumerate(others, 1)]
        formula = self._formula(stage, terms, conv.bias.size)
        zero_point, depthwise = x.quantization.zero_point, conv.groups > 1
        layer = layers.Conv(
            weights.weight, weights.bias, zero_point, conv.window, formula, depthwise
        )
        return self._compute(layer, stage, x, *others)

    def _weights(self, conv: spatial.Conv, stage: Stage, x: Codes) -> Weights:
        if self.survey is None:
            return kept_weights(conv, x.quantization.scale)
        inside = np.empty(conv.window.kernel)
        for i, j, tap in conv.window.taps(np.ones((1, *x.size[:2], 1))):
            inside[i, j] = tap.mean()
        mean = inside[..., None] * self.statistics[stage.inputs[0]].mean
        patches = self.survey.patches.get(stage)
        return quantize_weights(conv, x.quantization.scale, mean, patches)

    @_head.register
    def _transposed(self, operator: spatial.ConvTranspose, stage: Stage, x: Codes) -> Codes:
        blockwise = as_blockwise(operator, *stage.inputs[0].type.dims[1:])
        result = self._conv(blockwise.conv, stage, x)
        if operator.window.strides != (1, 1):
            result = self._compute(layers.DepthToSpace(*operator.window.strides), stage, result)
        (top, left), (height, width) = blockwise.corner, stage.output.type.dims[2:]
        return self._sample(stage, result, top + np.arange(height), left + np.arange(width))

    @_head.register
    def _average(self, pool: spatial.AveragePool, stage: Stage, x: Codes) -> Codes:
        mean = Term(Steps(1), 0, x.quantization.scale.astype(np.float64))
        formula = self._formula(stage, [mean], x.size[2])
        divisors = pool.divisors(*x.size[:2])
        layer = layers.AveragePool(x.quantization.zero_point, pool.window, divisors, formula)
        return self._compute(layer, stage, x)

    @_head.register
    def _resize(self, resize: spatial.Resize, stage: Stage, x: Codes) -> Codes:
        rows, columns = resize.positions(*x.size[:2])
        if stage.keeps_codes:
            return self._sample(stage, x, rows, columns)
        unit = layers.INTERPOLATION_UNIT
        code = x.term(Steps(1), 0)
        formula = self._formula(stage, [replace(code, scale=code.scale / unit**2)], x.size[2])
        layer = layers.Interpolate(_whole(rows * unit), _whole(columns * unit), formula)
        return self._compute(layer, stage, x)

    @_head.register
    def _max_pool(self, pool: spatial.MaxPool, stage: Stage, x: Codes) -> Codes:
        return self._add(layers.MaxPool(pool.window), stage, x.quantization, x)

    @_head.register
    def _concat(self, concat: movement.Concat, stage: Stage, *inputs: Codes) -> Codes:
        joined = Quantization(
            np.concatenate([x.quantization.scale for x in inputs]),
            np.concatenate([x.quantization.zero_point for x in inputs]),
        )
        return self._add(layers.Concat(), stage, joined, *inputs)

    @_head.register
    def _slice(self, part: movement.Slice, stage: Stage, x: Codes) -> Codes:
        if part.axis == 1:
            taken = slice(part.start, part.start + stage.output.type.dims[1])
            kept = Quantization(x.quantization.scale[taken], x.quantization.zero_point[taken])
            return self._add(layers.Channels(taken.start, taken.stop), stage, kept, x)
        positions = [np.arange(size) for size in x.size[:2]]
        positions[part.axis - 2] = positions[part.axis - 2][part.start : part.stop]
        return self._sample(stage, x, positions[0], positions[1])

    @_head.register
    def _pad(self, pad: spatial.Pad, stage: Stage, x: Codes) -> Codes:
        low, high = (x.quantization.dequantize(np.array(code)) for code in (-128, 127))
        if np.any((pad.value < low) | (pad.value > high)):
            wider = Range(np.minimum(low, pad.value), np.maximum(high, pad.value)).quantization()
            x = self._add(layers.Map(x.term(Steps(1), 0).rounded(wider)), stage, wider, x)
        rows, columns = (
            np.pad(np.arange(x.size[axis]), pad.pads[axis::2], constant_values=-1)
            for axis in (0, 1)
        )
        return self._sample(stage, x, rows, columns, pad.value)

    def _sample(
        self, stage: Stage, x: Codes, rows: Array, columns: Array, fill: float = 0.0
    ) -> Codes:
        if all(map(np.array_equal, (rows, columns), map(np.arange, x.size))):
            return x
        blank = x.quantization.quantize(np.array(fill, np.float32))
        layer = layers.Sample(_whole(rows), _whole(columns), blank)
        return self._add(layer, stage, x.quantization, x)

    def _formula(self, stage: Stage, inputs: Sequence[Term], channels: int) -> Formula:
        """The stage's tail and rounding. Its channels repeat until there are `channels`."""
        terms = dict(zip(stage.tail.inputs, inputs, strict=True))
        for node in stage.tail.nodes:
            terms[node.output] = express(node.operator, [terms[x] for x in node.inputs], channels)
        result = self.scales[stage.output]
        scale, zero_point = (
            np.resize(result.scale, channels),
            np.resize(result.zero_point, channels),
        )
        return terms[stage.output].rounded(Quantization(scale, zero_point))

    def _compute(self, layer: layers.Layer, stage: Stage, *inputs: Codes) -> Codes:
        return self._add(layer, stage, self.scales[stage.output], *inputs)

    def _add(
        self, layer: layers.Layer, stage: Stage, result: Quantization, *inputs: Codes
    ) -> Codes:
        named = replace(layer, name=stage.name)
        return Codes(self.builder.add(named, *(x.value for x in inputs)), result)


def _whole(positions: ArrayLike) -> Array:
    return np.asarray(np.rint(positions), np.int32)
