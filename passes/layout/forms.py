"""Gives each kind of operator its NCHW form. Each function returns the view of the result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch

import numpy as np

from axfuse.ir.dialects.tensor.channelwise import (
    MASKED,
    ChannelNorm,
    ChannelReduce,
    ChannelSoftmax,
    PixelAttention,
    PixelProduct,
)
from axfuse.ir.dialects.tensor.composite import Attention, MaskedSoftmax, Normalize, swap_last
from axfuse.ir.dialects.tensor.movement import Concat, Movement
from axfuse.ir.dialects.tensor.pointwise import Add, Binary, Max, Mul, Pointwise
from axfuse.ir.dialects.tensor.reductions import BatchMatMul, ReduceMax, ReduceSum, Softmax
from axfuse.ir.dialects.tensor.spatial import AveragePool, Conv, MaxPool, Spatial
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Value
from axfuse.ir.operator import Operator
from axfuse.ir.types import Array, tensor
from axfuse.passes.layout.builder import LayoutBuilder, natural
from axfuse.passes.layout.views import (
    ZERO,
    Arrangement,
    Unplaceable,
    View,
    compressed,
    of_one_item,
    separated,
)

Shape = tuple[int, ...]


@singledispatch
def in_nchw(operator: Operator, b: LayoutBuilder, inputs: Sequence[Value], shape: Shape) -> View:
    raise Unplaceable(f"the device has no {type(operator).__name__}")


def _lead(b: LayoutBuilder, inputs: Sequence[Value], channel_axes: Shape | None = None) -> View:
    """The view of the largest input that is on the device. With none, the largest one enters."""
    x = max(inputs, key=lambda x: (x in b.views, x not in b.constants, x.type.size))
    if x in b.views:
        return b.views[x]
    if not (rank := len(x.shape)):
        raise Unplaceable("the device takes no scalars")
    channel_axes = channel_axes or (1 if rank == 4 else rank - 1,)
    others = tuple(axis for axis in range(rank) if axis not in channel_axes)
    arrangement = Arrangement(others, channel_axes, x.shape[0] if 0 in others else 1)
    return arrangement.view(b.arranged(x, arrangement), x.shape)


def _held(b: LayoutBuilder, view: View) -> Value:
    """A value of no graph, which stands for a view."""
    b.views[x := Value(tensor(np.float32, *view.index.shape))] = view
    return x


def _whole(b: LayoutBuilder, view: View) -> View:
    if view.is_whole:
        return view
    arrangement = natural(view)
    return arrangement.view(b.arranged(_held(b, view), arrangement), view.index.shape)


@in_nchw.register
def _movement(operator: Movement, b: LayoutBuilder, inputs: Sequence[Value], shape: Shape) -> View:
    view = _lead(b, inputs)
    return View(view.base, operator(view.index))


@in_nchw.register
def _concat(concat: Concat, b: LayoutBuilder, inputs: Sequence[Value], shape: Shape) -> View:
    lead, axis = _lead(b, inputs), concat.axis
    if all(x in b.views and b.views[x].base is lead.base for x in inputs):
        return View(lead.base, concat(*(b.views[x].index for x in inputs)))
    if axis in lead.channel_axes or (
        lead.index.shape[axis] == 1 and max(x.shape[axis] for x in inputs) == 1
    ):
        arrangement = natural(lead, (axis, *(i for i in lead.channel_axes if i != axis)))
        return arrangement.view(
            b.add(Concat(1), *(b.arranged(x, arrangement) for x in inputs)), shape
        )
    # Joining pixels, as a class token does, is a sum of tensors that are 0 elsewhere.
    arrangement, start, parts = natural(lead), 0, []
    known = np.zeros(shape, np.float32)
    for x in inputs:
        place = (slice(None),) * axis + (slice(start, start := start + x.shape[axis]),)
        if x in b.constants:
            known[place] = b.constants[x]
            continue
        view, index = b.view(x, arrangement, len(shape)), np.full(shape, ZERO, np.int32)
        index[place] = view.index
        parts.append(b.gathered(view.base, arrangement.pack(index)))
    total, *rest = [*parts, *([b.constant(arrangement.pack(known))] if known.any() else [])]
    for part in rest:
        total = b.add(Add(), total, part)
    return arrangement.view(total, shape)


@in_nchw.register
def _pointwise(
    operator: Pointwise, b: LayoutBuilder, inputs: Sequence[Value], shape: Shape
) -> View:
    """It runs on the base of its largest input, and the other operand comes to that."""
    lead = _lead(b, inputs)
    if lead.index.shape != shape:
        lead = View(lead.base, np.broadcast_to(lead.index, shape))
    source, lead = lead, _whole(b, lead)
    if not isinstance(operator, Binary):
        return replace(lead, base=b.add(operator, lead.base))

    def operand(x: Value | Array) -> Value | Array:
        if isinstance(x, Value) and x not in b.constants:
            if (view := b.view(x, natural(lead), len(shape))) is source:
                return lead.base
            return b.gathered(view.base, compressed(lead.to_base(view.index), (1, 2, 3)))
        constant = b.constants[x] if isinstance(x, Value) else x
        if constant.size == 1:
            return constant.reshape(())
        placed = lead.to_base(constant)
        is_per_channel = (placed == placed[0, 0, 0]).all()
        return placed[0, 0, 0].reshape(-1, 1, 1).copy() if is_per_channel else b.constant(placed)

    first, second = map(operand, operator.operands(*inputs))
    kind = type(operator)
    if not isinstance(second, Value):
        result = b.add(kind(second), first)  # type: ignore[arg-type]
    elif not isinstance(first, Value):
        result = b.add(kind(first, constant_first=True), second)
    else:
        result = b.add(kind(), first, second)
    return replace(lead, base=result) if result.shape == lead.base.shape else _spread(result, lead)


def _spread(small: Value, lead: View) -> View:
    """Neither operand varied along some axis of the base, so the result is broadcast there."""
    index = np.broadcast_to(View(small).index, lead.base.shape).transpose(0, 2, 3, 1)
    return View(small, index.ravel()[lead.index])


@in_nchw.register
def _spatial(operator: Spatial, b: LayoutBuilder, inputs: Sequence[Value], shape: Shape) -> View:
    (x,) = inputs
    arrangement = Arrangement((0, 2, 3), (1,), x.shape[0])
    if x not in b.views or not isinstance(operator, Conv) or operator.groups > 1:
        return View(b.add(operator, b.arranged(x, arrangement)))
    view, is_per_pixel = b.views[x], operator.window == Window((1, 1))
    arrangement = natural(view, (1,)) if is_per_pixel else arrangement
    pixels, channels = separated(arrangement.pack(view.index), view.base)
    _, depth, height, width = view.base.shape
    if np.array_equal(np.sort(channels), np.arange(depth)):  # The weights take a shuffle over.
        operator = replace(operator, weight=operator.weight[:, np.argsort(channels)])
        channels = np.sort(channels)
    own = depth * np.arange(height * width, dtype=np.int32).reshape(height, width)
    if not (is_per_pixel and np.array_equal(np.sort(pixels, axis=None), own.ravel())):
        return arrangement.view(b.add(operator, b.rearranged(view.base, pixels, channels)), shape)
    # The order of the pixels makes no difference, so they stay where they are.
    result = b.add(operator, b.rearranged(view.base, own, channels))
    places = view.index[:, :1] // depth * shape[1]
    return View(result, places + np.arange(shape[1], dtype=np.int32)[:, None, None])


def _grouped(view: View, axes: Shape) -> tuple[Arrangement, int]:
    """An arrangement in which each vector along `axes` is a run of channels, and their number."""
    is_inside = set(axes) <= set(view.channel_axes)
    outer = tuple(axis for axis in view.channel_axes if is_inside and axis not in axes)
    return natural(view, outer + axes), math.prod(view.index.shape[axis] for axis in outer)


@in_nchw.register
def _normalize(norm: Normalize, b: LayoutBuilder, inputs: Sequence[Value], shape: Shape) -> View:
    view, size = (
        _whole(b, _lead(b, inputs, norm.axes)),
        math.prod(shape[axis] for axis in norm.axes),
    )
    kept = [1 if axis in norm.axes else n for axis, n in enumerate(shape)]
    vector = view.to_base(np.arange(math.prod(kept), dtype=np.int32).reshape(kept))
    _, height, width, depth = vector.shape
    for pixels in (1, height * width):
        run, rest = divmod(size, pixels)
        if not rest and depth % run == 0:
            runs = vector.reshape(-1, pixels, depth // run, run)
            if (runs == runs[:, :1, :, :1]).all():
                form = ChannelNorm(depth // run, pixels > 1, norm.epsilon, norm.centered)
                return replace(view, base=b.add(form, view.base))
    arrangement, groups = _grouped(view, norm.axes)
    form = ChannelNorm(groups, False, norm.epsilon, norm.centered)
    return arrangement.view(b.add(form, b.arranged(_held(b, view), arrangement)), shape)


@in_nchw.register(ReduceSum)
@in_nchw.register(ReduceMax)
def _reduce(
    operator: ReduceSum | ReduceMax, b: LayoutBuilder, inputs: Sequence[Value], shape: Shape
) -> View:
    axis, is_sum = operator.axis % len(shape), isinstance(operator, ReduceSum)
    view, count = _lead(b, inputs), inputs[0].shape[axis]
    if axis in view.channel_axes:
        arrangement, groups = _grouped(view, (axis,))
        form = ChannelReduce(groups, "sum" if is_sum else "max")
        return arrangement.view(b.add(form, b.arranged(inputs[0], arrangement)), shape)
    arrangement = natural(view)
    arrangement = replace(
        arrangement, pixel_axes=(*(i for i in arrangement.pixel_axes if i != axis), axis)
    )
    if (x := b.arranged(inputs[0], arrangement)).shape[3] != count:
        raise Unplaceable("the device cannot mix the items of a batch")
    y = b.add((AveragePool if is_sum else MaxPool)(Window((1, count))), x)
    return arrangement.view(b.add(Mul(np.float32(count)), y) if is_sum else y, shape)  # type: ignore[arg-type]


@in_nchw.register(Softmax)
@in_nchw.register(MaskedSoftmax)
def _softmax(
    operator: Softmax | MaskedSoftmax, b: LayoutBuilder, inputs: Sequence[Value], shape: Shape
) -> View:
    (x, *masks), axis, bias = inputs, operator.axis % len(shape), getattr(operator, "bias", None)
    view = _lead(b, [x], (axis,))
    arrangement, groups = (natural(view, (axis,)), 1) if masks else _grouped(view, (axis,))
    if bias is not None:
        bias = compressed(of_one_item(arrangement.pack(np.broadcast_to(bias, shape))), (0, 1))
    entering = [_mask(b, mask, arrangement, shape) for mask in masks]
    return arrangement.view(
        b.add(ChannelSoftmax(groups, bias), b.arranged(x, arrangement), *entering), shape
    )


def _heads(
    b: LayoutBuilder, inputs: Sequence[Value], shape: Shape, masks: Sequence[Value] = ()
) -> Arrangement:
    """For tensors of (..., tokens, depth). Leading axes are heads if they are channels already."""
    rank = len(shape)
    x = max(inputs, key=lambda x: (len(x.shape) == rank, x in b.views, x not in b.constants))
    view = _lead(b, [x], (len(x.shape) - 1,))
    if len(x.shape) != rank:
        view = View(view.base, view.index.reshape((1,) * (rank - len(x.shape)) + x.shape))
    varied = {axis - len(m.shape) + rank for m in masks for axis, n in enumerate(m.shape) if n > 1}
    heads = tuple(axis for axis in view.channel_axes if axis < rank - 2 and axis not in varied)
    rows = (axis for axis in view.pixel_axes(heads) if axis < rank - 2)
    arrangement = Arrangement((*rows, rank - 2), (*heads, rank - 1), view.base.shape[0])
    if (
        arrangement.size(shape)[2] != shape[-2]
        or math.prod(shape[i] for i in arrangement.pixel_axes[:-1]) % arrangement.batch
    ):
        raise Unplaceable("the device cannot mix the items of a batch")
    return arrangement


@in_nchw.register
def _product(_: BatchMatMul, b: LayoutBuilder, inputs: Sequence[Value], shape: Shape) -> View:
    left, right = inputs
    arrangement = _heads(b, inputs, shape)
    swapped = Value(tensor(np.float32, *right.shape[:-2], right.shape[-1], right.shape[-2]))
    if right in b.constants:
        b.constants[swapped] = swap_last(b.constants[right])
    elif view := b.views.get(right):
        b.views[swapped] = View(view.base, swap_last(view.index))
    else:
        swapped = b.add(swap_last(right).source[0].operator, right, on_device=False)
    operands = (b.arranged(x, arrangement, shape[:-2] + x.shape[-2:]) for x in (left, swapped))
    groups = math.prod(shape[axis] for axis in arrangement.channel_axes[:-1])
    return arrangement.view(b.add(PixelProduct(groups), *operands), shape)


@in_nchw.register
def _attention(
    attention: Attention, b: LayoutBuilder, inputs: Sequence[Value], shape: Shape
) -> View:
    operands, masks, bias = inputs[:3], inputs[3:], attention.bias
    arrangement, scores = _heads(b, operands, shape, masks), (*shape[:-1], inputs[1].shape[-2])
    heads = math.prod(shape[axis] for axis in arrangement.channel_axes[:-1])
    if bias is not None:
        bias = of_one_item(arrangement.pack(np.broadcast_to(bias, scores)))
        bias = compressed(bias.reshape(*bias.shape[:2], heads, -1).swapaxes(1, 2), (0, 1, 2))
    arranged = [b.arranged(x, arrangement, shape[:-2] + x.shape[-2:]) for x in operands]
    arranged += [_mask(b, mask, arrangement, scores) for mask in masks]
    return arrangement.view(b.add(PixelAttention(heads, attention.factor, bias), *arranged), shape)


def _mask(b: LayoutBuilder, mask: Value, arrangement: Arrangement, scores: Shape) -> Value:
    """The host brings it into a range that integers hold, and repeats it for each row."""
    *rows, _ = arrangement.pixel_axes or (0,)
    if mask in b.views:
        raise Unplaceable("its mask is computed on the device")
    own = (1,) * (len(scores) - len(mask.shape)) + mask.shape
    needed = {arrangement.channel_axes[-1]}
    if arrangement.batch > 1 or any(own[axis] > 1 for axis in rows):
        needed |= {*(rows or arrangement.pixel_axes)}
    shape = tuple(scores[axis] if axis in needed else n for axis, n in enumerate(own))
    if (key := (mask, shape)) not in b.made:
        floor = np.full(() if shape == own else shape, 2 * MASKED, np.float32)
        b.made[key] = b.add(Max(floor), mask, on_device=False)
    return b.entering(b.made[key], shape, arrangement)
