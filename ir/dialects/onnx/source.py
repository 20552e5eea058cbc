"""An ONNX node as the functions that lift it into the IR see it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto, helper

from axfuse.ir.dialects.onnx.protos import is_plain, plain
from axfuse.ir.dialects.tensor.pointwise import Binary, Constant
from axfuse.ir.graph import Builder, Node, Value
from axfuse.ir.operator import Operator
from axfuse.ir.types import Array, TensorType


class Unmodelled(Exception):
    """The IR has no operator for this form of the node, so it stays opaque."""


def require(condition: object) -> None:
    if not condition:
        raise Unmodelled


class FoldingBuilder(Builder):
    """Remembers which values are known ahead. Unless it `folds`, nothing is computed from them."""

    def __init__(self, folds: bool = True) -> None:
        super().__init__()
        self.folds = folds
        self.constants: dict[Value, Array] = {}

    def constant(self, array: Array) -> Value:
        value = self.add(Constant(array))
        self.constants[value] = array
        return value

    def named(self, operator: Operator, inputs: Sequence[Value], names: Sequence[str]) -> Node:
        types = operator.infer(*(value.type for value in inputs))
        outputs = tuple(Value(type, name) for type, name in zip(types, names, strict=True))
        self.nodes.append(Node(operator, tuple(inputs), outputs))
        return self.nodes[-1]


class Source:
    """`inputs` has `None` for an optional input that is left out."""

    def __init__(
        self, proto: NodeProto, name: str, inputs: Sequence[Value | None], builder: FoldingBuilder
    ) -> None:
        self.proto, self.name, self.inputs, self.builder = proto, name, inputs, builder
        self.attributes = {a.name: helper.get_attribute_value(a) for a in proto.attribute}

    def attribute(self, name: str, default: Any = None) -> Any:
        return plain(self.attributes.get(name, default))

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def tensor(self, index: int = 0) -> Value:
        """An input of fixed shape, with at least one element."""
        value = self.inputs[index] if self.has(index) else None
        if value is None or not value.type.is_static or not value.type.size:
            raise Unmodelled
        return value

    def plain(self, index: int = 0) -> Value:
        require(is_plain(self.tensor(index).type.dtype))
        return self.tensor(index)

    def floats(self, index: int = 0) -> Value:
        require(self.tensor(index).type.dtype == np.float32)
        return self.tensor(index)

    def constant(self, index: int, default: Any = None) -> Any:
        """An input that must be known ahead, or `default` when it is left out."""
        value = self.inputs[index] if self.has(index) else None
        if value is None:
            return default
        require(value in self.builder.constants)
        return self.builder.constants[value]

    def integers(self, name: str, index: int) -> list[int]:
        """A list that is an attribute in some opsets and an input in others."""
        return [int(n) for n in np.ravel(self.constant(index, self.attribute(name, ())))]

    def add(self, operator: Operator, *inputs: Value) -> Value:
        """Append an operator under this node's name, or fold it if its inputs are constants."""
        constants = self.builder.constants
        if all(value in constants for value in inputs):
            require(self.builder.folds)
            with np.errstate(all="ignore"):
                return self.builder.constant(np.asarray(operator(*map(constants.get, inputs))))
        vars(operator)["name"] = self.name
        return self.builder.named(operator, inputs, self.proto.output[:1]).output

    def combine(self, kind: type[Binary], a: Value, b: Value) -> Value:
        """Append arithmetic, with a constant operand as its field."""
        constants = self.builder.constants
        if b in constants:
            return self.add(kind(constants[b]), a)
        if a in constants:
            return self.add(kind(constants[a], constant_first=True), b)
        return self.add(kind(), a, b)


Lift: TypeAlias = Callable[[Source], Value | Sequence[Value]]
"""Appends a node's operators and returns its results, or raises `Unmodelled`."""


def axis_of(axis: int, type: TensorType) -> int:
    rank = len(type.dims)
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} in {type}")
    return axis % rank
