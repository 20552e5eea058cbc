"""Writes a graph as an ONNX model, which the reader turns back into the same operators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from axfuse.ir.dialects.onnx import protos
from axfuse.ir.dialects.onnx.opaque import Opaque
from axfuse.ir.dialects.tensor.base import TensorOperator
from axfuse.ir.dialects.tensor.composite import expanded
from axfuse.ir.dialects.tensor.movement import Gather, Reshape, Slice, Transpose
from axfuse.ir.dialects.tensor.pointwise import Binary, Cast, Constant
from axfuse.ir.dialects.tensor.reductions import BatchMatMul, MatMul, ReduceMax, ReduceSum
from axfuse.ir.dialects.tensor.spatial import AveragePool, Conv, ConvTranspose, MaxPool, Pad, Resize
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.operator import wire_fields, wire_name
from axfuse.ir.types import Array

_FIRST_OPSETS = {"HardSwish": 14, "Mish": 18, "Gelu": 20}
_AXES_AS_INPUT = 18
_BEFORE_THE_START = np.iinfo(np.int64).min

Operand = Value | Array | None
"""An ONNX node's input: a value, a constant, or an optional input that is left out."""


def to_onnx(graph: Graph) -> ModelProto:
    """Values are named by position, so equal graphs give equal bytes."""
    return _Writer(expanded(graph)).model()


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names = {value: f"input{i}" for i, value in enumerate(graph.inputs)}
        for i, value in enumerate(graph.outputs):
            if value not in self.names and not isinstance(
                graph.producers[value].operator, Constant
            ):
                self.names[value] = f"output{i}"
        self.nodes: list[NodeProto] = []
        self.node_names: set[str] = set()
        self.initializers: list[TensorProto] = []
        self.opsets = {"": protos.BASE_OPSET}
        self.reductions: list[NodeProto] = []
        self.opaques: list[Opaque] = []
        self.onnx_types: dict[Value, TypeProto] = {}

    def model(self) -> ModelProto:
        for node in self.graph.nodes:
            self._write(node)
        outputs = []
        for i, value in enumerate(self.graph.outputs):
            outputs.append(self._declare(f"output{i}", value))
            if self.names[value] != f"output{i}":
                self.nodes.append(helper.make_node("Identity", [self.names[value]], [f"output{i}"]))
        for proto in self.reductions if self.opsets[""] >= _AXES_AS_INPUT else ():
            proto.input.append(self._name(_ints(*proto.attribute.pop().ints)))
        for opaque in self.opaques:
            _check_meaning(opaque, self.opsets)
        inputs = [self._declare(self.names[value], value) for value in self.graph.inputs]
        return protos.make_model(self.nodes, inputs, outputs, self.initializers, self.opsets)

    def _declare(self, name: str, value: Value) -> onnx.ValueInfoProto:
        if value.type.dtype is None:
            return protos.declare(name, self.onnx_types.get(value, TypeProto()))
        return protos.declare(name, protos.write_type(value.type))

    def _write(self, node: Node) -> None:
        operator = node.operator
        if isinstance(operator, Constant):
            self.names[node.output] = self._name(operator.value)
            return
        outputs = [self._name(value) for value in node.outputs]
        if isinstance(operator, Opaque):
            proto = self._opaque(operator, node, outputs)
        else:
            op_type, operands, attributes = _spell(node)
            proto = helper.make_node(
                op_type, list(map(self._name, operands)), outputs, **attributes
            )
            self._need("", _first_opset(op_type, attributes))
            self.reductions += [proto] if isinstance(operator, ReduceMax) else []
        # onnxruntime refuses two nodes of one name, so the reader takes it from the doc string.
        proto.name = proto.doc_string = operator.name
        while proto.name in self.node_names:
            proto.name += f"#{len(self.nodes)}"
        if proto.name:
            self.node_names.add(proto.name)
        self.nodes.append(proto)

    def _opaque(self, opaque: Opaque, node: Node, outputs: Sequence[str]) -> NodeProto:
        self.opaques.append(opaque)
        for domain, version in opaque.opsets.items():
            self._need(domain, version)
        values = (*node.inputs, *node.outputs)
        self.onnx_types.update(zip(values, (*opaque.operands, *opaque.results), strict=True))
        old = (*protos.names_read(opaque.node), *filter(None, opaque.node.output))
        names = dict(zip(old, map(self._name, values), strict=True))
        return protos.renamed(opaque.node, names, f"{outputs[0]}.")

    def _need(self, domain: str, version: int) -> None:
        self.opsets[domain] = max(version, self.opsets.get(domain, 0))

    def _name(self, operand: Operand) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Value):
            return self.names.setdefault(operand, f"value{len(self.names)}")
        name = f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(operand), name))
        return name


def _spell(node: Node) -> tuple[str, Sequence[Operand], dict[str, Any]]:
    """The node's ONNX operator, inputs and attributes, valid in every opset from the base on."""
    op, inputs = node.operator, node.inputs
    operands: Sequence[Operand] = inputs
    attributes: dict[str, Any] = {}
    match op:
        case Binary():
            operands = op.operands(*inputs)
        case Cast():
            attributes = {"to": helper.np_dtype_to_tensor_dtype(np.dtype(op.dtype))}
        case ReduceSum():
            operands = (*inputs, _ints(op.axis))
        case ReduceMax():
            attributes = {"axes": [op.axis]}
        case BatchMatMul():
            return "MatMul", operands, {}
        case MatMul():
            operands = (*inputs, op.weight)
        case Reshape():
            operands = (*inputs, _ints(*op.shape))
            attributes = {"allowzero": 1} if 0 in op.shape else {}
        case Transpose():
            attributes = {"perm": op.order} if op.order else {}
        case Slice():
            stop = _BEFORE_THE_START if op.stop < 0 else op.stop
            operands = (*inputs, *map(_ints, (op.start, stop, op.axis, op.step)))
        case Gather():
            operands, attributes = (*inputs, op.indices.astype(np.int64)), {"axis": op.axis}
        case Conv() | ConvTranspose():
            operands = (*inputs, op.weight, op.bias)
            attributes = _window(op.window) | {"group": op.groups}
            if isinstance(op, ConvTranspose):
                attributes["output_padding"] = op.output_padding
        case MaxPool():
            attributes = _window(op.window)
        case AveragePool():
            attributes = _window(op.window)
            if any(op.counted_pads):
                # Padding that is only partly counted comes from ceil_mode.
                rounds_up = int(op.counted_pads != op.window.pads)
                attributes.update(pads=op.counted_pads, count_include_pad=1, ceil_mode=rounds_up)
        case Pad():
            pads = _ints(0, 0, *op.pads[:2], 0, 0, *op.pads[2:])
            operands = (*inputs, pads, np.array(op.value, np.float32))
        case Resize():
            if op.scales:
                operands = (*inputs, None, np.array((1, 1, *op.scales), np.float32))
            else:
                operands = (*inputs, None, None, _ints(*node.output.type.dims))
            attributes = {
                "mode": op.mode,
                "coordinate_transformation_mode": op.coordinates,
                "nearest_mode": op.rounding,
            }
        case TensorOperator():
            attributes = {key: getattr(op, x.name) for key, x in wire_fields(type(op)).items()}
        case _:
            raise ValueError(f"{node.label} has no ONNX form")
    return wire_name(type(op)), operands, attributes


def _ints(*values: int) -> Array:
    return np.array(values, np.int64)


def _window(window: Window) -> dict[str, Any]:
    attributes = {"kernel_shape": window.kernel, "strides": window.strides, "pads": window.pads}
    return attributes | ({} if window.dilations == (1, 1) else {"dilations": window.dilations})


def _first_opset(op_type: str, attributes: dict[str, Any]) -> int:
    if op_type == "AveragePool" and "dilations" in attributes:
        return 19
    return 14 if "allowzero" in attributes else _FIRST_OPSETS.get(op_type, protos.BASE_OPSET)


def _check_meaning(opaque: Opaque, opsets: dict[str, int]) -> None:
    """A model has one version of each domain, which must not redefine a node from an older one."""
    for node in protos.nested_nodes([opaque.node]):
        domain = protos.domain_of(node)
        own, shared = opaque.opsets[domain], opsets[domain]
        if own != shared and _interface(node, own) != _interface(node, shared):
            raise ValueError(
                f"{opaque!r} is from opset {own}, and the rest of its graph needs opset {shared}"
            )


def _interface(node: onnx.NodeProto, opset: int) -> object:
    """Most new versions of an operator only admit more dtypes, and leave this as it was."""
    schema = onnx.defs.get_schema(node.op_type, opset, protos.domain_of(node))
    defaults = {name: x.default_value for name, x in schema.attributes.items()}
    return defaults, [x.name for x in (*schema.inputs, *schema.outputs)]
