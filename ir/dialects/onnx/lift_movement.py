"""Lifts the ONNX operators that make constants, read shapes or move elements."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import numpy_helper

from axfuse.ir.dialects.onnx.source import Lift, Source, Unmodelled, axis_of, require
from axfuse.ir.dialects.tensor.movement import Gather, Reshape, Slice, Transpose
from axfuse.ir.graph import Value


def _constant(node: Source) -> Value:
    ((form, content),) = node.attributes.items()
    if form == "value":
        return node.builder.constant(numpy_helper.to_array(content))
    require(form.startswith(("value_int", "value_float")))
    return node.builder.constant(np.array(content, np.int64 if "int" in form else np.float32))


def _shape(node: Source) -> Value:
    shape = _first(node).type.shape
    if shape is None:
        raise Unmodelled
    sizes = shape[node.attribute("start", 0) : node.attribute("end")]
    require(None not in sizes)
    return node.builder.constant(np.array(sizes, np.int64))


def _size(node: Source) -> Value:
    return node.builder.constant(np.array(node.tensor().type.size, np.int64))


def _first(node: Source) -> Value:
    if node.inputs[0] is None:
        raise ValueError("it has no input")
    return node.inputs[0]


def _dropout(node: Source) -> Value:
    training = node.constant(2, False)
    require(not training)
    return _first(node)


def _reshape(node: Source) -> Value:
    x, shape = node.plain(), node.integers("shape", 1)
    if not node.attribute("allowzero"):
        shape = [size or x.type.dims[axis] for axis, size in enumerate(shape)]
    return node.add(Reshape(Reshape(tuple(shape)).output_shape(x.type.dims)), x)


def _flatten(node: Source) -> Value:
    x, axis = node.plain(), node.attribute("axis", 1)
    return node.add(Reshape((math.prod(x.type.dims[:axis]), math.prod(x.type.dims[axis:]))), x)


def _squeeze(node: Source) -> Value:
    x = node.plain()
    axes = {axis_of(axis, x.type) for axis in node.integers("axes", 1)}
    axes = axes or {axis for axis, size in enumerate(x.type.dims) if size == 1}
    return node.add(Reshape(tuple(n for axis, n in enumerate(x.type.dims) if axis not in axes)), x)


def _unsqueeze(node: Source) -> Value:
    x, axes = node.plain(), node.integers("axes", 1)
    shape = list(x.type.dims)
    for axis in sorted(axis % (len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return node.add(Reshape(tuple(shape)), x)


def _transpose(node: Source) -> Value:
    x = node.plain()
    return node.add(Transpose(tuple(node.attribute("perm", range(len(x.type.dims))[::-1]))), x)


def _slice(node: Source) -> Value:
    x, starts, ends = node.plain(), node.integers("starts", 1), node.integers("ends", 2)
    axes = node.integers("axes", 3) or range(len(starts))
    steps = node.integers("steps", 4) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = axis_of(axis, x.type)
        size = x.type.dims[axis]
        # onnxruntime, unlike the standard, runs backwards to the start for these two ends.
        require(step > 0 or end not in (2**31 - 1, 2**63 - 1))
        taken = range(size)[max(start, -size) : end : step]
        require(taken)
        if taken != range(size):
            step = step if len(taken) > 1 else 1
            x = node.add(Slice(axis, taken[0], taken[-1] + (1 if step > 0 else -1), step), x)
    return x


def _split(node: Source) -> Sequence[Value]:
    x, count = node.plain(), len(node.proto.output)
    axis = axis_of(node.attribute("axis", 0), x.type)
    total = x.type.dims[axis]
    even = -(-total // count)
    sizes = node.integers("split", 1) or [even] * (count - 1) + [total - even * (count - 1)]
    require(min(sizes) > 0 and sum(sizes) == total)
    ends = np.cumsum(sizes).tolist()
    return [node.add(Slice(axis, end - n, end), x) for n, end in zip(sizes, ends, strict=True)]


def _gather(node: Source) -> Value:
    x, indices = node.plain(), node.constant(1)
    axis = axis_of(node.attribute("axis", 0), x.type)
    size = x.type.dims[axis]
    require(indices.size and -size <= indices.min() and indices.max() < size)
    return node.add(Gather(axis, np.asarray(indices % size, np.int64)), x)


def _space_to_depth(node: Source) -> Value:
    x, block = node.plain(), node.attribute("blocksize")
    require(node.attribute("mode", "DCR") == "DCR")
    batch, channels, height, width = x.type.dims
    rows, columns = height // block, width // block
    x = node.add(Reshape((batch, channels, rows, block, columns, block)), x)
    x = node.add(Transpose((0, 3, 5, 1, 2, 4)), x)
    return node.add(Reshape((batch, channels * block**2, rows, columns)), x)


def _depth_to_space(node: Source) -> Value:
    x, block = node.plain(), node.attribute("blocksize")
    batch, depth, height, width = x.type.dims
    channels = depth // block**2
    if node.attribute("mode", "DCR") == "DCR":
        parts, order = (block, block, channels), (0, 3, 4, 1, 5, 2)
    else:
        parts, order = (channels, block, block), (0, 1, 4, 2, 5, 3)
    x = node.add(Transpose(order), node.add(Reshape((batch, *parts, height, width)), x))
    return node.add(Reshape((batch, channels, height * block, width * block)), x)


LIFTS: Mapping[str, Lift] = {
    "Constant": _constant,
    "DepthToSpace": _depth_to_space,
    "Dropout": _dropout,
    "Flatten": _flatten,
    "Gather": _gather,
    "Identity": _first,
    "Reshape": _reshape,
    "Shape": _shape,
    "Size": _size,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
