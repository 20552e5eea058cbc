"""Draws a small model in which a given pattern occurs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from hypothesis import strategies as st
from onnx import ModelProto

from axfuse.ir import Value, ops, to_onnx
from axfuse.ir.dialects.onnx.kinds import OnnxKind
from axfuse.ir.graph import trace
from axfuse.ir.types import Array, tensor
from axfuse.passes.pattern import Chain, as_chain, classes_of
from axfuse.passes.testing.inputs import seeds


@st.composite
def instances(draw: st.DrawFn, pattern: Chain) -> ModelProto:
    """Every operator keeps its input's shape where it can, so that branches can meet."""
    sides = st.integers(2, 6)
    x = Value(tensor(np.float32, 1, draw(sides), draw(sides), draw(sides)), "x")
    return to_onnx(trace([x], [_Maker(draw).chain(pattern, x)]))


class _Maker:
    def __init__(self, draw: st.DrawFn) -> None:
        self.draw, self.random = draw, np.random.default_rng(draw(seeds))

    def chain(self, chain: Chain, x: Value) -> Value:
        inputs = [x]
        for part in chain:
            if isinstance(part, list):
                branches = [part[0]] * 2 if part[-1] is ... else part
                inputs = [self.chain(as_chain(branch), inputs[0]) for branch in branches]
            elif part is not Value:
                inputs = [self.result(self.choose(*classes_of(part)), inputs)]
        return inputs[0]

    def result(self, kind: Any, inputs: Sequence[Value]) -> Any:
        try:
            if isinstance(kind, OnnxKind):
                y = self.opaque(kind, inputs)
            else:
                y = Value.apply(
                    self.operator(kind, inputs), *([] if kind is ops.Constant else inputs)
                )
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"cannot draw a {kind.__name__} ({error}); give `containing` a small ONNX model "
                "that holds the pattern, or a strategy for such models"
            ) from error
        return y[0] if isinstance(y, tuple) else y

    def operator(self, kind: Any, inputs: Sequence[Value]) -> Any:
        shape, side = inputs[0].type.dims, self.choose(1, 3)
        window = ops.Window((side, side), pads=(side // 2,) * 4)
        if kind in (ops.Conv, ops.ConvTranspose):
            groups = self.choose(1, 1, shape[1])
            weight = self.weights(shape[1], shape[1] // groups, side, side)
            return kind(weight / math.sqrt(weight[0].size), self.weights(shape[1]), window, groups)
        if issubclass(kind, ops.Binary) and len(inputs) == 1:
            constant = self.weights(*self.choose((), (shape[1], 1, 1)))
            return kind(2 if kind is ops.Pow else constant + np.sign(constant) / 2)
        axis = self.choose(*range(1, len(shape)))
        arguments: dict[type, Sequence[Any]] = {
            ops.AveragePool: [window],
            ops.Cast: [np.dtype(np.float64)],
            ops.Concat: [axis],
            ops.Constant: [self.weights(*shape)],
            ops.Gather: [axis, self.random.permutation(shape[axis])],
            ops.MatMul: [self.weights(shape[-1], shape[-1])],
            ops.MaxPool: [window],
            ops.Pad: [(side // 2, 1, 1, side // 2), self.choose(0.0, 1.0)],
            ops.ReduceSum: [axis],
            ops.Reshape: [(shape[0], *shape[:0:-1])],
            ops.Resize: [(2 * shape[-2], 2 * shape[-1])],
            ops.Slice: [axis, 0, max(1, shape[axis] - 1)],
            ops.Softmax: [axis],
            ops.Transpose: [(0, *self.draw(st.permutations(range(1, len(shape)))))],
        }
        return kind(*arguments.get(kind, ()))

    def opaque(self, kind: OnnxKind, inputs: Sequence[Value]) -> Any:
        """Optional attributes often keep their defaults. Missing inputs are per channel."""
        if not onnx.defs.has(kind.op_type):
            raise ValueError("it is not a standard operator")
        schema: Any = onnx.defs.get_schema(kind.op_type)
        attributes: dict[str, Any] = {}
        for key, declared in sorted(schema.attributes.items()):
            if declared.type.name == "FLOAT" and (declared.required or self.choose(0, 1)):
                attributes[key] = self.choose(0.5, 1.0, 2.0)
            elif declared.required:
                attributes[key] = self.choose(1, 3)
        missing = range(len(inputs), schema.min_input)
        constants = [ops.Constant(self.weights(inputs[0].type.dims[1])) for _ in missing]
        return kind(*inputs, *(Value.apply(x) for x in constants), **attributes)

    def choose(self, *choices: Any) -> Any:
        return self.draw(st.sampled_from(choices))

    def weights(self, *shape: int) -> Array:
        return np.asarray(self.random.standard_normal(shape), np.float32)
