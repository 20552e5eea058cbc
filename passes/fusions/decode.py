"""Folds a postamble into the decoder or ranking that follows it, from the graph alone.

The scores are traced back to single device codes, which turns the threshold into comparisons of
int8. The rest of the postamble then runs only for the anchors that pass.
"""

import zlib
from collections.abc import Sequence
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
from axfuse.ir.dialects.tensor.movement import Concat, Reshape
from axfuse.ir.dialects.vision.decoding import Decoder
from axfuse.ir.dialects.vision.ranking import Softmax, TopK
from axfuse.ir.graph import Builder, Graph
from axfuse.ir.operator import Operator, is_built_in
from axfuse.ir.types import Array, TensorType
from axfuse.passes.fusions.gates import Scores, find_gates
from axfuse.passes.fusions.row_slicing import RowProgram, Unsliceable, slice_rows
from axfuse.passes.fusions.subclasses import decline_subclasses
from axfuse.passes.pattern import Match
from axfuse.passes.rule import Answer, Decline, fusion

_CODES = np.arange(-128, 128).astype(np.int8)

# A memo: changing a threshold fuses the pipeline again, with the same postamble.
_sliced: WeakKeyDictionary[Graph, dict[object, list[RowProgram]]] = WeakKeyDictionary()


@fusion([DepadDequantize | HostSegment, ...], HostSegment, Decoder)
def fuse_tail(
    sources: tuple[Operator, ...], postamble: HostSegment, decoder: Decoder, match: Match
) -> Answer:
    if own := _overridden(decoder):
        return Decline(f"{match.nodes[-1].label} is your own subclass, with its own {own}")
    transfers = [source for source in sources if isinstance(source, DepadDequantize)]
    if len(transfers) < len(sources):
        return Decline("anchors are not decoded one by one: the device runs a part of the tail")
    *_, host, last = match.nodes
    tabled = decoder.count_tabled(len(last.inputs))
    raws, others = last.inputs[:tabled], last.inputs[tabled:]
    if not set(raws) <= set(host.outputs) or match.inputs[len(transfers) :] != others:
        return Decline("the postamble gives the decoder more than its anchors")
    for raw in raws:
        if not raw.type.is_static or raw.type.dtype != np.float32:
            return Decline(f"the postamble gives {raw.type}, not float32 of a fixed shape")
    infos = [transfer.info for transfer in transfers]
    try:
        programs = _slice_anchors(postamble.graph, tuple(map(host.outputs.index, raws)), decoder)
        groups, gates = zip(
            *(_group_and_gates(program, infos, decoder) for program in programs), strict=True
        )
    except Unsliceable as reason:
        return Decline(f"anchors are not decoded one by one: {reason}")
    return DecodeSurvivors(decoder, len(infos), groups, gates)


@fusion(Softmax, TopK)
def fuse_softmax_top_k(softmax: Softmax, top_k: TopK, match: Match) -> Answer:
    return decline_subclasses(match) or SoftmaxTopK(top_k, softmax)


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
    axes = {ranking.dim} if isinstance(ranking, TopK) else {ranking.top_k.dim, ranking.softmax.axis}
    if not axes <= ({None, 1, -1} if scores.dims == (1, scores.size) else {None}):
        return Decline(f"an axis is given, and it is not that of a row of scores in {scores}")
    part = postamble.graph.between(postamble.graph.inputs, postamble.graph.outputs[:1])
    try:
        (program,) = slice_rows(
            part, np.arange(scores.size, dtype=np.int32)[:, None], channel_axis=1
        )
        group, _, _ = _group(program, [transfer.info for transfer in transfers])
    except Unsliceable as reason:
        return Decline(f"the scores don't come from one pixel: {reason}")
    return RankCodes(ranking, group)


def _overridden(decoder: Decoder) -> str | None:
    """A method of the user's in which anchors could survive otherwise than as declared."""
    methods = ("__call__", "decode", "class_scores")
    return next((x for x in methods if not is_built_in(getattr(type(decoder), x))), None)


def _slice_anchors(
    postamble: Graph, outputs: tuple[int, ...], decoder: Decoder
) -> list[RowProgram]:
    raws = [postamble.outputs[index] for index in outputs]
    elements = _elements(decoder, [raw.type for raw in raws])
    known = _sliced.setdefault(postamble, {})
    if (key := (outputs, elements.shape, zlib.crc32(elements.data))) not in known:
        builder = Builder()
        inputs = [builder.input(value.type) for value in postamble.inputs]
        results = builder.inline(postamble.between(postamble.inputs, raws), *inputs)
        flat = [builder.add(Reshape((-1,)), result) for result in results]
        joined = builder.add(Concat(0), *flat) if flat[1:] else flat[0]
        known[key] = slice_rows(builder.finish(joined), elements, channel_axis=1)
    return known[key]


def _elements(decoder: Decoder, types: Sequence[TensorType]) -> Array:
    """Which element of the joined outputs each column of each anchor is."""

    def table_of(flat: Array) -> Array:
        parts = np.split(flat, np.cumsum([x.size for x in types])[:-1])
        try:
            shaped = (part.reshape(x.dims) for part, x in zip(parts, types, strict=True))
            return np.asarray(decoder.table(*shaped))
        except ValueError as error:  # The first call will raise it, as it does unfused.
            raise Unsliceable(str(error)) from error

    size = sum(x.size for x in types)
    elements = table_of(np.arange(size, dtype=np.int32))
    if not is_built_in(type(decoder).table):
        probe = np.random.default_rng(0).standard_normal(size, np.float32)
        if not np.array_equal(table_of(probe), probe.take(elements.astype(int), mode="clip")):
            raise Unsliceable("the decoder's table computes, and may only move elements")
    if elements.shape[1:] != (decoder.width,) or not elements.size:
        raise Unsliceable(f"the decoder's table is {elements.shape}, not of its width")
    return np.ascontiguousarray(elements.T, np.int32)


def _group_and_gates(
    program: RowProgram, infos: Sequence[TensorInfo], decoder: Decoder
) -> tuple[AnchorGroup, tuple[Gate, ...]]:
    group, tables, cells = _group(program, infos)
    return group, find_gates(decoder, Scores(group, tables, cells, program.shares))


def _group(
    program: RowProgram, infos: Sequence[TensorInfo]
) -> tuple[AnchorGroup, Array, list[int]]:
    """The group, a table for each column, and the one cell that each depends on (or -1)."""
    if any(info.dtype != np.int8 for info in infos):
        raise Unsliceable("the device gives int16, which has too many codes for a table")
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
