"""Writes an onnx-graphsurgeon graph as a model, and leaves the graph as it is.

Its own clean-up edits the graph, in quadratic time. Its exporter takes two tensors of one name for
one, and fails on empty lists and on 4-bit weights.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, helper, numpy_helper

from axfuse.compiler.frontend.surgeon.graphs import label, reads, sorted_nodes
from axfuse.ir.dialects.onnx import protos
from axfuse.ir.dialects.onnx.upgrade import upgrade

_SET_ASIDE = "axfuse.aside"


def to_model(graph: gs.Graph, source: ModelProto | None = None) -> ModelProto:
    """With no dead nodes, and with what `source` holds beside its graph."""
    opsets = protos.opsets_of(source) if source else {}
    opsets |= {protos.domain_of(x): x.version for x in graph.import_domains or ()}
    if not (source and graph.import_domains is None and graph.opset == gs.Graph.DEFAULT_OPSET):
        opsets[""] = graph.opset  # Otherwise it is a new graph that has not been given one.
    body = _Exporter().graph(graph, outer=set())
    opsets = {protos.domain_of(x): 1 for x in protos.nested_nodes(body.node)} | opsets
    model = protos.make_model([], [], [], [], opsets)
    model.graph.CopyFrom(body)
    model.producer_name = graph.producer_name
    if graph.functions:
        model.functions.extend(gs.export_onnx(gs.Graph(functions=graph.functions)).functions)
    if source:
        model.ir_version = max(model.ir_version, source.ir_version)
        model.metadata_props.extend(source.metadata_props)
    return _in_fitting_opset(model)


class _Exporter:
    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        self.taken: defaultdict[str, int] = defaultdict(int)

    def graph(self, graph: gs.Graph, outer: set[int]) -> GraphProto:
        for tensor in (*graph.inputs, *graph.outputs):  # The signature has first choice of names.
            self.name(tensor)
        nodes = _live(graph)
        known = outer | {id(x) for x in graph.inputs}
        constants, written = {}, []
        for node in [*nodes, None]:
            for x in reads(node) if node else graph.outputs:
                if isinstance(x, gs.Constant):
                    constants[id(x)] = x
                elif id(x) not in known:
                    reader = f"{label(node)} reads" if node else "the graph returns"
                    raise ValueError(f"{reader} {x.name!r}, which no node of the graph produces")
            if node:
                written.append(self.node(node, known))
                if again := [y.name for y in node.outputs if y.name and id(y) in known]:
                    raise ValueError(f"{label(node)} produces {again[0]!r}, which exists already")
                known.update(map(id, node.outputs))
        direct = {id(x) for x in (*graph.outputs, *(x for node in nodes for x in node.inputs))}
        weights = [_tensor(x, self.name(x)) for key, x in constants.items() if key in direct]
        inputs, outputs = (list(map(self.declared, x)) for x in (graph.inputs, graph.outputs))
        # Inference cannot know a custom operator's results. Any other declaration may be stale.
        custom = [y for node in nodes if node.domain for y in node.outputs if y.dtype is not None]
        declared = list(map(self.declared, custom))
        return helper.make_graph(written, graph.name, inputs, outputs, weights, value_info=declared)

    def node(self, node: gs.Node, known: set[int]) -> NodeProto:
        inputs, outputs = (list(map(self.name, side)) for side in (node.inputs, node.outputs))
        proto = helper.make_node(node.op, inputs, outputs, node.name, domain=node.domain or None)
        for key, value in node.attrs.items():
            if isinstance(value, gs.Graph):
                value = self.graph(value, known)
            proto.attribute.append(_attribute(proto, key, value))
        return proto

    def name(self, tensor: gs.Tensor) -> str:
        if not tensor.name and not isinstance(tensor, gs.Constant):
            return ""
        if id(tensor) not in self.names:
            name = stem = tensor.name or "constant"
            while self.taken[name]:
                name = f"{stem}#{self.taken[stem]}"
                self.taken[stem] += 1
            self.names[id(tensor)], self.taken[name] = name, 1
        return self.names[id(tensor)]

    def declared(self, tensor: gs.Tensor) -> onnx.ValueInfoProto:
        if tensor.dtype is None or getattr(tensor, "type", "tensor_type") != "tensor_type":
            return onnx.ValueInfoProto(name=self.name(tensor))
        shape = tensor.shape and [
            x if x is None or isinstance(x, str) else int(x) for x in tensor.shape
        ]
        return helper.make_tensor_value_info(self.name(tensor), _element(tensor.dtype), shape)


def _live(graph: gs.Graph) -> list[gs.Node]:
    needed, live = {id(y) for y in graph.outputs}, []
    for node in reversed(sorted_nodes(graph.nodes)):
        if not needed.isdisjoint(map(id, node.outputs)):
            live.append(node)
            needed.update(map(id, reads(node)))
    return live[::-1]


def _tensor(constant: gs.Constant, name: str) -> onnx.TensorProto:
    return numpy_helper.from_array(np.asarray(constant.copy().values), name)  # Reading loads it.


def _element(dtype: Any) -> int:
    return dtype if isinstance(dtype, int) else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _attribute(node: NodeProto, key: str, value: Any) -> AttributeProto:
    if isinstance(value, gs.Constant):
        value = _tensor(value, value.name)
    elif isinstance(value, type | np.dtype):
        value = _element(value)
    domain, kind = protos.domain_of(node), None
    if onnx.defs.has(node.op_type, domain):
        declared: Any = onnx.defs.get_schema(node.op_type, domain).attributes.get(key)
        kind = declared.type.value if declared else None
    if isinstance(value, list | tuple) and not value:
        return helper.make_attribute(key, value, attr_type=kind or AttributeProto.INTS)
    is_float = kind == AttributeProto.FLOAT and isinstance(value, int)
    return helper.make_attribute(key, float(value) if is_float else value)


def _in_fitting_opset(model: ModelProto) -> ModelProto:
    """A pass may add an operator that the model's opset lacks. The other nodes are converted."""
    opset = protos.default_opset(model)
    if not (newer := list(_misfits(model.graph.node, opset))):
        return model
    later = range(opset + 1, onnx.defs.onnx_opset_version() + 1)
    if (needed := next((x for x in later if not any(_misfits(newer, x))), None)) is None:
        _check(newer[0], opset)
    for node in newer:
        node.domain = _SET_ASIDE
    model.opset_import.append(helper.make_opsetid(_SET_ASIDE, 1))
    model = upgrade(model, needed or opset)
    for node in model.graph.node:
        if node.domain == _SET_ASIDE:
            node.domain = ""
    model.opset_import.remove(helper.make_opsetid(_SET_ASIDE, 1))
    return model


def _misfits(nodes: Any, opset: int) -> Iterator[NodeProto]:
    for node in nodes:
        # onnxruntime has operators of its own in the standard domain.
        is_standard = not protos.domain_of(node) and onnx.defs.has(node.op_type)
        try:
            if is_standard and not any(protos.subgraphs(node)):
                _check(node, opset)
        except onnx.checker.ValidationError:
            yield node


def _check(node: NodeProto, opset: int) -> None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset, "ai.onnx": opset}
    onnx.checker.check_node(node, context)
