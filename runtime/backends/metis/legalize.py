"""Rewrites what the vendor doesn't list into what it does, since each gap would split a region.

No rewrite shifts a tensor away from 0, which would cost it most of its 8 bits.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from axfuse.ir import Value, ops
from axfuse.ir.dialects.tensor.pointwise import LARGEST_REAL
from axfuse.passes.legalize import convolutions, products
from axfuse.passes.legalize.attention import fuse_attention
from axfuse.passes.manager import Pass
from axfuse.passes.pattern import Match
from axfuse.passes.rule import Answer, Decline, fusion
from axfuse.passes.simplify import SIMPLIFICATIONS
from axfuse.passes.simplify.cleanup import remove_dead_code
from axfuse.runtime.backends.metis import constraints, movement
from axfuse.runtime.backends.metis.operators import (
    SELU_ALPHA,
    SELU_GAMMA,
    Clip,
    Selu,
    SpatialConcat,
)

_NO_NEED = Decline("")


def _on_maps(match: Match) -> bool:
    values = (*match.inputs, *match.outputs)
    return all(
        x.type.is_static and x.type.dtype == np.float32 and len(x.shape) == 4 for x in values
    )


def _number(operator: ops.Binary) -> float:
    """Its constant if that is one number, and otherwise NaN."""
    constant = operator.constant
    return constant.item() if constant is not None and constant.size == 1 else np.nan


@fusion(ops.Max | ops.Min, ops.Max | ops.Min)
def clip_both_ends(first: ops.Binary, second: ops.Binary, match: Match) -> Any:
    if type(first) is type(second):
        return _NO_NEED
    low, high = (first, second) if isinstance(first, ops.Max) else (second, first)
    return _clipped(match, _number(low), _number(high))


@fusion(ops.Max | ops.Min)
def clip_one_end(operator: ops.Binary, match: Match) -> Any:
    end = _number(operator)
    return _clipped(match, *((end, np.inf) if isinstance(operator, ops.Max) else (-np.inf, end)))


def _clipped(match: Match, low: float, high: float) -> Any:
    """Any range around 0 is a scaled ReLU6 on each side of it."""
    if not (_on_maps(match) and low <= 0 <= high and high - low > 1 / LARGEST_REAL):
        return Decline("it does not clip a map to one range around 0")
    x: Any = match.inputs[0]
    if (low, high) in ((0, 6), (-1, 1)):
        return Clip(low, high)

    def side(end: float) -> Any:
        if abs(end) > LARGEST_REAL:
            return ops.Relu()(x) if end > 0 else ops.Relu()(x * -1.0) * -1.0
        return Clip(0, 6)(x * (6 / end)) * (end / 6)

    first, *second = (side(end) for end in (high, low) if abs(end) > 0.1 / LARGEST_REAL)
    return sum(second, first)


@fusion(ops.Div)
def divide_as_multiply(div: ops.Div, match: Match) -> Answer:
    if not _on_maps(match) or div.constant is None or div.constant_first or div.refusal(()):
        return _NO_NEED
    return ops.Mul(1 / div.constant)


@fusion(ops.Sub)
def subtract_as_add(sub: ops.Sub, match: Match) -> Any:
    if not _on_maps(match) or sub.constant is not None:
        return _NO_NEED
    a, b = match.nodes[0].inputs
    return a + b * -1.0


@fusion(ops.Neg | ops.Abs)
def negate(operator: ops.Neg | ops.Abs, match: Match) -> Any:
    if not _on_maps(match):
        return _NO_NEED
    return match.inputs[0] * -1.0 if isinstance(operator, ops.Neg) else ops.LeakyRelu(-1.0)


@fusion(ops.Elu)
def elu_as_selu(elu: ops.Elu, match: Match) -> Any:
    if not _on_maps(match):
        return _NO_NEED
    y, slope = Value.apply(Selu(), match.inputs[0]), elu.alpha / SELU_ALPHA
    return (y if abs(slope - 1) < 1e-6 else ops.LeakyRelu(slope)(y)) * (1 / SELU_GAMMA)


@fusion(ops.HardSigmoid)
def rescale_hard_sigmoid(gate: ops.HardSigmoid, match: Match) -> Any:
    if not _on_maps(match) or not constraints.hard_sigmoid(gate, ()):
        return _NO_NEED
    x = match.inputs[0] * (6 * gate.alpha)
    return ops.HardSigmoid(1 / 6)(x if gate.beta == 0.5 else x + (6 * gate.beta - 3))


@fusion(ops.Mul, ops.Mul)
def merge_scalings(first: ops.Mul, second: ops.Mul, match: Match) -> Any:
    product = _number(first) * _number(second)
    if not (_on_maps(match) and 1 / LARGEST_REAL < abs(product) < LARGEST_REAL):
        return _NO_NEED
    return () if abs(product - 1) < 1e-6 else match.inputs[0] * product


@fusion(ops.Resize)
def respell_resize(resize: ops.Resize, match: Match) -> Answer:
    """Many modes read the same positions: all of them, when they enlarge a single pixel."""
    if not _on_maps(match):
        return _NO_NEED
    x = match.inputs[0].shape
    if resize.size == x[2:]:
        return ()
    if constraints.resize(resize, x):
        for mode in constraints.RESIZE_MODES:
            other = ops.Resize(resize.size, *mode)
            if not constraints.resize(other, x) and all(
                map(np.array_equal, other.positions(*x[2:]), resize.positions(*x[2:]))
            ):
                return other
    return _NO_NEED


@fusion(ops.Concat)
def concat_rows_or_columns(concat: ops.Concat, match: Match) -> Answer:
    return SpatialConcat(concat.axis) if _on_maps(match) and concat.axis > 1 else _NO_NEED


@fusion(ops.Conv | ops.ConvTranspose)
def ungroup(conv: ops.Conv | ops.ConvTranspose, match: Match) -> Answer:
    if not _on_maps(match) or conv.groups == 1:
        return _NO_NEED
    if isinstance(conv, ops.Conv) and not constraints.conv(conv, ()):
        return _NO_NEED
    return convolutions.in_dense_bundles(conv, match.inputs[0].type)


@fusion(ops.ConvTranspose)
def even_out_padding(conv: ops.ConvTranspose, match: Match) -> Answer:
    """A row of zeros around the kernel makes one more row of the result to cut off."""
    top, left, bottom, right = pads = conv.window.pads
    if not _on_maps(match) or pads[:2] == pads[2:] or conv.window.dilations != (1, 1):
        return _NO_NEED
    rows, columns = max(top, bottom), max(left, right)
    zeros = (0, 0), (0, 0), (rows - top, rows - bottom), (columns - left, columns - right)
    weight = np.pad(conv.weight, zeros)
    window = replace(conv.window, kernel=weight.shape[2:], pads=(rows, columns) * 2)
    return replace(conv, weight=weight, window=window)


LEGALIZATIONS: list[Pass] = [
    products.batch_matmul,
    products.onnx_attention,
    remove_dead_code,
    fuse_attention,
    movement.find_yolo_attention,
    # Before a clip's first half can be taken for a whole one.
    clip_both_ends,
    remove_dead_code,
    convolutions.matmul_as_conv,
    *SIMPLIFICATIONS,
    convolutions.absorb_channels_last_flatten,
    convolutions.absorb_flatten,
    clip_one_end,
    divide_as_multiply,
    subtract_as_add,
    negate,
    elu_as_selu,
    rescale_hard_sigmoid,
    merge_scalings,
    respell_resize,
    concat_rows_or_columns,
    ungroup,
    even_out_padding,
    movement.move_between_layers,
]
