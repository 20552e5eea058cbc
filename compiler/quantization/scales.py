"""Chooses each rounded tensor's scales and zero points. docs/arithmetic.md gives the reasons."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from axfuse.compiler.calibration.distribution import LEAST_SHARE, Distribution
from axfuse.compiler.calibration.logits import Mask
from axfuse.compiler.calibration.statistics import Statistics
from axfuse.compiler.quantization.stages import Stage, rounded
from axfuse.compiler.quantization.survey import Survey
from axfuse.ir.dialects.tensor.movement import Slice
from axfuse.ir.dialects.tensor.pointwise import HardSigmoid, Sigmoid
from axfuse.ir.dialects.tensor.spatial import AveragePool, Conv, ConvTranspose, Resize
from axfuse.ir.graph import Graph, Value
from axfuse.ir.interpreter import evaluate
from axfuse.ir.types import Array, Quantization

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
# Far enough above float32's smallest numbers that no constant derived from a scale overflows.
SMALLEST_RANGE = 1e-20


@dataclass(frozen=True, eq=False)
class Range:
    """The reals that each channel must be able to hold."""

    low: Array
    high: Array

    def hull(self, other: "Range") -> "Range":
        return Range(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def quantization(self) -> Quantization:
        """The finest grid that covers the range and has a code for exactly 0."""
        low, high = np.minimum(self.low, 0), np.maximum(self.high, 0)
        width = high - low
        # A channel that is always 0 takes the finest scale of the others, which harms no weight.
        used = width >= SMALLEST_RANGE
        scale = np.where(used, width, width[used].min() if used.any() else 1.0) / 255
        zero_point = np.rint(-128 - low / scale)
        return Quantization(scale.astype(np.float32), zero_point.astype(np.int8))


def choose_scales(
    region: Graph,
    stages: Sequence[Stage],
    statistics: Mapping[Value, Statistics],
    logits: Mapping[Value, Mask],
    survey: Survey,
    early: Container[Value],
) -> dict[Value, Quantization]:
    """The quantization of the region's inputs, and of each stage that computes new codes."""
    depthwise = _reaching(stages, [stage.inputs[0] for stage in stages if _is_depthwise(stage)])
    leaving = _reaching(stages, region.outputs)

    def margin(value: Value) -> float:
        share = MARGIN * max(1, value.type.dims[1] / MANY_CHANNELS)
        share = max(share, OUTPUT_MARGIN) if value in leaving else share
        share = DEPTHWISE_MARGIN if value in depthwise else share
        return share + FEW_ELEMENTS / statistics[value].count

    ranges = {x: _input_range(statistics[x], margin(x)) for x in region.inputs}
    for stage in stages:
        value, given = stage.output, [ranges[x] for x in stage.inputs]
        if stage.keeps_codes:
            ranges[value] = _moved(stage, given)
            continue
        ranges[value] = _stage_range(stage, statistics, given, margin(value), value in leaving)
        if value not in leaving and (found := survey.distributions.get(value)):
            ranges[value] = _least_error(ranges[value], stage, statistics, found, value in early)
    ranges = {x: ranges[x] for x in rounded(region, stages)}
    for value in ranges.keys() & logits.keys():
        ranges[value] = _for_logits(ranges[value], logits[value])
    return {value: found.quantization() for value, found in ranges.items()}


def early_maps(
    stages: Sequence[Stage], statistics: Mapping[Value, Statistics], depth: float
) -> set[Value]:
    """The large maps near the input. Their peaks are sharp edges; later ones are the findings."""
    counts = {x.output: statistics[x.output].count for x in stages if not x.keeps_codes}
    most = max(counts.values(), default=0)
    return {x for x in list(counts)[: int(len(counts) * depth + 1e-9)] if 4 * counts[x] >= most}


def _is_depthwise(stage: Stage) -> bool:
    operator = stage.head and stage.head.operator
    return isinstance(operator, Conv) and operator.groups > 1


def _reaching(stages: Sequence[Stage], ends: Sequence[Value]) -> set[Value]:
    """`ends`, and the values whose channels are only copied or resampled into them."""
    found = set(ends)
    for stage in reversed(stages):
        resamples = isinstance(stage.head and stage.head.operator, Resize | AveragePool)
        if stage.output in found and not stage.tail.nodes and (stage.keeps_codes or resamples):
            found.update(stage.inputs)
    return found


def _input_range(seen: Statistics, margin: float) -> Range:
    for step in seen.pixel_steps:
        if seen.high.max() >= DIMMEST_PEAK * step:
            return Range(np.zeros_like(seen.low), np.full_like(seen.high, 255 * step))
    return _within_tensor(_widened(seen, margin), seen)


def _moved(stage: Stage, given: Sequence[Range]) -> Range:
    """The range of a stage that keeps its inputs' codes."""
    part = stage.head and stage.head.operator
    taken = slice(part.start, part.stop) if isinstance(part, Slice) and part.axis == 1 else ...
    low, high = np.concatenate([(x.low, x.high) for x in given], axis=1)
    return Range(low[taken], high[taken])


def _stage_range(
    stage: Stage,
    statistics: Mapping[Value, Statistics],
    given: Sequence[Range],
    margin: float,
    leaves: bool,
) -> Range:
    seen = statistics[stage.output]
    if stage.tail.nodes and isinstance(stage.tail.nodes[-1].operator, Sigmoid | HardSigmoid):
        return Range(np.zeros_like(seen.low), np.ones_like(seen.high))
    # The margin goes on before the activation: that tells a channel that has not fired yet
    # from one that is just small.
    wide = _inputs(stage, statistics, margin)
    # Only a convolution mixes channels. Elsewhere a quiet one hands on the room that it was given.
    if not isinstance(stage.head and stage.head.operator, Conv | ConvTranspose):
        wide = list(map(Range.hull, wide, given))
    usual, strayed = _image(stage.tail, _inputs(stage, statistics, 0)), _image(stage.tail, wide)
    low = seen.low + np.fmin(strayed.low - usual.low, 0)
    high = seen.high + np.fmax(strayed.high - usual.high, 0)
    if not leaves:
        return _within_tensor(Range(low, high), seen)
    found = _within_tensor(Range(low, high), seen, OUTPUT_HEADROOM)
    if stage.tail.nodes:
        return found
    # These may be logits whose sigmoid was cut off, calibrated on photos with nothing to find.
    return replace(found, high=np.maximum(found.high, np.minimum(-seen.low, CONFIDENT_LOGIT)))


def _least_error(
    wide: Range,
    stage: Stage,
    statistics: Mapping[Value, Statistics],
    distribution: Distribution,
    may_clip: bool,
) -> Range:
    """Moves each channel's upper end, and with it the whole grid, to where it errs least."""
    usual, strayed = (_image(stage.tail, _inputs(stage, statistics, x)) for x in (0.0, MARGIN))
    top = np.maximum(wide.high, 0)
    lowest = np.minimum(top, LEAST_SHARE * distribution.peak) if may_clip else top
    highs = np.linspace(lowest, top * STRETCH, 64 if may_clip else 12)
    grids = [Range(wide.low, high).quantization() for high in highs]
    errors = distribution.errors(grids, np.fmax(strayed.high - usual.high, 0))
    return Range(wide.low, highs[errors.argmin(axis=0), np.arange(top.size)])


def _widened(seen: Statistics, margin: float) -> Range:
    room = margin * (np.maximum(seen.high, 0) - np.minimum(seen.low, 0))
    return Range(seen.low - room, seen.high + room)


def _inputs(stage: Stage, statistics: Mapping[Value, Statistics], margin: float) -> list[Range]:
    return [_widened(statistics[value], margin) for value in stage.tail.inputs]


def _image(tail: Graph, inputs: Sequence[Range]) -> Range:
    """What `tail` gives while its inputs sweep their ranges: the first against the rest."""
    first, *rest = inputs
    sweeps = [np.linspace(first.low, first.high, 65).T[None, :, :, None]]
    sweeps += [np.linspace(x.low, x.high, 3).T[None, :, None, :] for x in rest]
    with np.errstate(all="ignore"):
        (result,) = evaluate(tail, *sweeps)
    return Range(result.min(axis=(0, 2, 3)), result.max(axis=(0, 2, 3)))


def _within_tensor(wanted: Range, seen: Statistics, headroom: float = 1.0) -> Range:
    """No channel gets more room than all of them together have used."""
    low, high = min(seen.low.min(), 0) * headroom, max(seen.high.max(), 0) * headroom
    return Range(np.maximum(wanted.low, low), np.minimum(wanted.high, high))


def _for_logits(wanted: Range, logits: Mask) -> Range:
    return Range(
        np.where(logits, np.maximum(wanted.low, LOWEST_LOGIT), wanted.low),
        np.where(logits, wanted.high.clip(CONFIDENT_LOGIT, HIGHEST_LOGIT), wanted.high),
    )
