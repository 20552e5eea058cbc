"""A device segment as a JSON list of layers, and one block of bytes that holds its arrays."""

import dataclasses
import json
import math
from typing import Any

import numpy as np

from axfuse.ir.device.boundary import DeviceSegment, TensorInfo
from axfuse.ir.device.formula import Formula, Operand, Step
from axfuse.ir.device.layers import LAYERS, Layer
from axfuse.ir.errors import FormatError
from axfuse.ir.graph import Builder
from axfuse.ir.types import Array, TensorType
from axfuse.ir.windows import Window
from axfuse.runtime.formats.table import Table

_KINDS = {layer.kind(): layer for layer in LAYERS}
_DTYPES = {name: np.dtype(name).newbyteorder("<") for name in ("int8", "int32", "float32")}
_ALIGNMENT = 4


def encode(segment: DeviceSegment) -> tuple[bytes, bytes]:
    """The program's text and its weights."""
    weights = bytearray()

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            weights.extend(bytes(-len(weights) % _ALIGNMENT))
            entry = {"dtype": value.dtype.name, "shape": value.shape, "offset": len(weights)}
            weights.extend(value.astype(_DTYPES[value.dtype.name]).tobytes())
            return entry
        if isinstance(value, np.generic):
            return value.item()
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}

    program = segment.program
    numbers = {value: number for number, value in enumerate((*program.inputs, *program.producers))}
    layers = [
        {"kind": node.operator.kind(), "inputs": [numbers[x] for x in node.inputs]}
        | plain(node.operator)
        for node in program.nodes
    ]
    description = {
        "inputs": segment.inputs,
        "outputs": segment.outputs,
        "layers": layers,
        "results": [numbers[value] for value in program.outputs],
    }
    return json.dumps(description, default=plain).encode(), bytes(weights)


def decode(text: bytes, weights: bytes, member: str, name: str) -> DeviceSegment:
    try:
        description = Table(json.loads(text), member)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{member} is not a valid program: {error}") from error
    reader = _Reader(weights)
    inputs = tuple(map(reader.info, description.tables("inputs")))
    outputs = tuple(map(reader.info, description.tables("outputs")))
    builder = Builder()
    values = [builder.input(TensorType(x.dtype, x.unpadded_shape, "NHWC")) for x in inputs]
    for entry in description.tables("layers"):
        try:
            values.append(builder.add(reader.layer(entry), *entry.pick("inputs", values)))
        except FormatError:
            raise
        except (ValueError, TypeError) as error:
            raise FormatError(f"{entry.place}: {error}") from error
    program = builder.finish(*description.pick("results", values))
    return DeviceSegment(program, inputs, outputs, name=name)


@dataclasses.dataclass
class _Reader:
    weights: bytes

    def layer(self, entry: Table) -> Layer:
        if (kind := entry.get("kind", str)) not in _KINDS:
            raise FormatError(f"{entry.place}: no layer is called {kind!r}")
        fields = dataclasses.fields(_KINDS[kind])
        return _KINDS[kind](**{f.name: self.field(entry, f.name, f.type) for f in fields})

    def field(self, entry: Table, key: str, kind: Any) -> Any:
        if key == "name":
            return entry.get(key, str)
        if kind in (int, bool):
            return entry.get(key, kind)
        table = entry.table(key)
        if kind is Window:
            sizes: list[Any] = [tuple(table.many(f.name, int)) for f in dataclasses.fields(Window)]
            return Window(*sizes)
        if kind is Formula:
            return Formula(tuple(map(self.step, table.tables("steps"))))
        return self.array(table)

    def step(self, entry: Table) -> Step:
        def operand(x: Any) -> Operand:
            return x if type(x) is int else self.array(Table(x, entry.place))

        return Step(entry.get("operation", str), tuple(map(operand, entry.get("operands", list))))

    def info(self, entry: Table) -> TensorInfo:
        def number_or_array(key: str, kind: type, dtype: str) -> Any:
            if type(entry.raw(key)) is kind:
                return entry.raw(key)
            if (array := self.array(entry.table(key))).dtype != dtype:
                raise FormatError(f"{entry.place}: {key} must be {dtype}")
            return array

        shape, padding = entry.many("shape", int), entry.many("padding", list)
        if len(shape) != 4 or [list(map(type, pair)) for pair in padding] != [[int, int]] * 4:
            raise FormatError(f"{entry.place} needs four axes, each with a pair of paddings")
        return TensorInfo(
            entry.get("name", str),
            tuple(shape),
            tuple((before, after) for before, after in padding),
            number_or_array("scale", float, "float32"),
            number_or_array("zero_point", int, "int8"),
        )

    def array(self, entry: Table) -> Array:
        """A read-only view of the weights."""
        name, shape = entry.get("dtype", str), entry.many("shape", int)
        if name not in _DTYPES or not 1 <= len(shape) <= 4 or min(shape) < 1:
            raise FormatError(f"{entry.place}: no array is {name} of shape {shape}")
        offset, count = entry.get("offset", int), math.prod(shape)
        if not 0 <= offset <= len(self.weights) - count * _DTYPES[name].itemsize:
            raise FormatError(
                f"{entry.place} lies outside the {len(self.weights)} bytes of weights"
            )
        return np.frombuffer(self.weights, _DTYPES[name], count, offset).reshape(shape)
