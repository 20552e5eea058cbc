"""Small tools for ONNX's protocol buffers: types, opsets, and names inside subgraphs."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from google.protobuf.message import Message
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from axfuse.ir.types import UNKNOWN, TensorType

PRODUCER = "axfuse"
BASE_OPSET = 13
"""The oldest opset that graphs are read in and written in."""

_IR_VERSION = 10


def make_model(
    nodes: Sequence[NodeProto],
    inputs: Sequence[ValueInfoProto],
    outputs: Sequence[ValueInfoProto],
    initializers: Sequence[TensorProto],
    opsets: Mapping[str, int],
) -> ModelProto:
    return helper.make_model(
        helper.make_graph(nodes, "graph", inputs, outputs, initializers),
        opset_imports=[helper.make_opsetid(*entry) for entry in sorted(opsets.items())],
        ir_version=_IR_VERSION,
        producer_name=PRODUCER,
    )


def opsets_of(model: ModelProto) -> dict[str, int]:
    """Versions by domain. The default domain is always there, as `""`."""
    found = {domain_of(entry): entry.version for entry in model.opset_import}
    return {"": BASE_OPSET} | found


def default_opset(model: ModelProto) -> int:
    return opsets_of(model)[""]


def domain_of(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else str(proto.domain)


def is_plain(dtype: np.dtype[Any] | None) -> bool:
    """Whether NumPy and onnxruntime both know this dtype as a number or a truth value."""
    return dtype is not None and dtype.kind in "biuf" and dtype.type.__module__ == "numpy"


def is_complex(dtype: np.dtype[Any] | None) -> bool:
    return dtype is not None and dtype.kind == "c"


def plain(attribute: Any) -> Any:
    """An attribute's value as text, a number, an array or a list of them."""
    match attribute:
        case float():
            return float(str(np.float32(attribute)))  # The same float32, in its fewest digits.
        case bytes():
            return attribute.decode()
        case TensorProto():
            return numpy_helper.to_array(attribute)
        case list():
            return list(map(plain, attribute))
    return attribute


def read_type(proto: TypeProto) -> TensorType:
    tensor = proto.tensor_type
    if not tensor.elem_type:
        return UNKNOWN
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    if not tensor.HasField("shape"):
        return TensorType(dtype)
    # Some exporters write -1 for a dynamic size.
    sizes = (d.dim_value if d.HasField("dim_value") else -1 for d in tensor.shape.dim)
    return TensorType(dtype, tuple(size if size >= 0 else None for size in sizes))


def write_type(type: TensorType) -> TypeProto:
    if type.dtype is None:
        return TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(type.dtype), type.shape)


def declare(name: str, type: TypeProto) -> ValueInfoProto:
    known = type.WhichOneof("value") is not None
    return helper.make_value_info(name, type) if known else ValueInfoProto(name=name)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, and all those in their subgraphs."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        pending += [inner for graph in subgraphs(node) for inner in graph.node]


def names_read(node: NodeProto) -> list[str]:
    """The node's inputs, then what its subgraphs capture from outside; each name once."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = set(_names_defined(graph))
        read = [name for inner in graph.node for name in names_read(inner)]
        names += [name for name in (*read, *(y.name for y in graph.output)) if name not in own]
    return list(dict.fromkeys(filter(None, names)))


def renamed(node: NodeProto, names: Mapping[str, str], prefix: str) -> NodeProto:
    """A copy that uses `names`. Values inside its subgraphs are numbered, after `prefix`."""
    copy = NodeProto()
    copy.CopyFrom(node)
    _rename(copy, ChainMap({"": ""}, dict(names)), (f"{prefix}{number}" for number in count()))
    return copy


def _rename(node: NodeProto, names: ChainMap[str, str], fresh: Iterator[str]) -> None:
    node.input[:] = [names[name] for name in node.input]
    node.output[:] = [names[name] for name in node.output]
    for graph in subgraphs(node):
        scope = names.new_child({name: next(fresh) for name in _names_defined(graph)})
        del graph.value_info[:]
        for values in (graph.input, graph.initializer, graph.output):
            for value in values:
                value.name = scope[value.name]
        for inner in graph.node:
            _rename(inner, scope, fresh)


def _names_defined(graph: GraphProto) -> list[str]:
    results = [name for node in graph.node for name in node.output if name]
    return [x.name for x in graph.input] + [x.name for x in graph.initializer] + results


def external_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """The tensors whose data is in a side file, wherever in the model they are."""
    for message in messages(model):
        if isinstance(message, TensorProto) and message.data_location == TensorProto.EXTERNAL:
            yield message


def messages(root: Message) -> Iterator[Message]:
    """`root` and every message inside it, down to the tensors."""
    pending = [root]
    while pending:
        yield (message := pending.pop())
        if not isinstance(message, TensorProto):  # Listing its fields would copy its data.
            for field, content in message.ListFields():
                if field.message_type is not None:
                    pending += [content] if isinstance(content, Message) else content
