"""Finds attention, and masked softmaxes, by walking back from each softmax to its scores."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from axfuse.ir import Graph, Node, Value, ops, substituted
from axfuse.ir.types import Array

_WHERE, _IS_NAN = ops.Onnx("Where"), ops.Onnx("IsNaN")
# A logit that is lowered by this much is shut out, whatever it was.
_SHUT = -1e4
_LONGEST_WALK = 12


@dataclass(frozen=True)
class _Logits:
    """`factor * source + bias + sum(masks)`, all read in `shape`."""

    source: Value
    shape: tuple[int, ...]
    factor: float = 1.0
    bias: Array | None = None
    masks: tuple[Value, ...] = ()

    def plus(self, bias: Array, shape: tuple[int, ...]) -> "_Logits":
        bias = bias if shape == self.shape else np.broadcast_to(bias, shape).reshape(self.shape)
        with np.errstate(over="ignore"):
            return replace(self, bias=bias if self.bias is None else self.bias + bias)

    def masked(self, mask: Value, shape: tuple[int, ...]) -> "_Logits | None":
        if shape == self.shape:
            return replace(self, masks=(*self.masks, mask))
        if self.masks:
            return None
        bias = None if self.bias is None else np.broadcast_to(self.bias, self.shape).reshape(shape)
        return replace(self, shape=shape, bias=bias, masks=(mask,))

    @property
    def mask(self) -> list[Value]:
        return [reduce(ops.Add(), self.masks)] if self.masks else []  # type: ignore[arg-type]


def fuse_attention(graph: Graph) -> Graph:
    if not any(isinstance(node.operator, ops.Softmax) for node in graph.nodes):
        return graph
    fused = substituted(graph, _Finder(graph).attention)
    fused = fused.between(fused.inputs, fused.outputs)
    return substituted(fused, _Finder(fused).masked_softmax)


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self.producers = graph.producers
        self.features: set[Value] = set()
        """What follows a layer. A mask does not, so the host can prepare it ahead."""
        for node in graph.nodes:
            if node.macs or not self.features.isdisjoint(node.inputs):
                self.features.update(node.outputs)

    def attention(self, node: Node) -> Any:
        if not isinstance(node.operator, ops.BatchMatMul):
            return None
        weights, value = node.inputs
        if is_swapped := (unswapped := self.unswapped(value)) and self.softmax(unswapped):
            weights, value = unswapped, _swapped(weights)
        softmax = is_swapped or self.softmax(weights)
        if not (softmax and (logits := self.logits(softmax.inputs[0]))):
            return None
        product, name = self.producers.get(logits.source), node.operator.name
        if not (product and isinstance(product.operator, ops.BatchMatMul)):
            return None
        if node.output.shape[:-2] != weights.shape[:-2]:
            return None
        (query, a), (key, b) = map(self.unscaled, product.inputs)
        operands: list[Any] = [query, _swapped(key), value]
        batches = (logits.source.shape[:-2],) * 2 + (weights.shape[:-2],)
        if set(batches) != {logits.shape[:-2]}:
            if any(x.shape[:-2] != batch for x, batch in zip(operands, batches, strict=True)):
                return None
            operands = [
                ops.Reshape(logits.shape[:-2] + x.shape[-2:], name=name)(x) for x in operands
            ]
        attention = ops.Attention(logits.factor * a * b, logits.bias, name=name)
        y = Value.apply(attention, *operands, *logits.mask)
        y = ops.Reshape(weights.shape[:-1] + value.shape[-1:], name=name)(y)
        return _swapped(y) if is_swapped else y

    def masked_softmax(self, node: Node) -> Any:
        if not isinstance(softmax := node.operator, ops.Softmax):
            return None
        logits = self.logits(node.inputs[0])
        if not logits or logits.shape != node.output.shape or logits.source.shape != logits.shape:
            return None
        if not (logits.masks or (logits.bias is not None and logits.bias.min() <= _SHUT)):
            return None
        gain = ops.Mul(np.array(logits.factor, np.float32), name=softmax.name)
        x = logits.source if logits.factor == 1 else Value.apply(gain, logits.source)
        masked = ops.MaskedSoftmax(softmax.axis, logits.bias, name=softmax.name)
        return Value.apply(masked, x, *logits.mask)

    def softmax(self, value: Value) -> Node | None:
        """The softmax over the last axis that gives `value`."""
        match node := self.producers.get(value):
            case Node(ops.Softmax(axis=axis)) if axis in (-1, len(value.shape) - 1):
                return node
            case Node(ops.Reshape(), (x,)) if x.shape[-2:] == value.shape[-2:]:
                return self.softmax(x)
            case Node(operator, (test, zero, x)) if isinstance(operator, _WHERE):
                # PyTorch's guard for rows that are wholly masked, whose results nothing uses.
                guard = self.producers.get(test)
                if guard and isinstance(guard.operator, _IS_NAN) and guard.inputs == (x,):
                    return self.softmax(x) if self.number(zero) == 0 else None
        return None

    def logits(self, value: Value, steps: int = _LONGEST_WALK) -> _Logits | None:
        node, shape = self.producers.get(value), value.shape
        plain = _Logits(value, shape)
        if not node or not steps or not all(x.type.is_static for x in node.inputs):
            return plain
        own = [x for x in node.inputs if x in self.features]
        if len(own) != 1 or own[0].type.size != value.type.size:
            return plain
        others = [x for x in node.inputs if x is not own[0]]
        if not (before := self.logits(own[0], steps - 1)):
            return None
        match node.operator:
            case ops.Reshape() if own[0].shape[-2:] == shape[-2:]:
                return before
            case ops.Max(constant=np.ndarray() as floor) if floor.max() < -1e30:
                return before
            case ops.Add(constant=np.ndarray() as bias):
                return before.plus(bias, shape)
            case ops.Add():
                return self.with_mask(before, others[0], shape)
            case ops.Mul() | ops.Div() if (scaled := self.unscaled(value))[0] is own[0]:
                if before.bias is None and not before.masks:
                    return replace(before, factor=before.factor * scaled[1])
            case where if isinstance(where, _WHERE) and len(others) == 2:
                if (fill := self.number(others[1])) <= _SHUT:
                    sides = [
                        np.array(0 if x is own[0] else fill, np.float32) for x in node.inputs[1:]
                    ]
                    if (known := self.constant(others[0])) is not None:
                        return before.plus(np.where(known, *sides), shape)
                    return before.masked(_WHERE(others[0], *sides), shape)
        return plain

    def with_mask(self, logits: _Logits, mask: Value, shape: tuple[int, ...]) -> _Logits | None:
        """A bias for each head is often added to the mask first."""
        match self.producers.get(mask):
            case Node(ops.Add(constant=np.ndarray() as bias), (rest,)):
                return logits.plus(bias, shape).masked(rest, shape)
            case Node(ops.Constant(value=bias)):
                return logits.plus(bias, shape)
        return logits.masked(mask, shape)

    def unscaled(self, value: Value) -> tuple[Value, float]:
        match self.producers.get(value):
            case Node(ops.Mul() | ops.Div(constant_first=False) as scaling, (x,)):
                number = scaling.constant
                if (
                    number is not None
                    and number.size == 1
                    and number.all()
                    and x.shape == value.shape
                ):
                    return x, number.item() ** (1 if isinstance(scaling, ops.Mul) else -1)
        return value, 1.0

    def unswapped(self, value: Value) -> Value | None:
        *batch, rows, columns = range(len(value.shape))
        match self.producers.get(value):
            case Node(ops.Transpose(order=order), (x,)) if order == (*batch, columns, rows):
                return x
        return None

    def constant(self, value: Value) -> Array | None:
        source = self.producers.get(value)
        return (
            source.operator.value if source and isinstance(source.operator, ops.Constant) else None
        )

    def number(self, value: Value) -> float:
        constant = self.constant(value)
        return (
            np.nan if constant is None or np.ptp(constant.clip(-1e38)) else float(constant.flat[0])
        )


def _swapped(x: Any) -> Any:
    *batch, rows, columns = range(len(x.shape))
    return ops.Transpose((*batch, columns, rows))(x)
