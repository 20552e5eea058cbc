"""A device segment as a JSON list of layers, and one block of bytes that holds its arrays.

A layer is stored under its wire name, and each of its fields by its annotation, so a new layer
needs no code here.
"""

import dataclasses
import json
import math
import operator
from collections.abc import Iterator
from functools import reduce
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Meta, Struct

from axfuse.ir.dialects.device.boundary import DeviceSegment, TensorInfo, check_buffer
from axfuse.ir.dialects.device.catalog import CONVOLUTIONAL, LAYERS
from axfuse.ir.dialects.device.formula import Formula, Step
from axfuse.ir.dialects.device.layers import DepthToSpace
from axfuse.ir.dialects.device.products import Attention, MatMul
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Builder, Graph, Node
from axfuse.ir.operator import Operator, wire_fields, wire_name
from axfuse.ir.types import INT8, Array, Quantization, TensorType
from axfuse.runtime.formats import limits
from axfuse.runtime.formats.validation import by_number, format_errors, validate

_DTYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in ("int8", "int16", "int32", "int64", "float32")
}
_ALIGNMENT = 4
_Pair = tuple[int, int]
_CodeDtype = Literal["int8", "int16"] | None
"""None is int8, and is left out: version 1.0 has no such key."""
_VECTOR = 16
"""Kernels round channels, and the pixels of a row, up to at most this many."""
_TILE = 96
"""Products of activations round the tokens and channels of a group up to at most this many."""
_FIRST_OPERATIONS = frozenset(("add", "sub", "mul", "div", "min", "max", "exp2"))


class _Array(Struct):
    dtype: str
    shape: Annotated[tuple[Annotated[int, Meta(gt=0)], ...], Meta(min_length=1, max_length=4)]
    offset: int


class _Window(Struct):
    kernel: _Pair
    strides: _Pair
    pads: tuple[int, int, int, int]
    dilations: _Pair


class _Quantization(Struct):
    scale: _Array
    zero_point: _Array


class _Instruction(Struct):
    operation: str
    operands: list[int | _Array]


class _Formula(Struct, omit_defaults=True):
    steps: list[_Instruction]
    dtype: _CodeDtype = None


class _Buffer(Struct, omit_defaults=True):
    name: str
    shape: tuple[int, int, int, int]
    padding: tuple[_Pair, _Pair, _Pair, _Pair]
    scale: float | _Array
    zero_point: int | _Array
    dtype: _CodeDtype = None


def _stored_type(annotation: Any) -> Any:
    origin = get_origin(annotation) or annotation
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(_stored_type, get_args(annotation)))
    stored = {Window: _Window, Quantization: _Quantization, Formula: _Formula}
    return _Array if origin is get_origin(Array) else stored.get(origin, annotation)


def _schema_of(layer: Any) -> type[Struct]:
    fields: list[Any] = [("inputs", list[int]), ("name", str)]
    fields += ((key, _stored_type(field.type)) for key, field in wire_fields(layer).items())
    return msgspec.defstruct(layer.__name__, fields, tag_field="kind", tag=wire_name(layer))


_SCHEMAS: dict[Any, Any] = {layer: _schema_of(layer) for layer in LAYERS}
_LAYERS = {schema: layer for layer, schema in _SCHEMAS.items()}


class _Program(Struct):
    inputs: list[_Buffer]
    outputs: list[_Buffer]
    layers: list[reduce(operator.or_, _LAYERS)]  # type: ignore[valid-type]
    results: list[int]


def fits_first_version(segment: DeviceSegment) -> bool:
    """Whether it has only int8 tensors and weights, and the layers and steps of version 1.0."""
    layers = [node.operator for node in segment.program.nodes]
    steps = (step for layer in layers for formula in _formulas(layer) for step in formula.steps)
    return (
        not segment.has_int16
        and all(type(layer) in CONVOLUTIONAL for layer in layers)
        and all(step.operation in _FIRST_OPERATIONS for step in steps)
    )


def _formulas(layer: Operator) -> list[Formula]:
    fields = (getattr(layer, field.name) for field in wire_fields(type(layer)).values())
    return [x for x in fields if isinstance(x, Formula)]


def encode(segment: DeviceSegment) -> tuple[bytes, bytes]:
    """The program's text and its weights."""
    weights, graph = bytearray(), segment.program
    numbers = {value: number for number, value in enumerate((*graph.inputs, *graph.producers))}

    def store(x: Any) -> Any:
        match x:
            case np.dtype():
                return None if x == INT8 else x.name
            case np.ndarray():
                weights.extend(bytes(-len(weights) % _ALIGNMENT))
                array = _Array(x.dtype.name, x.shape, len(weights))
                weights.extend(x.astype(_DTYPES[x.dtype.name]).tobytes())
                return array
            case Window():
                return _Window(x.kernel, x.strides, x.pads, x.dilations)
            case Quantization():
                return _Quantization(store(x.scale), store(x.zero_point))
            case Formula():
                return _Formula(list(map(store, x.steps)), store(x.dtype))
            case Step():
                return _Instruction(x.operation, list(map(store, x.operands)))
            case TensorInfo():
                parts = x.shape, x.padding, x.scale, x.zero_point, x.dtype
                return _Buffer(x.name, *map(store, parts))
            case Node(operator=layer):
                fields = (store(getattr(layer, f.name)) for f in wire_fields(type(layer)).values())
                return _SCHEMAS[type(layer)]([numbers[y] for y in x.inputs], layer.name, *fields)
        return x

    inputs, outputs = list(map(store, segment.inputs)), list(map(store, segment.outputs))
    layers, results = list(map(store, graph.nodes)), [numbers[x] for x in graph.outputs]
    plain = msgspec.to_builtins(_Program(inputs, outputs, layers, results), enc_hook=_python_number)
    return json.dumps(plain).encode(), bytes(weights)


def _python_number(number: np.generic) -> Any:
    return number.item()


def decode(
    text: bytes, weights: bytes, member: str, name: str, *, lenient: bool = False
) -> DeviceSegment:
    """A `lenient` reader ignores what a later minor version may have added."""
    limits.PROGRAM.check(len(text), member)
    with format_errors(f"{member} is not a valid program"):
        parsed = json.loads(text)
    limits.check_nesting(parsed, member)
    stored, arrays = validate(parsed, _Program, member, lenient=lenient), _Weights(weights)
    limits.LAYERS.check(len(stored.layers), member)
    builder = Builder()
    with format_errors(member):
        inputs, outputs = (tuple(map(arrays.restore, x)) for x in (stored.inputs, stored.outputs))
        values = [builder.input(TensorType(x.dtype, x.unpadded_shape, "NHWC")) for x in inputs]
    for index, entry in enumerate(stored.layers):
        with format_errors(place := f"{member}: layers[{index}]"):
            values.append(builder.add(arrays.layer(entry), *by_number(values, entry.inputs, place)))
        _check_layer(builder.nodes[-1], place)
    program = builder.finish(*by_number(values, stored.results, f"{member}: results"))
    limits.check_graph(program, member)
    limits.MEMORY.check(sum(_formula_tables(program)), f"{member}: expanding its formulas")
    with format_errors(member):
        if not lenient:
            arrays.check_coverage()
        return DeviceSegment(program, inputs, outputs, name=name)


def _check_layer(node: Node, place: str) -> None:
    """The limits on one layer, which `infer` has found to be consistent."""
    layer = node.operator
    limits.OPERANDS.check(len(node.inputs), place)
    limits.check_tensor(node.output.type, place)
    for formula in _formulas(layer):
        limits.FORMULA.check(len(node.inputs) + len(formula.steps), place)
    if isinstance(layer, DepthToSpace):
        limits.BLOCK.check(layer.height * layer.width, place)
    if isinstance(layer, MatMul | Attention):
        groups = layer.groups if isinstance(layer, MatMul) else layer.heads
        for _, rows, tokens, channels in (x.type.dims for x in node.inputs[1:3]):
            packed = 2 * rows * (tokens + _TILE) * (channels + groups * _TILE)
            limits.TENSOR.check(packed, f"{place}: its packed input")
    if window := getattr(layer, "window", None):
        limits.WINDOW.check(max(map(max, dataclasses.astuple(window))), place)
        batch, height, width, channels = node.inputs[0].type.dims
        height += sum(window.pads[::2])
        width += sum(window.pads[1::2]) + _VECTOR * (window.strides[1] - 1)
        padded = (
            batch
            * height
            * width
            * max(channels, _VECTOR)
            * np.dtype(node.inputs[0].type.dtype).itemsize
        )
        limits.TENSOR.check(padded, f"{place}: its padded input")


def _formula_tables(program: Graph) -> Iterator[int]:
    """The bytes of each formula constant, once kernels have broadcast it over the channels."""
    for node in program.nodes:
        for step in (step for formula in _formulas(node.operator) for step in formula.steps):
            constants = (x for x in step.operands if not isinstance(x, int))
            yield from (x.itemsize * node.output.type.dims[3] for x in constants)


@dataclasses.dataclass
class _Weights:
    """Restores the values that `encode` stored, and records the bytes that their arrays use."""

    content: bytes
    spans: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    used: int = 0

    def layer(self, stored: Struct) -> Any:
        layer, fields = _LAYERS[type(stored)], msgspec.structs.asdict(stored)
        given = {field.name: self.restore(fields[key]) for key, field in wire_fields(layer).items()}
        return layer(**given, name=fields["name"])

    def restore(self, x: Any) -> Any:
        match x:
            case _Array():
                return self._array(x)
            case _Window():
                return Window(x.kernel, x.strides, x.pads, x.dilations)
            case _Quantization():
                return Quantization(self._array(x.scale), self._array(x.zero_point))
            case _Formula():
                return Formula(tuple(map(self.restore, x.steps)), np.dtype(x.dtype or INT8))
            case _Instruction():
                operands = tuple(map(self.restore, x.operands))
                # An infinite bound leaves some channels unclamped.
                is_bound = x.operation in ("min", "max")
                constants = (y for y in operands if isinstance(y, np.ndarray))
                if not all(np.all(np.isfinite(y) | (is_bound & np.isinf(y))) for y in constants):
                    raise ValueError("it has a constant that is not finite")
                return Step(x.operation, operands)
            case _Buffer():
                codes = np.dtype(x.dtype or INT8)
                limits.check_tensor(TensorType(codes, x.shape), f"buffer {x.name!r}")
                for part, dtype in ((x.scale, "float32"), (x.zero_point, codes.name)):
                    if isinstance(part, _Array) and part.dtype != dtype:
                        raise ValueError(f"buffer {x.name!r} needs {dtype}, not {part.dtype}")
                scale, zero_point = self.restore(x.scale), self.restore(x.zero_point)
                info = TensorInfo(x.name, x.shape, x.padding, scale, zero_point, codes)
                check_buffer(info)
                return info
        return x

    def _array(self, stored: _Array) -> Array:
        """A read-only view."""
        if (dtype := _DTYPES.get(stored.dtype)) is None:
            raise ValueError(f"no array has the dtype {stored.dtype!r}")
        count = math.prod(stored.shape)
        size = count * dtype.itemsize
        if not 0 <= stored.offset <= len(self.content) - size:
            raise ValueError(f"an array lies outside the {len(self.content)} bytes of weights")
        # Overlapping arrays would let a small file ask for any amount of checking and packing.
        self.used += size
        if self.used > len(self.content):
            raise ValueError("the arrays' sizes exceed the weights")
        self.spans.append((stored.offset, size))
        return np.frombuffer(self.content, dtype, count, stored.offset).reshape(stored.shape)

    def check_coverage(self) -> None:
        """The arrays lie end to end, so no offset or size can change unnoticed."""
        end = 0
        for offset, size in sorted(self.spans):
            if offset != end + -end % _ALIGNMENT:
                raise ValueError(f"an array at offset {offset} follows one that ends at {end}")
            end = offset + size
        if end != len(self.content):
            raise ValueError(f"it uses {end} bytes of weights, not {len(self.content)}")
