"""Reads an ONNX model into the IR, node by node, folding all that is known ahead."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from heapq import heappop, heappush
from typing import TypeAlias

from onnx import GraphProto, ModelProto, NodeProto, TypeProto, helper, numpy_helper

from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Graph, Value
from axfuse.ir.model import Model
from axfuse.ir.onnx import lift_arithmetic, lift_movement, lift_spatial, protos
from axfuse.ir.onnx.opaque import Opaque
from axfuse.ir.onnx.source import FoldingBuilder, Source, Unmodelled
from axfuse.ir.onnx.upgrade import upgrade
from axfuse.ir.types import Array, TensorType

_LIFTS = {**lift_arithmetic.LIFTS, **lift_movement.LIFTS, **lift_spatial.LIFTS}

Vet: TypeAlias = Callable[[NodeProto, Sequence[TensorType], Sequence[Array | None]], None]
"""May refuse an opaque node, given its operands' types and those that are known ahead."""


def from_onnx(proto: ModelProto, input_shapes: Mapping[str, Sequence[int]] = {}) -> Model:
    """`input_shapes` fixes dynamic sizes. What still depends on one stays opaque."""
    inputs = _fix_shapes(dict(inputs_of(proto)), input_shapes)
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
    return [(x.name, protos.read_type(x.type)) for x in proto.graph.input if x.name not in weights]


def _fix_shapes(
    inputs: dict[str, TensorType], shapes: Mapping[str, Sequence[int]]
) -> dict[str, TensorType]:
    for name, shape in shapes.items():
        if name not in inputs:
            known = ", ".join(map(repr, inputs))
            raise CompileError(f"input_shapes names {name!r}, but the model's inputs are {known}")
        fixed = inputs[name].with_shape(tuple(map(int, shape)))
        if not fixed.agrees_with(inputs[name]) or min(fixed.dims, default=1) < 1:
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
        self.values: dict[str, Value] = {}
        self.onnx_types: dict[Value, TypeProto] = {}
        self.pending: list[NodeProto] = []
        self.needed: set[str] = set()

    def read(self, inputs: Mapping[str, TensorType]) -> Graph:
        declared = {x.name: x.type for x in self.graph.input}
        for name, type in inputs.items():
            self.values[name] = self.builder.input(type, name)
            self.onnx_types[self.values[name]] = declared[name]
        self._enter(self.graph)
        while self.pending:
            node = self.pending.pop()
            name = (node.doc_string if self.is_ours else "") or node.name or node.output[0]
            try:
                self._read_node(node, name)
            except Exception as error:  # onnxruntime's errors share no narrower base class.
                raise CompileError(
                    f"{node.op_type} node {name!r} cannot run: {error}; "
                    "check the input shapes, and that onnxruntime runs the model"
                ) from error
        outputs = [self._value(output.name) for output in self.graph.output]
        return self.builder.finish(*outputs).between(self.builder.inputs, outputs)

    def _enter(self, graph: GraphProto) -> None:
        """Take in a graph's weights, and make its nodes the next to be read."""
        for tensor in graph.initializer:
            self.values[tensor.name] = self.builder.constant(numpy_helper.to_array(tensor))
        reads = [protos.names_read(node) for node in graph.node]
        self.needed.update((output.name for output in graph.output), *reads)
        self.pending += reversed(_in_order(graph.node, reads))

    def _value(self, name: str) -> Value:
        if name not in self.values:
            raise CompileError(f"nothing in the model produces the tensor {name!r}")
        return self.values[name]

    def _read_node(self, node: NodeProto, name: str) -> None:
        if node.op_type == "If" and self._value(node.input[0]) in self.builder.constants:
            self._enter_branch(node)
        elif (lifted := self._lift(node, name)) is not None:
            self.values.update(zip(node.output, lifted, strict=False))
        else:
            results = self._keep_opaque(node, name)
            self.values.update(zip(filter(None, node.output), results, strict=True))

    def _enter_branch(self, node: NodeProto) -> None:
        """An If on a constant is the branch that it takes."""
        condition = self.builder.constants[self._value(node.input[0])]
        outside = {name: name for name in (*protos.names_read(node), *node.output)}
        node = protos.renamed(node, outside, f"{node.output[0]}/branch/")
        taken = "then_branch" if condition.item() else "else_branch"
        (branch,) = (attribute.g for attribute in node.attribute if attribute.name == taken)
        for inner, outer in zip(branch.output, node.output, strict=True):
            self.pending.append(helper.make_node("Identity", [inner.name], [outer]))
        self._enter(branch)

    def _lift(self, node: NodeProto, name: str) -> Sequence[Value] | None:
        if protos.domain_of(node) or node.op_type not in _LIFTS:
            return None
        inputs = [self._value(x) if x else None for x in node.input]
        try:
            lifted = _LIFTS[node.op_type](Source(node, name, inputs, self.builder))
        except Unmodelled:
            return None
        results = [lifted] if isinstance(lifted, Value) else lifted
        # Optional results, such as a pool's indices, are not modelled.
        return results if self.needed.isdisjoint(node.output[len(results) :]) else None

    def _keep_opaque(self, node: NodeProto, name: str) -> Sequence[Value]:
        inputs = [self._value(x) for x in protos.names_read(node)]
        constants = [self.builder.constants.get(value) for value in inputs]
        if self.vet:
            self.vet(node, [value.type for value in inputs], constants)
        opaque = Opaque.of(node, self.opsets, list(map(self._onnx_type, inputs)), constants)
        if (
            all(constant is not None for constant in constants)
            and all(protos.is_plain(result.dtype) for result in opaque.infer())
            and not opaque.is_random
        ):
            if not self.builder.folds:
                raise ValueError("all its inputs are constants, so it should have been folded")
            return [self.builder.constant(array) for array in opaque.fold(constants)]
        names = list(filter(None, node.output))
        outputs = self.builder.named(replace(opaque, name=name), inputs, names).outputs
        self.onnx_types.update(zip(outputs, opaque.results, strict=True))
        return outputs

    def _onnx_type(self, value: Value) -> TypeProto:
        return self.onnx_types[value] if value.type.dtype is None else protos.write_type(value.type)


def _in_order(nodes: Sequence[NodeProto], reads: Iterable[Sequence[str]]) -> list[NodeProto]:
    """ONNX demands execution order, but onnxruntime doesn't. Sorted nodes keep their places."""
    produced = {name for node in nodes for name in node.output}
    missing = [produced.intersection(names) for names in reads]
    waiting = defaultdict(list)
    for index, names in enumerate(missing):
        for name in names:
            waiting[name].append(index)
    ready = [index for index, names in enumerate(missing) if not names]
    order = []
    while ready:
        order.append(nodes[heappop(ready)])
        for name in order[-1].output:
            for index in waiting.pop(name, ()):
                missing[index].remove(name)
                if not missing[index]:
                    heappush(ready, index)
    if len(order) < len(nodes):
        raise CompileError("the model's nodes form a cycle; export it again")
    return order
