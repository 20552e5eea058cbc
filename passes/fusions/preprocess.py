"""Folds preprocessing, and the model's preamble, into the pass that writes the device's input."""

import numpy as np

from axfuse.ir.dialects.fused.preprocess import ImageChain, ImageToDevice, Sampling
from axfuse.ir.dialects.fused.transfers import QuantizePad
from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.pipeline.signature import Bind
from axfuse.ir.dialects.vision.color import ColorConvert
from axfuse.ir.dialects.vision.geometry import ImageOperator
from axfuse.ir.dialects.vision.resizing import CenterCrop, Reframing
from axfuse.ir.dialects.vision.scaling import PerChannel, ToImageTensor, ToTensor
from axfuse.ir.dialects.vision.warping import Warp
from axfuse.ir.graph import Graph, Value
from axfuse.ir.types import Array, TensorType
from axfuse.passes.fusions.row_slicing import Read, Unsliceable, slice_rows
from axfuse.passes.fusions.subclasses import decline_subclasses
from axfuse.passes.pattern import Match
from axfuse.passes.rule import Answer, Decline, fusion

ImageStep = ImageChain | ColorConvert | Reframing | PerChannel

_LONGEST_CHAIN = 32
"""Each new step is checked against the whole chain, so an endless one would take quadratic time."""


@fusion(ImageStep, ImageStep)
def chain_image_steps(first: ImageOperator, second: ImageOperator, match: Match) -> Answer:
    steps = _as_chain(first).steps + _as_chain(second).steps
    if len(steps) > _LONGEST_CHAIN:
        return Decline(f"a chain holds {_LONGEST_CHAIN} steps at most")
    refusal = decline_subclasses(match) or _check_uint8(match) or _check_commutes(steps)
    return refusal or ImageChain(steps)


@fusion(ImageStep, Bind, QuantizePad)
def fuse_head(step: ImageOperator, bind: Bind, transfer: QuantizePad, match: Match) -> Answer:
    return _fuse(match, _as_chain(step), bind, None, transfer)


@fusion(ImageStep, Bind, HostSegment, QuantizePad)
def fuse_head_with_preamble(
    step: ImageOperator, bind: Bind, preamble: HostSegment, transfer: QuantizePad, match: Match
) -> Answer:
    return _fuse(match, _as_chain(step), bind, preamble, transfer)


def _fuse(
    match: Match, chain: ImageChain, bind: Bind, preamble: HostSegment | None, transfer: QuantizePad
) -> Answer:
    if refusal := decline_subclasses(match) or _check_uint8(match):
        return refusal
    if any(len(node.inputs) != 1 or len(node.outputs) != 1 for node in match.nodes):
        return Decline("the model takes more than this image")
    expected, info = bind.signature.types[0], transfer.info
    planar = any(isinstance(step, ToTensor | ToImageTensor) for step in chain.steps)
    try:
        shape = _image_shape(expected, planar, has_preamble=preamble is not None)
        height, width, channels = (*shape[1:], shape[0]) if planar else shape
        levels = model_levels = _levels(chain, channels, expected)
        samplings = tuple(map(Sampling, range(channels)))
        if preamble:
            samplings, levels = _fold_preamble(preamble.graph, levels, shape, planar)
        if np.isnan(levels).any():
            raise Unsliceable("some pixel values become NaN")
    except Unsliceable as reason:
        return Decline(f"pixels don't reach the device one by one: {reason}")
    if bind.range_check:  # Fused frames skip `bind`, so check every possible value now.
        bind.range_check({bind.signature.names[0]: model_levels})
    tables = np.ascontiguousarray(info.quantization.quantize(levels.T).T)
    input_steps = (bind, preamble, transfer) if preamble else (bind, transfer)
    return ImageToDevice(chain, input_steps, info, (width, height), channels, samplings, tables)


def _as_chain(step: ImageOperator) -> ImageChain:
    if isinstance(step, Warp):
        return ImageChain(step.separated())
    return step if isinstance(step, ImageChain) else ImageChain((step,))


def _check_uint8(match: Match) -> Decline | None:
    """An input of unknown dtype is checked at each frame instead."""
    dtype = match.inputs[0].type.dtype
    if dtype is None or dtype == np.uint8:
        return None
    return Decline(f"its input is {dtype}, and only uint8 pixels fit a table")


def _check_commutes(steps: tuple[ImageOperator, ...]) -> Decline | None:
    """The tables are applied last, so arithmetic must commute with each step that follows it."""
    color, passed = "", list[ImageOperator]()
    for step in steps:
        if isinstance(step, PerChannel):
            passed.append(step)
            continue
        if isinstance(step, ColorConvert):
            only_reorders = sorted(color) == sorted(step.dst)
            color, obstacles = step.dst, [] if only_reorders else passed
        else:
            rounding = [x for x in passed if not isinstance(x, ToImageTensor)]
            obstacles = [] if isinstance(step, CenterCrop) else rounding
        if obstacles:
            kinds = f"{step.kind()} before {obstacles[0].kind()}"
            return Decline(f"moving {kinds} could change its rounding")
    return None


def _image_shape(expected: TensorType, planar: bool, has_preamble: bool) -> tuple[int, ...]:
    shape = expected.dims[-3:]
    fits = expected.dims in (shape, (1, *shape)) and len(shape) == 3 and (planar or has_preamble)
    if not fits or shape[0 if planar else 2] > 4:
        raise Unsliceable(f"the model takes {expected}, not one {'CHW' if planar else 'HWC'} image")
    return shape


def _levels(chain: ImageChain, channels: int, expected: TensorType) -> Array:
    """For each channel, what the model receives for each pixel value."""
    try:
        levels = chain.levels(channels).pixels[:, 0].T
    except ValueError as error:
        raise Unsliceable(str(error)) from None
    if levels.dtype != expected.dtype:
        raise Unsliceable(f"the model takes {expected.dtype}, not {levels.dtype}")
    return levels


def _fold_preamble(
    preamble: Graph, levels: Array, shape: tuple[int, ...], planar: bool
) -> tuple[tuple[Sampling, ...], Array]:
    """Which pixels each channel of the preamble's result takes, and what it makes of each value."""
    result: Value = preamble.outputs[0]
    batch, channels, _, width = result.type.dims
    if batch != 1:
        raise Unsliceable("the preamble makes a batch of them")
    elements = np.arange(result.type.size, dtype=np.int32).reshape(channels, -1)
    program, *others = slice_rows(preamble, elements, -3 if planar else -1)
    origins = [origin for origin in program.origins if origin is not None]
    if others or len(origins) != channels:
        raise Unsliceable("the preamble combines several, or treats them differently")
    samplings = (_sampling(program.reads[origin], shape, planar, width) for origin in origins)
    return tuple(samplings), program.tabulate(levels[[read.channel for read in program.reads]])


def _sampling(read: Read, shape: tuple[int, ...], planar: bool, width: int) -> Sampling:
    pixels = read.pixels if planar else read.pixels // shape[2]
    rows, columns = np.divmod(pixels.reshape(-1, width), shape[2 if planar else 1])
    (top, down), (left, across) = _progression(rows.T), _progression(columns)
    return Sampling(read.channel, top, left, down, across)


def _progression(lines: Array) -> tuple[int, int]:
    """The start and step that all the lines share."""
    start, count = int(lines[0, 0]), lines.shape[1]
    step = int(lines[0, 1]) - start if count > 1 else 1
    if step < 1 or (lines != start + step * np.arange(count)).any():
        raise Unsliceable("the preamble takes them in an irregular order")
    return start, step
