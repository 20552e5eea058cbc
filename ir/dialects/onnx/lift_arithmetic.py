"""Lifts ONNX's pointwise operators, matrix products, and operators along one axis."""

from collections.abc import Mapping
from functools import partial, reduce

import numpy as np
from onnx import helper

from axfuse.ir.dialects.onnx.protos import is_plain
from axfuse.ir.dialects.onnx.source import Lift, Source, axis_of, require
from axfuse.ir.dialects.tensor.base import TensorOperator
from axfuse.ir.dialects.tensor.movement import Reshape, Transpose
from axfuse.ir.dialects.tensor.pointwise import (
    Add,
    Binary,
    Cast,
    Div,
    Elu,
    Max,
    Min,
    Mul,
    Pow,
    Sigmoid,
)
from axfuse.ir.dialects.tensor.reductions import MatMul, ReduceSum
from axfuse.ir.graph import Value
from axfuse.ir.operator import wire_fields
from axfuse.ir.traits import Trait
from axfuse.ir.types import Array


def lift_plainly(kind: type[TensorOperator], node: Source) -> Value:
    """For an operator that has the node's inputs, and its attributes as fields."""
    if issubclass(kind, Binary):
        return _binary(kind, node)
    read = node.plain if Trait.MOVES_DATA in kind.traits else node.floats
    inputs, fields = list(map(read, range(len(node.inputs)))), wire_fields(kind)
    given = {
        fields[key].name if key in fields else key: node.attribute(key) for key in node.attributes
    }
    if "axis" in fields:
        given["axis"] = axis_of(node.attribute("axis", -1), inputs[0].type)
    return node.add(kind(**given), *inputs)


def _binary(kind: type[Binary], node: Source) -> Value:
    operands = [node.floats(index) for index in range(len(node.inputs))]
    return reduce(partial(node.combine, kind), operands)


def _pow(node: Source) -> Value:
    if node.tensor(1).type.dtype == np.float32:
        return _binary(Pow, node)
    return node.add(Pow(node.constant(1).astype(np.float32)), node.floats())


def _cast(node: Source) -> Value:
    x = node.tensor()
    if node.has(1):
        dtype = node.tensor(1).type.dtype
    else:
        dtype = helper.tensor_dtype_to_np_dtype(node.attribute("to"))
    require(is_plain(x.type.dtype) and is_plain(dtype))
    return x if dtype == x.type.dtype else node.add(Cast(np.dtype(dtype)), x)


def _clip(node: Source) -> Value:
    x = node.floats()
    for index, kind, open_end in ((1, Max, -np.inf), (2, Min, np.inf)):
        if node.has(index) and node.builder.constants.get(node.floats(index)) != open_end:
            x = node.combine(kind, x, node.floats(index))
    return x


def _scalar(node: Source, name: str, default: float) -> Array:
    return np.array(node.attribute(name, default), np.float32)


def _selu(node: Source) -> Value:
    x = node.add(Elu(node.attribute("alpha", 1.6732632)), node.floats())
    return node.add(Mul(_scalar(node, "gamma", 1.050701)), x)


def _celu(node: Source) -> Value:
    alpha = _scalar(node, "alpha", 1)
    require(alpha > 0)
    return node.add(Mul(alpha), node.add(Elu(1.0), node.add(Div(alpha), node.floats())))


def _swish(node: Source) -> Value:
    x, alpha = node.floats(), _scalar(node, "alpha", 1)
    gate = node.add(Sigmoid(), x if alpha == 1 else node.add(Mul(alpha), x))
    return node.combine(Mul, x, gate)


def _mean(node: Source) -> Value:
    return node.add(Div(np.array(len(node.inputs), np.float32)), _binary(Add, node))


def _batch_norm(node: Source) -> Value:
    x = node.floats()
    require(not node.attribute("training_mode"))
    shape = (-1, *[1] * (len(x.type.dims) - 2))
    gain, bias, mean, variance = (
        node.constant(index).astype(np.float64).reshape(shape) for index in range(1, 5)
    )
    scale = gain / np.sqrt(variance + node.attribute("epsilon", 1e-5))
    x = node.add(Mul(scale.astype(np.float32)), x)
    return node.add(Add((bias - mean * scale).astype(np.float32)), x)


def _matmul(node: Source) -> Value:
    x, weight = node.floats(), node.constant(1)
    require(weight.ndim in (1, 2) and weight.size)
    if weight.ndim == 1:
        return node.add(Reshape(x.type.dims[:-1]), node.add(MatMul(weight[:, None]), x))
    return node.add(MatMul(weight), x)


def _gemm(node: Source) -> Value:
    x, weight = node.floats(), node.constant(1)
    require(weight.ndim == 2 and weight.size)
    if node.attribute("transA"):
        require(len(x.type.dims) == 2)
        x = node.add(Transpose((1, 0)), x)
    weight = weight.T if node.attribute("transB") else weight
    x = node.add(MatMul(weight * np.float32(node.attribute("alpha", 1))), x)
    beta = node.attribute("beta", 1)
    if not node.has(2) or beta == 0:
        return x
    bias = node.floats(2)
    if beta != 1:
        bias = node.add(Mul(np.array(beta, np.float32)), bias)
    return node.combine(Add, x, bias)


def _reduce_sum(node: Source) -> Value:
    x = node.floats()
    axes = reduced_axes(node)
    return drop_reduced(node, reduce(lambda x, axis: node.add(ReduceSum(axis), x), axes, x))


def reduced_axes(node: Source) -> list[int]:
    type = node.tensor().type
    axes = sorted({axis_of(axis, type) for axis in node.integers("axes", 1)})
    return axes if axes or node.attribute("noop_with_empty_axes") else list(range(len(type.dims)))


def drop_reduced(node: Source, x: Value) -> Value:
    """Remove the reduced axes from `x`, unless the node keeps them."""
    if node.attribute("keepdims", 1):
        return x
    axes = reduced_axes(node)
    return node.add(Reshape(tuple(n for i, n in enumerate(x.type.dims) if i not in axes)), x)


LIFTS: Mapping[str, Lift] = {
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "CastLike": _cast,
    "Celu": _celu,
    "Clip": _clip,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Mean": _mean,
    "Pow": _pow,
    "ReduceSum": _reduce_sum,
    "Selu": _selu,
    "Sum": partial(_binary, Add),
    "Swish": _swish,
}
