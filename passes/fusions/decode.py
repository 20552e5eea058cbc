"""Folds a postamble into the decoder or ranking that follows it, from the graph alone.

The scores are traced back to single device codes, which turns the threshold into comparisons of
int8. The rest of the postamble then runs only for the anchors that pass.
"""

from collections.abc import Sequence
from functools import reduce
from weakref import WeakKeyDictionary

import numpy as np

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.fused.decode import (
    AnchorGroup,
    DecodeSurvivors,
    Gate,
    RankCodes,
    SoftmaxTopK,
)
from axfuse.ir.dialects.fused.transfers import DepadDequantize
from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.vision.decoding import Decoder
from axfuse.ir.dialects.vision.ranking import Softmax, TopK
from axfuse.ir.graph import Graph
from axfuse.ir.operator import Operator
from axfuse.ir.types import Array
from axfuse.passes.fusions.row_slicing import RowProgram, Unsliceable, slice_rows
from axfuse.passes.fusions.subclasses import decline_subclasses
from axfuse.passes.pattern import Match
from axfuse.passes.rule import Answer, Decline, fusion

_CODES = np.arange(-128, 128).astype(np.int8)

# A memo: changing a threshold fuses the pipeline again, with the same postamble.
_sliced: WeakKeyDictionary[Graph, dict[tuple[int, int], list[RowProgram]]] = WeakKeyDictionary()


@fusion([DepadDequantize | HostSegment, ...], HostSegment, Decoder)
def fuse_tail(
    sources: tuple[Operator, ...], postamble: HostSegment, decoder: Decoder, match: Match
) -> Answer:
    if refusal := decline_subclasses(match):
        return refusal
    transfers = [source for source in sources if isinstance(source, DepadDequantize)]
    if len(transfers) < len(sources):
        return Decline("anchors are not decoded one by one: the device runs a part of the tail")
    *_, host, last = match.nodes
    raw, *others = last.inputs
    if raw not in host.outputs or match.inputs[len(transfers) :] != tuple(others):
        return Decline("the postamble gives the decoder more than its anchors")
    if not raw.type.is_static or raw.type.dtype != np.float32:
        return Decline(f"the postamble gives {raw.type}, not float32 of a fixed shape")
    infos = [transfer.info for transfer in transfers]
    try:
        axis = decoder.anchor_axis(raw.type.dims)
        programs = _slice_anchors(postamble.graph, host.outputs.index(raw), axis)
        groups, gates = zip(
            *(_group_and_gates(program, infos, decoder) for program in programs), strict=True
        )
    except Unsliceable as reason:
        return Decline(f"anchors are not decoded one by one: {reason}")
    return DecodeSurvivors(decoder, len(infos), groups, gates)


@fusion(Softmax, TopK)
def fuse_softmax_top_k(softmax: Softmax, top_k: TopK, match: Match) -> Answer:
    return decline_subclasses(match) or SoftmaxTopK(top_k)


@fusion([DepadDequantize, ...], HostSegment, TopK | SoftmaxTopK)
def fuse_classifier(
    transfers: tuple[DepadDequantize, ...],
    postamble: HostSegment,
    ranking: TopK | SoftmaxTopK,
    match: Match,
) -> Answer:
    if refusal := decline_subclasses(match):
        return refusal
    *_, host, last = match.nodes
    scores = last.inputs[0].type
    one_list = scores.is_static and scores.size in scores.dims and scores.dtype == np.float32
    if last.inputs != host.outputs[:1] or not one_list:
        return Decline("the postamble doesn't give one image's float32 scores")
    part = postamble.graph.between(postamble.graph.inputs, postamble.graph.outputs[:1])
    try:
        (program,) = slice_rows(
            part, np.arange(scores.size, dtype=np.int32)[:, None], channel_axis=1
        )
        group, _, _ = _group(program, [transfer.info for transfer in transfers])
    except Unsliceable as reason:
        return Decline(f"the scores don't come from one pixel: {reason}")
    return RankCodes(ranking, group)


def _slice_anchors(postamble: Graph, output: int, axis: int) -> list[RowProgram]:
    known = _sliced.setdefault(postamble, {})
    if (output, axis) not in known:
        raw = postamble.outputs[output]
        elements = np.arange(raw.type.size, dtype=np.int32).reshape(raw.type.dims[-2:])
        part = postamble.between(postamble.inputs, [raw])
        known[output, axis] = slice_rows(
            part, elements if axis == -1 else elements.T, channel_axis=1
        )
    return known[output, axis]


def _group_and_gates(
    program: RowProgram, infos: Sequence[TensorInfo], decoder: Decoder
) -> tuple[AnchorGroup, tuple[Gate, ...]]:
    if any(program.origins[column] is None for factor in decoder.factors for column in factor):
        raise Unsliceable("a score depends on more than one element of the device's output")
    group, tables, cells = _group(program, infos)
    return group, _gates(decoder, tables, cells)


def _group(
    program: RowProgram, infos: Sequence[TensorInfo]
) -> tuple[AnchorGroup, Array, list[int]]:
    """The group, a table for each column, and the one cell that each depends on (or -1)."""
    levels = [info.quantization.dequantize(_CODES[:, None]).T for info in infos]
    values = np.array([levels[read.input][read.channel] for read in program.reads])
    tables = program.tabulate(values)
    cells = [(read.input, infos[read.input].padding[3][0] + read.channel) for read in program.reads]
    origins, segment = [-1 if x is None else x for x in program.origins], program.segment
    pixels = _pixels(program, infos)
    if -1 in origins:
        group = AnchorGroup(program.rows, pixels, tuple(cells), values, segment, program.constants)
    else:
        # Every column is a table of one code, so onnxruntime is not needed.
        columns = tuple(cells[origin] for origin in origins)
        group = AnchorGroup(program.rows, pixels, columns, tables, None, program.constants)
        origins = list(range(len(columns)))
    return group, tables, origins


def _pixels(program: RowProgram, infos: Sequence[TensorInfo]) -> dict[int, Array]:
    """Where each anchor's pixel starts in each padded buffer."""
    numbers: dict[int, Array] = {}
    for read in program.reads:
        if (numbers.setdefault(read.input, read.pixels) != read.pixels).any():
            raise Unsliceable("the postamble mixes the pixels of several")
    starts = {}
    for buffer, elements in numbers.items():
        info = infos[buffer]
        batch, _, y, x = np.unravel_index(elements, info.float_type.dims)
        place = (batch, y + info.padding[1][0], x + info.padding[2][0], 0)
        starts[buffer] = np.ravel_multi_index(place, info.shape).astype(np.int64)
    return starts


def _gates(decoder: Decoder, tables: Array, cells: Sequence[int]) -> tuple[Gate, ...]:
    """For each factor of the score, the codes with which the product can reach the threshold."""
    factors = [tables[factor] for factor in decoder.factors]
    if not all(np.isfinite(factor).all() for factor in factors):
        raise Unsliceable("some codes give a score that is not finite")
    gates = []
    for columns, factor in zip(decoder.factors, factors, strict=True):
        # Rounding is monotonic, so the other factor's extremes bound the product exactly.
        extremes = [np.array([x.min(), x.max()]) for x in factors if x is not factor]
        best = reduce(np.multiply, extremes, factor[..., None]).max(axis=-1)
        passing = best >= np.float32(decoder.confidence_threshold)
        low, high = np.where(passing, _CODES, 127).min(1), np.where(passing, _CODES, -128).max(1)
        gates.append(Gate(tuple(cells[column] for column in columns), low, high))
    return tuple(gates)
