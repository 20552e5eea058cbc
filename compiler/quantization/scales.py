"""Chooses each rounded tensor's scales and zero points. docs/arithmetic.md gives the reasons."""

from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from axfuse.compiler.calibration.distribution import LEAST_SHARE
from axfuse.compiler.calibration.statistics import Statistics
from axfuse.compiler.calibration.types import calibrated, statistics
from axfuse.compiler.quantization.ranges import Range, with_scales
from axfuse.compiler.quantization.smoothing import smoothed
from axfuse.compiler.stages import Stage, all_stages, rounded, stages_of
from axfuse.ir.dialects.tensor.channelwise import MASKED, ChannelSoftmax, PixelProduct, Rearrange
from axfuse.ir.dialects.tensor.pointwise import LARGEST_REAL
from axfuse.ir.graph import Graph, Value
from axfuse.ir.interpreter import evaluate
from axfuse.ir.region import map_regions
from axfuse.ir.traits import Trait
from axfuse.ir.types import INT8, Array, Quantization
from axfuse.passes.partition import DeviceRegion

# How far a channel may stray on unseen data, as a share of its calibrated range. Room is dear
# before a depthwise layer, which cannot average rounding errors across channels. It is cheap in an
# output, whose channel may stand for a class that calibration never met.
MARGIN, DEPTHWISE_MARGIN, OUTPUT_MARGIN = 0.25, 0.125, 1.0
# A channel that has shown fewer elements than this says little about its own range.
FEW_ELEMENTS = 256
# Past this many channels, each stands for something rarer, which calibration is less sure to meet.
MANY_CHANNELS = 128
OUTPUT_HEADROOM = 1.125
# A range may grow by this factor, to put a code on a value that is common.
STRETCH = 1.125
# Past the first two logits, a sigmoid is within 0.00005 of 0 or 1. At the third it gives 0.9975.
LOWEST_LOGIT, HIGHEST_LOGIT, CONFIDENT_LOGIT = -10.0, 10.0, 6.0
# Whole numbers that all stay below this are counts or classes, and not an image's bytes.
DIMMEST_PEAK = 15.5
# Peaks may be clipped in this first share of the network's stages.
CLIPPING_DEPTH = 1 / 3
# 16 bits have room to spare: their margins and headroom are this many times those of 8.
WIDE_ROOM = 4.0


def choose_scales(graph: Graph) -> Graph:
    """Quantizes the types of each region's inputs, and of each stage that computes new codes."""
    early = _early_maps(all_stages(graph))
    return map_regions(graph, DeviceRegion, lambda x: with_scales(x, _scales(x, early)))


def masks(region: Graph) -> set[Value]:
    """The inputs that a softmax adds to its logits."""
    heads = (stage.head for stage in stages_of(region) if stage.head)
    places = ((x, getattr(x.operator, "mask_operand", None)) for x in heads)
    return {x for head, place in places if place is not None for x in head.inputs[place:]}


def _scales(region: Graph, early: Container[Value]) -> dict[Value, Quantization]:
    stages = stages_of(region)
    depthwise = _reaching(stages, [x.inputs[0] for x in stages if x.conv and x.conv.groups > 1])
    leaving = _reaching(stages, region.outputs)

    def margin(value: Value) -> float:
        share = MARGIN * max(1, value.type.dims[1] / MANY_CHANNELS)
        share = max(share, OUTPUT_MARGIN) if value in leaving else share
        share = DEPTHWISE_MARGIN if value in depthwise else share
        return _room(value) * share + FEW_ELEMENTS / statistics(value).count

    ranges = {x: _input_range(x, margin(x)) for x in region.inputs}
    for stage in stages:
        value, given = stage.output, [ranges[x] for x in stage.inputs]
        if stage.keeps_codes:
            ranges[value] = _moved(stage, given)
            continue
        ranges[value] = _stage_range(stage, given, margin(value), value in leaving)
        if value not in leaving and given and calibrated(value).codes == INT8:
            ranges[value] = _least_error(ranges[value], stage, value in early)
    ranges = {x: _for_readers(ranges[x], x, region) for x in rounded(region)}
    for mask in masks(region):
        highest = np.full(mask.shape[1], statistics(mask).high.max())
        ranges[mask] = Range(np.full_like(highest, MASKED), highest)
    return {x: found.quantization(calibrated(x).codes) for x, found in ranges.items()}


def _room(value: Value) -> float:
    return 1.0 if calibrated(value).codes == INT8 else WIDE_ROOM


def _for_readers(wanted: Range, value: Value, region: Graph) -> Range:
    readers = [x.operator for x in region.readers[value] if isinstance(x.operator, Stage)]
    if (logits := calibrated(value).logits) is not None and calibrated(value).codes == INT8:
        wanted = _for_logits(wanted, logits)
    match [x.graph.nodes[0].operator for x in readers]:
        case [Rearrange(sources=sources)]:  # Channels that it brings together need one scale.
            return wanted.tied(sources)
    source = region.producers[value].operator if value in region.producers else None
    is_normed = isinstance(source, Stage) and source.head_has(Trait.NORMALIZES)
    if is_normed or calibrated(value).codes != INT8:
        return smoothed(wanted, value, readers)
    return wanted


def _early_maps(stages: Sequence[Stage]) -> set[Value]:
    """The large maps near the input. Their peaks are sharp edges; later ones are the findings."""
    counts = {x.output: statistics(x.output).count for x in stages if not x.keeps_codes}
    most = max(counts.values(), default=0)
    first = list(counts)[: int(len(counts) * CLIPPING_DEPTH + 1e-9)]
    # Tokens have no such maps: their peaks are as large at any depth, and attention needs them.
    has_norms = any(x.head_has(Trait.NORMALIZES) for x in stages)
    return {x for x in first if 4 * counts[x] >= most and not has_norms}


def _reaching(stages: Sequence[Stage], ends: Sequence[Value]) -> set[Value]:
    """`ends`, and the values whose channels are only copied or resampled into them."""
    found = set(ends)
    for stage in reversed(stages):
        resamples = stage.head_has(Trait.AVERAGES)
        if stage.output in found and not stage.tail.nodes and (stage.keeps_codes or resamples):
            found.update(stage.inputs)
    return found


def _input_range(value: Value, margin: float) -> Range:
    seen = statistics(value)
    for step in seen.pixel_steps:
        if seen.high.max() >= DIMMEST_PEAK * step:
            return Range(np.zeros_like(seen.low), np.full_like(seen.high, 255 * step))
    return _within_tensor(_widened(seen, margin), seen, _room(value))


def _moved(stage: Stage, given: Sequence[Range]) -> Range:
    """The range of a stage that keeps its inputs' codes."""
    if isinstance(move := stage.graph.nodes[0].operator, Rearrange):
        given = [given[0].tied(move.sources)]
    lows, highs = zip(*((x.low, x.high) for x in given), strict=True)
    return Range(stage.move_channels(*lows), stage.move_channels(*highs))


def _stage_range(
    stage: Stage,
    given: Sequence[Range],
    margin: float,
    leaves: bool,
) -> Range:
    seen, room = statistics(stage.output), _room(stage.output)
    if not stage.inputs:
        return Range(seen.low, seen.high)
    if stage.tail.nodes and getattr(stage.tail.nodes[-1].operator, "bounds", None) == (0, 1):
        return Range(np.zeros_like(seen.low), np.ones_like(seen.high))
    # The margin goes on before the activation: that tells a channel that has not fired yet
    # from one that is just small.
    wide = _inputs(stage, margin)
    # Where channels are not mixed, a quiet one hands on the room that it was given.
    if not stage.head or stage.head_has(Trait.AVERAGES):
        wide = list(map(Range.hull, wide, given))
    usual, strayed = _image(stage.tail, _inputs(stage, 0)), _image(stage.tail, wide)
    low = seen.low + np.fmin(strayed.low - usual.low, 0)
    high = seen.high + np.fmax(strayed.high - usual.high, 0)
    found = _within_tensor(Range(low, high), seen, room * (OUTPUT_HEADROOM if leaves else 1))
    if stage.head and isinstance(stage.head.operator, ChannelSoftmax | PixelProduct):
        return found.pooled()  # Its channels are positions, and any may be the next to peak.
    if stage.tail.nodes or not leaves:
        return found
    # These may be logits whose sigmoid was cut off, calibrated on photos with nothing to find.
    return replace(found, high=np.maximum(found.high, np.minimum(-seen.low, CONFIDENT_LOGIT)))


def _least_error(wide: Range, stage: Stage, may_clip: bool) -> Range:
    """Moves each channel's upper end, and with it the whole grid, to where it errs least."""
    distribution = calibrated(stage.output).distribution
    assert distribution
    usual, strayed = (_image(stage.tail, _inputs(stage, x)) for x in (0.0, MARGIN))
    top = np.maximum(wide.high, 0)
    lowest = np.minimum(top, LEAST_SHARE * distribution.peak) if may_clip else top
    highs = np.linspace(lowest, top * STRETCH, 64 if may_clip else 12)
    grids = [Range(wide.low, high).quantization() for high in highs]
    errors = distribution.errors(grids, np.fmax(strayed.high - usual.high, 0))
    return Range(wide.low, highs[errors.argmin(axis=0), np.arange(top.size)])


def _widened(seen: Statistics, margin: float) -> Range:
    room = margin * (np.maximum(seen.high, 0) - np.minimum(seen.low, 0))
    return Range(seen.low - room, seen.high + room)


def _inputs(stage: Stage, margin: float) -> list[Range]:
    return [_widened(statistics(value), margin) for value in stage.tail.inputs]


def _image(tail: Graph, inputs: Sequence[Range]) -> Range:
    """What `tail` gives while its inputs sweep their ranges: the first against the rest."""
    first, *rest = inputs
    sweeps = [np.linspace(first.low, first.high, 65).T[None, :, :, None]]
    sweeps += [np.linspace(x.low, x.high, 3).T[None, :, None, :] for x in rest]
    with np.errstate(all="ignore"):
        (result,) = evaluate(tail, *sweeps)
    # A sweep may pass a pole, or leave a square root's domain.
    result = result.clip(-LARGEST_REAL, LARGEST_REAL)
    return Range(np.fmin.reduce(result, (0, 2, 3)), np.fmax.reduce(result, (0, 2, 3)))


def _within_tensor(wanted: Range, seen: Statistics, headroom: float = 1.0) -> Range:
    """No channel gets more room than all of them together have used."""
    low, high = min(seen.low.min(), 0) * headroom, max(seen.high.max(), 0) * headroom
    return Range(np.maximum(wanted.low, low), np.minimum(wanted.high, high))


def _for_logits(wanted: Range, logits: Array) -> Range:
    return Range(
        np.where(logits, np.maximum(wanted.low, LOWEST_LOGIT), wanted.low),
        np.where(logits, wanted.high.clip(CONFIDENT_LOGIT, HIGHEST_LOGIT), wanted.high),
    )
