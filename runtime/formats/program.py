"""A device segment as a JSON list of layers, and one block of bytes that holds its arrays."""

import dataclasses
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.boundary import DeviceSegment, TensorInfo
from axfuse.ir.dialects.device.formula import Formula, Operand, Step
from axfuse.ir.dialects.device.layers import LAYERS, DepthToSpace, Layer
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.errors import FormatError
from axfuse.ir.graph import Builder, Graph, Node
from axfuse.ir.types import Array, TensorType
from axfuse.runtime.formats import limits
from axfuse.runtime.formats.table import Table, blaming

_KINDS = {layer.kind(): layer for layer in LAYERS}
_DTYPES = {name: np.dtype(name).newbyteorder("<") for name in ("int8", "int32", "float32")}
_ALIGNMENT = 4
_VECTOR = 16
"""Kernels round channels, and the pixels of a row, up to at most this many."""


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


def decode(
    text: bytes, weights: bytes, member: str, name: str, *, lenient: bool = False
) -> DeviceSegment:
    """A `lenient` reader passes over what a later minor version may have added."""
    description = _parse(text, member)
    description.only(("inputs", "outputs", "layers", "results"), lenient=lenient)
    limits.LAYERS.check(len(description.get("layers", list)), member)
    reader = _Reader(weights, lenient)
    inputs = tuple(map(reader.info, description.tables("inputs")))
    outputs = tuple(map(reader.info, description.tables("outputs")))
    builder = Builder()
    values = [builder.input(TensorType(x.dtype, x.unpadded_shape, "NHWC")) for x in inputs]
    for entry in description.tables("layers"):
        with blaming(entry.place):
            values.append(builder.add(reader.layer(entry), *entry.pick("inputs", values)))
        _check_layer(builder.nodes[-1], entry.place)
    program = builder.finish(*description.pick("results", values))
    limits.check_graph(program, member)
    limits.MEMORY.check(sum(_formula_tables(program)), f"{member}: expanding its formulas")
    if not lenient:
        reader.check_coverage(member)
    with blaming(member):
        return DeviceSegment(program, inputs, outputs, name=name)


def _parse(text: bytes, member: str) -> Table:
    limits.PROGRAM.check(len(text), member)
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{member} is not a valid program: {error}") from error
    limits.check_nesting(parsed, member)
    return Table(parsed, member)


def _check_layer(node: Node, place: str) -> None:
    """The limits on one layer, which `infer` has found to be consistent."""
    layer = node.operator
    limits.OPERANDS.check(len(node.inputs), place)
    limits.check_tensor(node.output.type, place)
    if formula := getattr(layer, "formula", None):
        limits.FORMULA.check(len(node.inputs) + len(formula.steps), place)
    if isinstance(layer, DepthToSpace):
        limits.BLOCK.check(layer.height * layer.width, place)
    if window := getattr(layer, "window", None):
        limits.WINDOW.check(max(map(max, dataclasses.astuple(window))), place)
        batch, height, width, channels = node.inputs[0].type.dims
        height += sum(window.pads[::2])
        width += sum(window.pads[1::2]) + _VECTOR * (window.strides[1] - 1)
        padded = batch * height * width * max(channels, _VECTOR)
        limits.TENSOR.check(padded, f"{place}: its padded input")


def _formula_tables(program: Graph) -> Iterator[int]:
    """Kernels repeat each constant for every channel."""
    for node in program.nodes:
        for step in getattr(node.operator, "formula", Formula()).steps:
            constants = (x for x in step.operands if not isinstance(x, int))
            yield from (x.itemsize * node.output.type.dims[3] for x in constants)


def _field_names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


@dataclasses.dataclass
class _Reader:
    weights: bytes
    lenient: bool
    spans: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    claimed: int = 0

    def layer(self, entry: Table) -> Layer:
        if (kind := entry.get("kind", str)) not in _KINDS:
            raise FormatError(f"{entry.place}: no layer is called {kind!r}")
        entry.only(("kind", "inputs", *_field_names(_KINDS[kind])), lenient=self.lenient)
        fields = dataclasses.fields(_KINDS[kind])
        return _KINDS[kind](**{f.name: self.field(entry, f.name, f.type) for f in fields})

    def field(self, entry: Table, key: str, kind: Any) -> Any:
        if key == "name":
            return entry.get(key, str)
        if kind in (int, bool):
            return entry.get(key, kind)
        table = entry.table(key)
        if kind in (Window, Formula):
            table.only(_field_names(kind), lenient=self.lenient)
        if kind is Window:
            sizes: list[Any] = [tuple(table.many(name, int)) for name in _field_names(Window)]
            return Window(*sizes)
        if kind is Formula:
            return Formula(tuple(map(self.step, table.tables("steps"))))
        return self.array(table)

    def step(self, entry: Table) -> Step:
        entry.only(_field_names(Step), lenient=self.lenient)
        operation = entry.get("operation", str)

        def operand(x: Any) -> Operand:
            if type(x) is int:
                return x
            constant = self.array(Table(x, entry.place))
            # An infinite bound leaves some channels unclamped.
            allowed = ~np.isnan(constant) if operation in ("min", "max") else np.isfinite(constant)
            if not allowed.all():
                raise FormatError(f"{entry.place} has a constant that is not finite")
            return constant

        return Step(operation, tuple(map(operand, entry.get("operands", list))))

    def info(self, entry: Table) -> TensorInfo:
        def number_or_array(key: str, kind: type, dtype: str) -> Any:
            if type(entry.raw(key)) is kind:
                return entry.raw(key)
            if (array := self.array(entry.table(key))).dtype != dtype:
                raise FormatError(f"{entry.place}: {key} must be {dtype}")
            return array

        entry.only(_field_names(TensorInfo), lenient=self.lenient)
        shape, padding = entry.many("shape", int), entry.many("padding", list)
        if len(shape) != 4 or [list(map(type, pair)) for pair in padding] != [[int, int]] * 4:
            raise FormatError(f"{entry.place} needs four axes, each with a pair of paddings")
        if not all(
            min(pair) >= 0 and sum(pair) < n for n, pair in zip(shape, padding, strict=True)
        ):
            raise FormatError(
                f"{entry.place}: the padding {padding} does not fit the shape {shape}"
            )
        limits.check_tensor(TensorType(_DTYPES["int8"], tuple(shape)), entry.place)
        return TensorInfo(
            entry.get("name", str),
            tuple(shape),
            tuple((before, after) for before, after in padding),
            number_or_array("scale", float, "float32"),
            number_or_array("zero_point", int, "int8"),
        )

    def array(self, entry: Table) -> Array:
        """A read-only view of the weights."""
        entry.only(("dtype", "shape", "offset"), lenient=self.lenient)
        name, shape = entry.get("dtype", str), entry.many("shape", int)
        if name not in _DTYPES or not 1 <= len(shape) <= 4 or min(shape) < 1:
            raise FormatError(f"{entry.place}: no array is {name} of shape {shape}")
        offset, count = entry.get("offset", int), math.prod(shape)
        size = count * _DTYPES[name].itemsize
        if not 0 <= offset <= len(self.weights) - size:
            raise FormatError(
                f"{entry.place} lies outside the {len(self.weights)} bytes of weights"
            )
        # Shared bytes would let a small file ask for any amount of checking and packing.
        self.claimed += size
        if self.claimed > len(self.weights):
            raise FormatError(f"{entry.place}: the arrays' sizes exceed the weights")
        self.spans.append((offset, size))
        return np.frombuffer(self.weights, _DTYPES[name], count, offset).reshape(shape)

    def check_coverage(self, member: str) -> None:
        """The arrays lie end to end, so no offset or size can change unnoticed."""
        end = 0
        for offset, size in sorted(self.spans):
            if offset != end + -end % _ALIGNMENT:
                raise FormatError(
                    f"{member}: an array at offset {offset} follows one that ends at {end}"
                )
            end = offset + size
        if end != len(self.weights):
            raise FormatError(f"{member} uses {end} bytes of weights, not {len(self.weights)}")
