"""`Onnx("LRN")`: a class for each ONNX operator that the IR leaves opaque."""

from functools import cache
from typing import Any

import onnx
from onnx import helper

from axfuse.ir.dialects.onnx import protos
from axfuse.ir.dialects.onnx.opaque import Opaque
from axfuse.ir.dialects.tensor.pointwise import Constant
from axfuse.ir.graph import Value
from axfuse.ir.types import Array


class OnnxKind(type):
    """Patterns take it where they take an operator class."""

    op_type: str

    def __instancecheck__(cls, operator: object) -> bool:
        return isinstance(operator, Opaque) and operator.op_type == cls.op_type

    def __call__(cls, *operands: Value | Array, **attributes: Any) -> Any:
        """The results of a new node. Call the class itself on values: `Onnx("Sin")(x)`."""
        inputs = [x if isinstance(x, Value) else Value.apply(Constant(x)) for x in operands]
        versions = (x for x in onnx.defs.get_all_schemas_with_history() if x.name == cls.op_type)
        first = min((x.since_version for x in versions if not x.domain), default=None)
        if first is None:
            raise ValueError(f"ONNX has no standard operator {cls.op_type!r}")
        opset = max(first, protos.BASE_OPSET)
        count = max(1, onnx.defs.get_schema(cls.op_type, opset).min_output)
        names = {x: f"x{i}" for i, x in enumerate(dict.fromkeys(inputs))}
        reads, writes = [names[x] for x in inputs], [f"y{i}" for i in range(count)]
        node = helper.make_node(cls.op_type, reads, writes, **attributes)
        types = [protos.write_type(x.type) for x in names]
        return Opaque.of(node, {"": opset}, types, [None] * len(types))(*names)


@cache
def Onnx(op_type: str) -> OnnxKind:
    """Matches the ONNX nodes of this type. A match has `op_type` and `attributes`."""
    if not isinstance(op_type, str):
        raise TypeError(f'Onnx takes the name of an ONNX operator, such as "LRN", not {op_type!r}')
    return OnnxKind(f'Onnx("{op_type}")', (), {"op_type": op_type})
