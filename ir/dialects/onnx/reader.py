"""Reads an ONNX model into the IR, node by node, folding all that is known ahead."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TypeProto, helper, numpy_helper

from axfuse.ir.dialects.onnx import control, lift_arithmetic, lift_movement, lift_spatial, protos
from axfuse.ir.dialects.onnx.dependence import deciding_inputs
from axfuse.ir.dialects.onnx.opaque import Opaque
from axfuse.ir.dialects.onnx.source import FoldingBuilder, Lift, Source, Unmodelled, require
from axfuse.ir.dialects.onnx.storage import with_plain_storage
from axfuse.ir.dialects.onnx.upgrade import upgrade
from axfuse.ir.dialects.tensor.catalog import TENSOR_OPERATORS
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Graph, Value
from axfuse.ir.model import Model
from axfuse.ir.operator import is_stored, wire_name
from axfuse.ir.types import Array, TensorType

LIFTS: Mapping[str, Lift] = {
    **{
        wire_name(x): partial(lift_arithmetic.lift_plainly, x)
        for x in TENSOR_OPERATORS
        if is_stored(x)
    },
    **lift_arithmetic.LIFTS,
    **lift_movement.LIFTS,
    **lift_spatial.LIFTS,
}
# Loops inside loops multiply, so the nodes that subgraphs add have a bound of their own.
_MOST_INLINED_NODES = 50_000

Vet: TypeAlias = Callable[[NodeProto, Sequence[TensorType], Sequence[Array | None]], None]
"""May refuse an opaque node, given its operands' types and those that are known ahead."""


def from_onnx(proto: ModelProto, input_shapes: Mapping[str, Sequence[int]] = {}) -> Model:
    """`input_shapes` fixes dynamic sizes. What still depends on one stays opaque."""
    proto = with_plain_storage(proto)
    inputs = with_shapes(dict(inputs_of(proto)), input_shapes)
    return Model(
        _Reader(upgrade(proto)).read(inputs),
        tuple(output.name for output in proto.graph.output),
        metadata={entry.key: entry.value for entry in proto.metadata_props},
    )


def from_folded_onnx(proto: ModelProto, vet: Vet) -> Graph:
    """Read what `to_onnx` wrote. Folding could take any time and memory, so it is refused."""
    if proto.functions or protos.default_opset(proto) < protos.BASE_OPSET:
        raise CompileError(f"it has local functions, or an opset below {protos.BASE_OPSET}")
    return _Reader(proto, vet).read(dict(inputs_of(proto)))


def inputs_of(proto: ModelProto) -> list[tuple[str, TensorType]]:
    """The true inputs. Old models list their weights as inputs too."""
    weights = {tensor.name for tensor in proto.graph.initializer}
    weights |= {tensor.values.name for tensor in proto.graph.sparse_initializer}
    return [(x.name, protos.read_type(x.type)) for x in proto.graph.input if x.name not in weights]


def fixed_shapes(
    proto: ModelProto, given: Mapping[str, Sequence[int]]
) -> Mapping[str, Sequence[int]]:
    """The given shapes, and those of the other inputs."""
    inputs = dict(inputs_of(proto))
    if not given.keys() <= inputs.keys():
        return given  # `with_shapes` names the misspelt input.
    return {x: given[x] if x in given else fixed_shape(x, type) for x, type in inputs.items()}


def fixed_shape(name: str, type: TensorType) -> tuple[int, ...]:
    """An input that is dynamic in its batch axis alone gets a batch of 1."""
    if type.dtype is None:
        raise CompileError(f"input {name!r} is not a tensor; export the model with tensor inputs")
    if type.shape is None or None in type.shape[1:]:
        raise CompileError(
            f"input {name!r} has no fixed shape: it is {type}; give the shape that it will be "
            f"run with, as --input-shape or as input_shapes={{{name!r}: (...)}}"
        )
    return tuple(1 if size is None else size for size in type.shape)


def with_shapes(
    declared: Mapping[str, TensorType], shapes: Mapping[str, Sequence[int]]
) -> dict[str, TensorType]:
    """The inputs' types, with the shapes that the user has chosen."""
    inputs = dict(declared)
    for name, shape in shapes.items():
        if name not in inputs:
            known = ", ".join(map(repr, inputs))
            raise CompileError(f"input_shapes names {name!r}, but the model's inputs are {known}")
        fixed = inputs[name].with_shape(tuple(map(int, shape)))
        is_empty = min(fixed.dims, default=1) < 1 and fixed != inputs[name]
        if is_empty or not fixed.agrees_with(inputs[name]):
            raise CompileError(
                f"input {name!r} is {inputs[name]} and cannot take the shape {fixed.dims}; "
                "give positive sizes that keep the fixed ones, or export the model at that size"
            )
        inputs[name] = fixed
    return inputs


class _Reader:
    def __init__(self, model: ModelProto, vet: Vet | None = None) -> None:
        self.vet = vet
        self.graph = model.graph
        self.opsets = protos.opsets_of(model)
        self.is_ours = model.producer_name == protos.PRODUCER
        self.builder = FoldingBuilder(folds=vet is None)
        self.values: ChainMap[str, Value] = ChainMap()
        self.onnx_types: dict[Value, TypeProto] = {}
        self.examples: dict[Value, Any] = {}
        """For sequences of fixed shapes, one that has those shapes."""
        self.inlined = 0
        self.needed: set[str] = set()

    def read(self, inputs: Mapping[str, TensorType]) -> Graph:
        declared = {x.name: x.type for x in self.graph.input}
        for name, type in inputs.items():
            self.values[name] = self.builder.input(type, name)
            self.onnx_types[self.values[name]] = declared[name]
        outputs = self._read_graph(self.graph)
        return self.builder.finish(*outputs).between(self.builder.inputs, outputs)

    def _read_graph(self, graph: GraphProto) -> list[Value]:
        for tensor in graph.initializer:
            self.values[tensor.name] = self.builder.constant(numpy_helper.to_array(tensor))
        reads = [protos.names_read(node) for node in graph.node]
        self.needed.update((output.name for output in graph.output), *reads)
        for node in _in_order(graph.node, reads):
            name = (node.doc_string if self.is_ours else "") or node.name or node.output[0]
            try:
                self._read_node(node, name)
            except Exception as error:  # onnxruntime's errors share no narrower base class.
                raise CompileError(
                    f"{node.op_type} node {name!r} cannot run: {error}; "
                    "check the input shapes, and that onnxruntime runs the model"
                ) from error
        return [self._value(output.name) for output in graph.output]

    def _inline(self, graph: GraphProto, inputs: Sequence[Value]) -> list[Value]:
        """Read a subgraph in a scope of its own. What a failed attempt adds is dead code."""
        self.inlined += len(graph.node) + 1
        require(self.inlined <= _MOST_INLINED_NODES)
        outside = self.values
        self.values = outside.new_child(
            {x.name: value for x, value in zip(graph.input, inputs, strict=False)}
        )
        try:
            return self._read_graph(graph)
        finally:
            self.values = outside

    def _value(self, name: str) -> Value:
        if name not in self.values:
            raise CompileError(f"nothing in the model produces the tensor {name!r}")
        return self.values[name]

    def _read_node(self, node: NodeProto, name: str) -> None:
        if (lifted := self._lift(node, name)) is not None:
            self.values.update(zip(node.output, lifted, strict=False))
        else:
            results = self._keep_opaque(node, name)
            self.values.update(zip(filter(None, node.output), results, strict=True))

    def _lift(self, node: NodeProto, name: str) -> Sequence[Value] | None:
        unrolls = node.op_type in control.LIFTS and self.builder.folds
        if protos.domain_of(node) or not (unrolls or node.op_type in LIFTS):
            return None
        source = Source(
            node, name, [self._value(x) if x else None for x in node.input], self.builder
        )
        try:
            if unrolls:
                lifted: Value | Sequence[Value] = control.LIFTS[node.op_type](source, self._inline)
            else:
                lifted = LIFTS[node.op_type](source)
        except Unmodelled:
            return None
        results = [lifted] if isinstance(lifted, Value) else lifted
        # Optional results, such as a pool's indices, are not modelled.
        return results if self.needed.isdisjoint(node.output[len(results) :]) else None

    def _keep_opaque(self, node: NodeProto, name: str) -> Sequence[Value]:
        inputs = [self._value(x) for x in protos.names_read(node)]
        opaque, outputs = self._add_opaque(node, name, inputs)
        if not self.builder.folds or all(value.type.is_static for value in outputs):
            return outputs
        results = self._try_out(node, opaque, inputs)
        if results is None:
            return outputs
        return [self._pinned(value, x, name) for value, x in zip(outputs, results, strict=True)]

    def _try_out(self, node: NodeProto, opaque: Opaque, inputs: Sequence[Value]) -> Any:
        """The node's results for zeros, if they have these shapes for all inputs. Else `None`."""
        constants = self.builder.constants
        if any(self._value(x) not in constants for x in deciding_inputs(node)):
            return None
        if any(protos.subgraphs(node)):
            return None
        # Text decides shapes, and outside the standard operators so may any integer.
        kinds = "f" if protos.domain_of(node) else "biuf"
        given = []
        for value in inputs:
            type = value.type
            if value in constants or value in self.examples:
                given.append(constants.get(value, self.examples.get(value)))
            elif type.is_static and type.dtype is not None and type.dtype.kind in kinds:
                given.append(np.zeros(type.dims, type.dtype))
            else:
                return None
        try:
            results = opaque(*given)
        except Exception:  # Zeros need not be valid input. The shapes then stay unknown.
            return None
        return results if isinstance(results, tuple) else (results,)

    def _pinned(self, value: Value, example: Any, name: str) -> Value:
        """`value` with its example's shape. A Reshape says so, and thus a saved graph does too."""
        if isinstance(example, list):
            self.examples[value] = example
        if value.type.is_static or not isinstance(example, np.ndarray) or not example.size:
            return value
        shape = self.builder.constant(np.array(example.shape, np.int64))
        reshape = helper.make_node("Reshape", ["x", "shape"], [f"{value.name}/fixed"])
        return self._add_opaque(reshape, name, [value, shape])[1][0]

    def _add_opaque(
        self, node: NodeProto, name: str, inputs: Sequence[Value]
    ) -> tuple[Opaque, Sequence[Value]]:
        constants = [self.builder.constants.get(value) for value in inputs]
        if self.vet:
            self.vet(node, [value.type for value in inputs], constants)
        opaque = Opaque.of(node, self.opsets, list(map(self._onnx_type, inputs)), constants)
        if (
            all(constant is not None for constant in constants)
            and all(protos.is_plain(result.dtype) for result in opaque.infer())
            and not any(protos.is_complex(value.type.dtype) for value in inputs)
            and not opaque.is_random
        ):
            if not self.builder.folds:
                raise ValueError("all its inputs are constants, so it should have been folded")
            return opaque, [self.builder.constant(array) for array in opaque.fold(constants)]
        names = list(filter(None, node.output))
        outputs = self.builder.named(replace(opaque, name=name), inputs, names).outputs
        self.onnx_types.update(zip(outputs, opaque.results, strict=True))
        return opaque, outputs

    def _onnx_type(self, value: Value) -> TypeProto:
        return self.onnx_types[value] if value.type.dtype is None else protos.write_type(value.type)


def _in_order(nodes: Sequence[NodeProto], reads: Iterable[Sequence[str]]) -> list[NodeProto]:
    """ONNX demands execution order, but onnxruntime doesn't. Sorted nodes keep their places."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    edges = [(producers[x], i) for i, names in enumerate(reads) for x in names if x in producers]
    if all(producer < reader for producer, reader in edges):
        return list(nodes)
    import networkx as nx  # Slow to import, and loading a compiled model never needs it.

    graph: nx.DiGraph[int] = nx.DiGraph(edges)
    graph.add_nodes_from(range(len(nodes)))
    if not nx.is_directed_acyclic_graph(graph):
        raise CompileError("the model's nodes form a cycle; export it again")
    return [nodes[index] for index in nx.lexicographical_topological_sort(graph)]
