"""The public way between ONNX models and graphs, which keeps the names in the signature."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx import ModelProto, ValueInfoProto

from axfuse.ir.dialects.onnx import reader, writer
from axfuse.ir.dialects.onnx.protos import nested_nodes
from axfuse.ir.graph import Graph, Value


def from_onnx(model: ModelProto, input_shapes: Mapping[str, Sequence[int]] | None = None) -> Graph:
    """The model's float graph. As in a compile, an open batch size is 1 unless it is given."""
    if not isinstance(model, ModelProto):
        raise TypeError(f"from_onnx takes a ModelProto, as onnx.load gives, not {model!r}")
    imported = reader.from_onnx(model, reader.fixed_shapes(model, input_shapes or {}))
    graph = imported.graph
    outputs = zip(graph.outputs, imported.output_names, strict=True)
    named = {y: Value(y.type, name) for y, name in outputs if y not in graph.inputs}
    nodes = (
        replace(x.reading(named), outputs=tuple(named.get(y, y) for y in x.outputs))
        for x in graph.nodes
    )
    return Graph(graph.inputs, tuple(nodes), tuple(named.get(y, y) for y in graph.outputs))


def to_onnx(graph: Graph) -> ModelProto:
    """A model that onnxruntime runs and Netron shows. Users' operators must be lowered first."""
    model = writer.to_onnx(graph)
    taken = {name for node in model.graph.node for name in node.output}
    taken |= {x.name for x in model.graph.input} | {x.name for x in model.graph.initializer}
    names: dict[str, str] = {}
    values = (*graph.inputs, *graph.outputs)
    signature: list[ValueInfoProto] = [*model.graph.input, *model.graph.output]
    for declared, value in zip(signature, values, strict=True):
        if value.name and value.name not in taken:
            names[declared.name] = declared.name = value.name
            taken.add(value.name)
    for node in nested_nodes(model.graph.node):
        node.input[:] = [names.get(x, x) for x in node.input]
        node.output[:] = [names.get(y, y) for y in node.output]
    return model
