"""Rewrites a host graph so that it computes chosen rows of its result, and nothing else.

A row is a set of result elements that belong together: an anchor's box and scores, or one pixel's
channels. A line is an array with one flat element index for each row, and there is one line for
each column of the result.

This is backward slicing. The backward pass finds the lines needed of each value; data movement
only changes their indices. The forward pass then builds the remaining arithmetic on (rows, columns)
matrices. Rows that take different paths through the graph are sliced as separate groups.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.onnx.opaque import Opaque
from axfuse.ir.dialects.onnx.protos import write_type
from axfuse.ir.dialects.tensor.movement import Concat, Gather, Movement, Reshape, Slice, Transpose
from axfuse.ir.dialects.tensor.pointwise import Binary, Constant, Pointwise
from axfuse.ir.dialects.tensor.reductions import MatMul, ReduceSum, Softmax
from axfuse.ir.dialects.tensor.spatial import Conv
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Builder, Graph, Node, Value
from axfuse.ir.operator import Operator
from axfuse.ir.types import Array, TensorType

_MOST_GROUPS = 64
_OPAQUE_POINTWISE = ("Sin", "Cos", "Atan", "Log", "Sqrt", "Reciprocal", "Floor", "Ceil", "Round")


class Unsliceable(Exception):
    """The graph does not compute its rows separately. The message says where."""


@dataclass(frozen=True, eq=False)
class Read:
    """One element of a graph input for each row, always in the same channel."""

    input: int
    channel: int
    pixels: Array
    """The flat indices of the same pixels in channel 0. Equal arrays are shared."""


class Share(NamedTuple):
    """One result of a softmax. If that takes reads as they are, these say which."""

    read: int | None = None
    among: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class RowProgram:
    """Computes a group of rows as `segment(reads, constants)`: both have a row for each."""

    rows: Array
    reads: tuple[Read, ...]
    constants: Array
    segment: HostSegment
    origins: tuple[int | None, ...]
    """For each column, the index of the only read that it depends on, if there is just one."""
    shares: tuple[Share | None, ...]
    """For each column, its place in the softmax that gives it, if one does."""

    def tabulate(self, levels: Array) -> Array:
        """Map `levels[read, i]` to `result[column, i]`, for the columns that have an origin."""
        constants = np.repeat(self.constants[:1], levels.shape[1], axis=0)
        return np.ascontiguousarray(self.segment(levels.T, constants).T)


def slice_rows(graph: Graph, elements: Array, channel_axis: int) -> list[RowProgram]:
    """`elements[column, row]` is a flat index into the graph's only output."""
    # One column finds most of the groups, so the others are seldom traced in vain.
    scouted = _slice_groups(graph, elements[-1:], channel_axis, [np.arange(elements.shape[1])])
    return _slice_groups(graph, elements, channel_axis, [program.rows for program in scouted])


def _slice_groups(
    graph: Graph, elements: Array, channel_axis: int, groups: Sequence[Array]
) -> list[RowProgram]:
    programs: list[RowProgram] = []
    pending = [*reversed(groups)]
    while pending:
        rows = pending.pop()
        try:
            programs.append(_Slicer(graph, channel_axis).run(rows, elements.take(rows, 1)))
        except _Diverging as split:
            labels = sorted(set(split.labels.tolist()), reverse=True)
            if len(programs) + len(pending) + len(labels) > _MOST_GROUPS:
                raise Unsliceable("its rows have too little in common") from None
            pending += [rows[split.labels == label] for label in labels]
    return programs


class _Diverging(Exception):
    """Rows with different labels take different paths, as the anchors of two levels do."""

    def __init__(self, labels: Array) -> None:
        self.labels = labels


class _Column(NamedTuple):
    matrix: Value
    position: int
    origin: int | None
    share: Share | None = None


_Columns: TypeAlias = list[_Column]
_Thunk: TypeAlias = Callable[[], _Columns]
"""Builds a node's columns in the forward pass, after its inputs are built."""


class _Slicer:
    def __init__(self, graph: Graph, channel_axis: int) -> None:
        self.graph, self.channel_axis = graph, channel_axis
        self.builder = Builder()
        self.demanded: dict[Value, list[Array]] = {}
        # A line's key is its index in the first row.
        self.built: dict[tuple[Value, int], _Column] = {}
        self.widths: dict[Value, int] = {}
        self.reads: list[Read] = []
        self.constants: list[Array] = []
        self.read_matrix = Value(TensorType(graph.inputs[0].type.dtype, (None, None)))
        self.constant_matrix = Value(TensorType(np.dtype(np.float32), (None, None)))
        self.builder.inputs += [self.read_matrix, self.constant_matrix]

    def run(self, rows: Array, elements: Array) -> RowProgram:
        result = self._demand(self.graph.outputs[0], elements)
        steps: list[tuple[Value, Array, _Thunk]] = []
        for node in reversed(self.graph.nodes):
            for value in filter(self.demanded.__contains__, node.outputs):
                lines = self._lines(value)
                steps.append((value, lines[:, 0].copy(), self._slice_node(node, lines)))
        for value in filter(self.demanded.__contains__, self.graph.inputs):
            self._read(value, self._lines(value))
        for value, firsts, thunk in reversed(steps):
            self.built.update(zip(((value, x) for x in firsts.tolist()), thunk(), strict=True))
        columns = result()
        segment = HostSegment(self.builder.finish(self._matrix(columns)))
        constants = np.array(self.constants, np.float32).reshape(-1, len(rows)).T.copy()
        origins = tuple(column.origin for column in columns)
        shares = tuple(column.share for column in columns)
        return RowProgram(rows, tuple(self.reads), constants, segment, origins, shares)

    def _demand(self, value: Value, lines: Array) -> _Thunk:
        self.demanded.setdefault(value, []).append(lines)
        firsts = lines[:, 0].tolist()
        return lambda: [self.built[value, first] for first in firsts]

    def _lines(self, value: Value) -> Array:
        """The distinct lines that a value's users need."""
        parts = self.demanded.pop(value)
        return _distinct(parts[0] if len(parts) == 1 else np.concatenate(parts))[0]

    def _slice_node(self, node: Node, lines: Array) -> _Thunk:
        operator = node.operator
        if not all(value.type.is_static for value in (*node.inputs, *node.outputs)):
            raise Unsliceable(f"{node.label} has no fixed shape")
        if isinstance(operator, Reshape):  # Flat indices don't change.
            return self._demand(node.inputs[0], lines)
        if isinstance(operator, Concat):
            return self._concat(node, operator.axis, lines)
        if isinstance(operator, Movement):
            (source,) = node.inputs
            return self._demand(source, operator(_flat_indices(source)).ravel()[lines])
        if isinstance(operator, Pointwise):
            return self._pointwise(node, operator, lines)
        if isinstance(operator, Opaque) and operator.op_type in _OPAQUE_POINTWISE:
            matrix = write_type(node.inputs[0].type.with_shape((None, None)))
            on_rows = Opaque.of(operator.node, operator.opsets, [matrix], [None])
            return self._pointwise(node, on_rows, lines)
        if isinstance(operator, Constant) and operator.value.dtype == np.float32:
            return self._constant(operator.value.ravel()[lines])
        if (axis := _reduced_axis(node)) is not None:
            return self._reduction(node, axis, lines)
        raise Unsliceable(f"{node.label} may mix them")

    def _concat(self, node: Node, axis: int, lines: Array) -> _Thunk:
        """In flat order, the result repeats a period that has one run of each input's elements."""
        runs = [math.prod(value.type.dims[axis:]) for value in node.inputs]
        ends, period = np.cumsum(runs), sum(runs)
        repeats = period < node.output.type.size
        within = _divmod(lines, period)[1] if repeats else lines
        owners = _same_in_every_row(within, lambda x: np.searchsorted(ends, x, "right"))
        parts = {}
        for owner in set(owners.tolist()):
            own = lines[owners == owner]
            if repeats:
                own -= own // period * (period - runs[owner])
            own -= sum(runs[:owner])
            parts[owner] = self._demand(node.inputs[owner], own)

        def thunk() -> _Columns:
            columns = {owner: iter(part()) for owner, part in parts.items()}
            return [next(columns[owner]) for owner in owners.tolist()]

        return thunk

    def _pointwise(self, node: Node, operator: Operator, lines: Array) -> _Thunk:
        def spread(x: Array) -> Array:
            return np.asarray(np.broadcast_to(x, node.output.type.dims).ravel()[lines])

        operands = [
            self._demand(
                x, lines if x.type.dims == node.output.type.dims else spread(_flat_indices(x))
            )
            for x in node.inputs
        ]
        if isinstance(operator, Binary) and (constant := operator.constant) is not None:
            if constant.size == 1:
                operator = replace(operator, constant=constant.reshape(()))
            elif ((constant := spread(constant)) == constant[:, :1]).all():
                operator = replace(operator, constant=constant[:, 0].copy())
            else:
                operands.insert(0 if operator.constant_first else 1, self._constant(constant))
                operator = replace(operator, constant=None, constant_first=False)

        def thunk() -> _Columns:
            inputs = [operand() for operand in operands]
            result = self.builder.add(operator, *map(self._matrix, inputs))
            self.widths[result] = len(lines)
            origins = [{column.origin for column in line} for line in zip(*inputs, strict=True)]
            return [
                _Column(result, i, x.pop() if len(x) == 1 else None) for i, x in enumerate(origins)
            ]

        return thunk

    def _reduction(self, node: Node, axis: int, lines: Array) -> _Thunk:
        """An element of a softmax, sum or matrix product needs the input's whole reduced axis."""
        source = node.inputs[0]
        size_in, size_out = source.type.dims[axis], node.output.type.dims[axis]
        stride = math.prod(source.type.dims[axis + 1 :])
        steps, inner = _divmod(lines, stride)
        outer, positions = _divmod(steps, size_out)
        starts, fibres = _distinct(outer * (size_in * stride) + inner)
        if (positions != positions[:, :1]).any() or starts.size * size_in > source.type.size:
            raise Unsliceable(f"{node.label} mixes them")
        offsets = np.arange(size_in, dtype=lines.dtype)[:, None] * stride
        operand = self._demand(source, (starts[:, None] + offsets).reshape(-1, lines.shape[1]))
        picks = (fibres * size_out + positions[:, 0]).tolist()

        def thunk() -> _Columns:
            inputs = operand()
            x = self.builder.add(Reshape((-1, size_in)), self._matrix(inputs))
            for step in _reduce_rows(node.operator, size_in, size_out, strided=stride > 1):
                x = self.builder.add(step, x)
            result = self.builder.add(Reshape((-1, len(starts) * size_out)), x)
            self.widths[result] = len(starts) * size_out
            if isinstance(node.operator, Softmax):
                return [_Column(result, x, None, self._share(inputs, x, size_in)) for x in picks]
            return [_Column(result, pick, None) for pick in picks]

        return thunk

    def _share(self, logits: _Columns, pick: int, size: int) -> Share:
        own = logits[pick - pick % size :][:size]
        if any(column.matrix is not self.read_matrix for column in own):
            return Share()
        return Share(logits[pick].position, tuple(column.position for column in own))

    def _constant(self, lines: Array) -> _Thunk:
        positions = range(len(self.constants), len(self.constants) + len(lines))
        self.constants += list(lines)
        return lambda: [_Column(self.constant_matrix, position, None) for position in positions]

    def _read(self, value: Value, lines: Array) -> None:
        dims = value.type.dims
        axis = self.channel_axis % len(dims)
        stride = math.prod(dims[axis + 1 :])
        channels = lines[:, 0] // stride % dims[axis]
        pixels, places = _distinct(lines - channels[:, None] * stride)
        _same_in_every_row(pixels // stride % dims[axis], np.asarray)  # So all are in channel 0.
        for first, channel, place in zip(lines[:, 0], channels.tolist(), places, strict=True):
            self.built[value, first] = _Column(self.read_matrix, len(self.reads), len(self.reads))
            self.reads.append(Read(self.graph.inputs.index(value), channel, pixels[place]))

    def _matrix(self, columns: Sequence[_Column]) -> Value:
        parts = []
        for matrix, run in groupby(columns, lambda column: column.matrix):
            positions = [column.position for column in run]
            span = range(positions[0], positions[-1] + 1)
            contiguous = positions == list(span)
            if contiguous and len(span) == self.widths.get(matrix):
                parts.append(matrix)
                continue
            take = Slice(1, span.start, span.stop) if contiguous else Gather(1, np.array(positions))
            parts.append(self.builder.add(take, matrix))
        return parts[0] if len(parts) == 1 else self.builder.add(Concat(1), *parts)


def _flat_indices(value: Value) -> Array:
    return np.arange(value.type.size, dtype=np.int32).reshape(value.type.dims)


def _divmod(numbers: Array, divisor: int) -> tuple[Array, Array]:
    """NumPy vectorizes a division by one number, but not a remainder."""
    quotients = numbers // divisor
    return quotients, quotients * -divisor + numbers  # In this order, one temporary serves both.


def _distinct(lines: Array) -> tuple[Array, Array]:
    """The distinct lines, and each line's index among them."""
    _, first, place = np.unique(lines[:, 0], return_index=True, return_inverse=True)
    differing = np.zeros(lines.shape[1], bool)
    for repeat in np.flatnonzero(first[place] != np.arange(len(lines))):
        differing |= lines[repeat] != lines[first[place[repeat]]]
    if differing.any():
        raise _Diverging(differing)
    in_order = np.array_equal(first, np.arange(len(lines)))
    return lines if in_order else lines[first], place


def _same_in_every_row(lines: Array, label: Callable[[Any], Any]) -> Array:
    """The one label of each line. `label` never decreases, so the extremes decide."""
    labels: Array = label(lines.min(axis=1))
    if (mixed := labels != label(lines.max(axis=1))).any():
        raise _Diverging(label(lines[mixed.argmax()]))
    return labels


def _reduced_axis(node: Node) -> int | None:
    match node.operator:
        case Softmax(axis=axis) | ReduceSum(axis=axis):
            return axis
        case MatMul():
            return len(node.output.type.dims) - 1
        case Conv(window=window) if window == Window((1, 1)):
            return 1
    return None


def _reduce_rows(operator: Operator, size_in: int, size_out: int, strided: bool) -> list[Operator]:
    """Operators that reduce each row of a matrix.

    An axis that was strided is made strided again, so that onnxruntime adds in the same order.
    """
    if isinstance(operator, Softmax | ReduceSum):
        operator = replace(operator, axis=1)
    if not (isinstance(operator, Conv) or (strided and isinstance(operator, ReduceSum))):
        return [operator]
    flip = Transpose((1, 0))
    return [flip, Reshape((1, size_in, 1, -1)), operator, Reshape((size_out, -1)), flip]
