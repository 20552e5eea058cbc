"""ONNX nodes that the IR does not model. Passes move them whole, and onnxruntime runs them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TypeProto, helper, numpy_helper

from axfuse.ir.dialects.onnx import protos
from axfuse.ir.dialects.onnx.session import LazySession, open_session
from axfuse.ir.graph import Node
from axfuse.ir.interpreter import as_result
from axfuse.ir.operator import Primitive
from axfuse.ir.types import Array, TensorType

RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
# Shapes follow from small constants only, so inference need not be sent the weights.
_LARGEST_SHAPE_CONSTANT = 1024


class Opaque(Primitive):
    """Its inputs are the values that `node` reads, subgraphs' captures included, once each.

    The types are ONNX's own, since they may be sequences or maps.
    """

    node: NodeProto = field(repr=False)
    opsets: Mapping[str, int] = field(repr=False)
    operands: tuple[TypeProto, ...] = field(repr=False)
    results: tuple[TypeProto, ...] = field(repr=False)

    @classmethod
    def of(
        cls,
        node: NodeProto,
        opsets: Mapping[str, int],
        operands: Sequence[TypeProto],
        constants: Sequence[Array | None],
    ) -> Self:
        """Wrap a node and find its results' types. `constants` has the operands known ahead."""
        names = {name: f"x{i}" for i, name in enumerate(protos.names_read(node))}
        names |= {name: f"y{i}" for i, name in enumerate(filter(None, node.output))}
        node = protos.renamed(node, names, "inner")
        node.name = node.doc_string = ""
        del node.metadata_props[:]
        domains = {"", *map(protos.domain_of, protos.nested_nodes([node]))}
        used = {domain: opsets.get(domain, 1) for domain in sorted(domains)}
        untyped = cls(node, used, tuple(operands), ())
        return replace(untyped, results=untyped._result_types(constants))

    @property
    def op_type(self) -> str:
        return self.node.op_type

    @property
    def attributes(self) -> dict[str, Any]:
        """As Python values, with ONNX's defaults for those that the node leaves out."""
        domain = protos.domain_of(self.node)
        given = {x.name: x for x in self.node.attribute}
        if onnx.defs.has(self.op_type, self.opsets[domain], domain):
            declared = onnx.defs.get_schema(self.op_type, self.opsets[domain], domain).attributes
            given = {
                k: x.default_value for k, x in declared.items() if x.default_value.type
            } | given
        return {key: protos.plain(helper.get_attribute_value(x)) for key, x in given.items()}

    def positional(self, inputs: Sequence[Any]) -> list[Any]:
        """A node's inputs as ONNX lists them, with repeats, and `None` for those left out."""
        named = dict(zip(protos.names_read(self.node), inputs, strict=True))
        return [named.get(name) for name in self.node.input]

    @property
    def is_random(self) -> bool:
        return any(node.op_type.startswith(RANDOM) for node in protos.nested_nodes([self.node]))

    def __call__(self, *inputs: Any) -> Any:
        return as_result(self._session.run(inputs))

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return tuple(map(protos.read_type, self.results))

    def macs(self, inputs: Sequence[TensorType], result: TensorType) -> int:
        shapes = [x.dims for x in inputs]
        match self.node.op_type:
            case "MatMul":
                return result.size * shapes[0][-1]
            case "Gemm":
                return math.prod(shapes[0]) * result.dims[1]
            case "Conv" if len(shapes) > 1:
                return result.size * math.prod(shapes[1][1:])
            case "ConvTranspose" if len(shapes) > 1:
                return math.prod(shapes[0]) * math.prod(shapes[1][1:])
            case "GRU" | "LSTM" | "RNN":
                return math.prod(shapes[0][:2]) * sum(map(math.prod, shapes[1:3]))
        return 0

    def fold(self, constants: Sequence[Array | None]) -> list[Array]:
        """The results for these constants, whose dtypes may be ones that cannot be fed."""
        return list(open_session(self._model(constants), optimize=False).run(None, {}))

    def __repr__(self) -> str:
        name = f", name={self.name!r}" if self.name else ""
        return f"opaque({self.node.op_type}{name})"

    @cached_property
    def _session(self) -> LazySession:
        return LazySession(partial(self._model, [None] * len(self.operands)))

    def _model(self, constants: Sequence[Array | None]) -> ModelProto:
        inputs, initializers = [], []
        names = protos.names_read(self.node)
        for name, type, constant in zip(names, self.operands, constants, strict=True):
            if constant is None:
                inputs.append(protos.declare(name, type))
            else:
                initializers.append(numpy_helper.from_array(constant, name))
        outputs = [protos.declare(name, TypeProto()) for name in self.node.output if name]
        return protos.make_model([self.node], inputs, outputs, initializers, self.opsets)

    def _result_types(self, constants: Sequence[Array | None]) -> tuple[TypeProto, ...]:
        small = [c if c is None or c.size <= _LARGEST_SHAPE_CONSTANT else None for c in constants]
        if self._inference_overshoots():
            operands = map(protos.read_type, self.operands)
            zeros = [np.zeros(x.dims, x.dtype) for x in operands]
            return tuple(protos.write_type(TensorType.of(y)) for y in self.fold(zeros))
        model = self._model(small)
        types = [y.type for y in onnx.shape_inference.infer_shapes(model).graph.output]
        if not all(type.WhichOneof("value") for type in types):
            if complex_operands := [
                x for x in self.operands if protos.is_complex(protos.read_type(x).dtype)
            ]:
                # Nothing runs this node. A guess lets the compiler go on, and list all such nodes.
                return (complex_operands[0],) * len(types)
            # onnxruntime knows its own operators' types too, and says why a node is wrong.
            types = list(map(_reported_type, open_session(model, optimize=False).get_outputs()))
        return tuple(map(_without_symbols, types))

    def _inference_overshoots(self) -> bool:
        """ONNX counts pooling windows that onnxruntime drops, with `ceil_mode` or `auto_pad`."""
        pools = self.node.op_type in ("AveragePool", "LpPool", "MaxPool")
        return pools and all(protos.read_type(x).is_static for x in self.operands)


def opaque_op_type(node: Node) -> str:
    """ONNX's name for an opaque node's operator, or "" for any other node."""
    return node.operator.op_type if isinstance(node.operator, Opaque) else ""


def _reported_type(result: Any) -> TypeProto:
    """onnxruntime gives types as text, and an unknown rank as no sizes."""
    if not result.type.startswith("tensor("):
        return TypeProto()
    element = onnx.TensorProto.DataType.Value(result.type[len("tensor(") : -1].upper())
    return helper.make_tensor_type_proto(element, result.shape or None)


def _without_symbols(type: TypeProto) -> TypeProto:
    """Inference names each unknown size, and the names of different nodes would clash."""
    return protos.write_type(protos.read_type(type)) if type.HasField("tensor_type") else type
