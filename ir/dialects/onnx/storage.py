"""Rewrites the compact ways to store numbers, sparse and half-precision, as dense float32."""

import math

import numpy as np
from google.protobuf.message import Message
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    helper,
    numpy_helper,
)

from axfuse.ir.dialects.onnx.protos import messages

_HALF = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "output_dtype")


def with_plain_storage(model: ModelProto) -> ModelProto:
    """The model itself if it has nothing to rewrite, and otherwise a copy."""
    if not any(_is_sparse(part) or _half_fields(part) for part in messages(model)):
        return model
    plain = ModelProto()
    plain.CopyFrom(model)
    for part in list(filter(_is_sparse, messages(plain))):
        _make_dense(part)
    for part in list(messages(plain)):
        for holder, field in _half_fields(part):
            if isinstance(holder, TensorProto):
                array = numpy_helper.to_array(holder).astype(np.float32)
                holder.CopyFrom(numpy_helper.from_array(array, holder.name))
            else:
                setattr(holder, field, TensorProto.FLOAT)
    return plain


def _half_fields(part: Message) -> list[tuple[Message, str]]:
    """Where `part` names a half-precision dtype."""
    fields: list[tuple[Message, str]] = []
    if isinstance(part, TensorProto):
        fields = [(part, "data_type")]
    elif isinstance(part, TypeProto.Tensor):
        fields = [(part, "elem_type")]
    elif isinstance(part, NodeProto):
        fields = [(a, "i") for a in part.attribute if a.name in _DTYPE_ATTRIBUTES]
    return [field for field in fields if getattr(*field) in _HALF]


def _is_sparse(part: Message) -> bool:
    if isinstance(part, NodeProto):
        return part.op_type == "Constant" and any(a.name == "sparse_value" for a in part.attribute)
    return isinstance(part, GraphProto) and bool(part.sparse_initializer)


def _make_dense(part: Message) -> None:
    if isinstance(part, GraphProto):
        part.initializer.extend(map(_dense, part.sparse_initializer))
        del part.sparse_initializer[:]
    elif isinstance(part, NodeProto):
        (content,) = part.attribute
        content.CopyFrom(helper.make_attribute("value", _dense(content.sparse_tensor)))


def _dense(sparse: SparseTensorProto) -> TensorProto:
    values, indices = map(numpy_helper.to_array, (sparse.values, sparse.indices))
    shape = tuple(sparse.dims)
    flat = np.full(math.prod(shape), "" if values.dtype == object else 0, values.dtype)
    flat[np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices] = values
    return numpy_helper.from_array(flat.reshape(shape), sparse.values.name)
