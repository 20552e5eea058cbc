"""ONNX's products of two activations as `BatchMatMul` and `Attention`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from axfuse.ir import ops
from axfuse.passes.legalize.operands import NOT_PLAIN, is_plain
from axfuse.passes.pattern import Match
from axfuse.passes.rule import Decline, fusion


@fusion(ops.Onnx("MatMul"))
def batch_matmul(matmul: Any, match: Match) -> Any:
    operands = matmul.positional(match.inputs)
    if not is_plain(match) or not all(x.type.is_static and len(x.shape) > 1 for x in operands):
        return NOT_PLAIN
    a, b = operands
    weight = match.constant(a)
    if weight is None or weight.ndim != 2:
        return ops.BatchMatMul()(a, b)
    swap = ops.Transpose((*range(len(b.shape) - 2), len(b.shape) - 1, len(b.shape) - 2))
    return swap(ops.MatMul(weight.T)(swap(b)))


@fusion(ops.Onnx("Einsum"))
def einsum(node: Any, match: Match) -> Any:
    terms, _, result = node.attributes["equation"].replace(" ", "").partition("->")
    left, _, right = terms.partition(",")
    operands = node.positional(match.inputs)
    is_product = result and len(operands) == 2 and set(left) ^ set(right) <= set(result)
    if not is_product or any(len(set(x)) < len(x) for x in (left, right, result)):
        return Decline("it is not a plain product of two tensors")
    are_activations = all(x.type.is_static and match.constant(x) is None for x in operands)
    if not (is_plain(match) and are_activations):
        return NOT_PLAIN
    a, b = operands
    sizes = dict(zip(left, a.shape, strict=True)), dict(zip(right, b.shape, strict=True))
    if sizes[0] | sizes[1] != sizes[1] | sizes[0]:
        return Decline("its operands broadcast")
    size = sizes[0] | sizes[1]
    shared = [x for x in left if x in right and x in result]
    summed = [x for x in left if x not in result]
    rows, columns = [x for x in left if x not in right], [x for x in right if x not in left]

    def matrices(x: Any, term: str, *groups: list[str]) -> Any:
        x = _transposed(x, term, sum(groups, shared))
        sides = (math.prod(size[axis] for axis in group) for group in groups)
        return ops.Reshape((*(size[axis] for axis in shared), *sides))(x)

    y = ops.BatchMatMul()(matrices(a, left, rows, summed), matrices(b, right, summed, columns))
    order = [*shared, *rows, *columns]
    y = ops.Reshape(tuple(size[axis] for axis in order))(y)
    return _transposed(y, order, result)


def _transposed(x: Any, old: Sequence[str], new: Sequence[str]) -> Any:
    return x if [*old] == [*new] else ops.Transpose(tuple(map(old.index, new)))(x)


@fusion(ops.Onnx("Attention"))
def onnx_attention(node: Any, match: Match) -> Any:
    """Spelled out, so that `fuse_attention` finds it as it finds any other."""
    operands: list[Any] = [*node.positional(match.inputs), None]
    query, key, value, mask, *cache = operands
    attributes = node.attributes
    if "is_causal" not in attributes or not is_plain(match) or any(cache) or attributes["softcap"]:
        return Decline("it has a cache, a soft cap or further results")
    is_static = all(x.type.is_static for x in operands if x)
    if not is_static or (mask and mask.shape[-1] != key.shape[-2]):
        return NOT_PLAIN
    is_flat, heads_first = len(query.shape) == 3, ops.Transpose((0, 2, 1, 3))
    if is_flat:
        counts = (attributes[f"{x}_num_heads"] for x in ("q", "kv", "kv"))
        pairs = zip((query, key, value), counts, strict=True)
        query, key, value = (heads_first(ops.Reshape((*x.shape[:2], n, -1))(x)) for x, n in pairs)
    if (repeats := query.shape[1] // key.shape[1]) > 1:
        key, value = map(ops.Gather(1, np.arange(query.shape[1]) // repeats), (key, value))
    scores = ops.BatchMatMul()(query, ops.Transpose((0, 1, 3, 2))(key))
    scores = scores * attributes.get("scale", query.shape[-1] ** -0.5)
    shut = np.array(np.finfo(np.float32).min)
    if attributes["is_causal"]:
        scores = ops.Onnx("Where")(np.tri(*scores.shape[2:], dtype=bool), scores, shut)
    if mask:
        scores = ops.Onnx("Where")(mask, scores, shut) if mask.type.dtype == bool else scores + mask
    y = ops.BatchMatMul()(ops.Softmax(3)(scores), value)
    return ops.Reshape(match.outputs[0].shape)(heads_first(y)) if is_flat else y
