"""Lifts ONNX's operators over height and width, making all their padding explicit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from axfuse.ir.dialects.onnx.lift_arithmetic import drop_reduced, reduced_axes
from axfuse.ir.dialects.onnx.source import Lift, Source, axis_of, require
from axfuse.ir.dialects.tensor.movement import Reshape, Transpose
from axfuse.ir.dialects.tensor.spatial import (
    COORDINATES,
    ROUNDINGS,
    AveragePool,
    Conv,
    ConvTranspose,
    MaxPool,
    Pad,
    Resize,
    Spatial,
)
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Value
from axfuse.ir.types import Array

_NCHW, _NHWC = (2, 3), (1, 2)
"""The axes of height and width."""

_ONE_ROW = dict.fromkeys(("kernel_shape", "strides", "dilations", "output_shape"), 1)
_ONE_ROW |= {"pads": 0, "output_padding": 0}
"""Each attribute's entry for the height of an image that has one row."""


def _image(node: Source) -> Value:
    require(len(node.floats().type.dims) == 4)
    return node.floats()


def _spatial_axes(touched: Sequence[int]) -> tuple[int, int]:
    """Height and width, in a layout where the node touches no other axis."""
    fitting = [axes for axes in (_NCHW, _NHWC) if set(touched) <= set(axes)]
    require(fitting)
    return fitting[0]


def _add_over(node: Source, operator: Spatial, axes: tuple[int, int]) -> Value:
    """A channels-last node gets transposes around it, which cancel against its neighbours'."""
    if axes == _NCHW:
        return node.add(operator, _image(node))
    x = node.add(Transpose((0, 3, 1, 2)), _image(node))
    return node.add(Transpose((0, 2, 3, 1)), node.add(operator, x))


def _written_window(node: Source, kernel: Sequence[int]) -> Window:
    sizes: list[Any] = [
        kernel,
        node.attribute("strides") or (1, 1),
        (None if _auto_pad(node) else node.attribute("pads")) or (0, 0, 0, 0),
        node.attribute("dilations") or (1, 1),
    ]
    require(min(sizes[2]) >= 0)
    return Window(*map(tuple, sizes))


def _auto_pad(node: Source) -> str:
    mode: str = node.attribute("auto_pad", "")
    return "" if mode == "NOTSET" else mode


def _with_total_pads(node: Source, window: Window, totals: Sequence[int]) -> Window:
    """Share each axis's padding between its ends. SAME_UPPER puts the odd one last."""
    top, left = (n // 2 if _auto_pad(node) == "SAME_UPPER" else n - n // 2 for n in totals)
    return replace(window, pads=(top, left, totals[0] - top, totals[1] - left))


def _same_pads(window: Window, size: Sequence[int]) -> list[int]:
    return [window.span(axis) - 1 - (size[axis] - 1) % window.strides[axis] for axis in (0, 1)]


def _bias(node: Source, channels: int) -> Array:
    return np.asarray(node.constant(2, np.zeros(channels, np.float32)))


def _conv(node: Source) -> Value:
    x, weight = _image(node), node.constant(1)
    window = _written_window(node, weight.shape[2:])
    if _auto_pad(node).startswith("SAME"):
        totals = _same_pads(window, x.type.dims[2:])
        # Where the stride skips the last rows altogether, onnxruntime shifts the windows.
        require(min(totals) >= -1)
        window = _with_total_pads(node, window, [max(total, 0) for total in totals])
    return node.add(Conv(weight, _bias(node, len(weight)), window, node.attribute("group", 1)), x)


def _conv_transpose(node: Source) -> Value:
    x, weight, groups = _image(node), node.constant(1), node.attribute("group", 1)
    window = _written_window(node, weight.shape[2:])
    extra_rows, extra_columns = extra = node.attribute("output_padding") or (0, 0)
    size, wanted = x.type.dims[2:], node.attribute("output_shape", ())[-2:]
    if not wanted and _auto_pad(node).startswith("SAME"):
        wanted = [n * stride for n, stride in zip(size, window.strides, strict=True)]
    if wanted:
        totals = [
            (size[axis] - 1) * window.strides[axis] + window.span(axis) + extra[axis] - wanted[axis]
            for axis in (0, 1)
        ]
        require(min(totals) >= 0)
        window = _with_total_pads(node, window, totals)
    bias = _bias(node, weight.shape[1] * groups)
    return node.add(ConvTranspose(weight, bias, window, groups, (extra_rows, extra_columns)), x)


def _pool_windows(node: Source) -> tuple[Window, Window]:
    """The window with the node's own padding, and with what `ceil_mode` adds to that."""
    size = _image(node).type.dims[2:]
    window = _written_window(node, node.attribute("kernel_shape"))
    if _auto_pad(node).startswith("SAME"):
        totals = _same_pads(window, size)
        require(min(totals) >= 0 and window.dilations == (1, 1))
        window = _with_total_pads(node, window, totals)
    top, left, bottom, right = window.pads
    if node.attribute("ceil_mode"):
        bottom += _overhang(window, 0, size[0])
        right += _overhang(window, 1, size[1])
    # onnxruntime takes only pads that are smaller than the kernel.
    require(max(top, bottom) < window.kernel[0] and max(left, right) < window.kernel[1])
    require(top + size[0] + bottom >= window.span(0) and left + size[1] + right >= window.span(1))
    return window, replace(window, pads=(top, left, bottom, right))


def _overhang(window: Window, axis: int, size: int) -> int:
    """How far a last, partial window sticks out. It counts only if it starts inside the input."""
    before, after = window.pads[axis::2]
    room = before + size + after - window.span(axis)
    overhang = -room % window.strides[axis]
    return overhang if room + overhang < before + size else 0


def _max_pool(node: Source) -> Value:
    return node.add(MaxPool(_pool_windows(node)[1]), _image(node))


def _average_pool(node: Source) -> Value:
    own, whole = _pool_windows(node)
    counted = own.pads if node.attribute("count_include_pad") else (0, 0, 0, 0)
    return node.add(AveragePool(whole, counted), _image(node))


def _global_pool(
    kind: type[MaxPool | AveragePool], node: Source, axes: tuple[int, int] = _NCHW
) -> Value:
    height, width = (_image(node).type.dims[axis] for axis in axes)
    return _add_over(node, kind(Window((height, width))), axes)


def _reduce(kind: type[MaxPool | AveragePool], node: Source) -> Value:
    axes, shape = reduced_axes(node), node.floats().type.dims
    # A last axis that is kept holds a normalization's statistics, which need float.
    if len(shape) == 3 and axes == [2] and not node.attribute("keepdims", 1):
        pooled = _signals_too(partial(_global_pool, kind), lambda _: None, node)
        return node.add(Reshape(shape[:2]), pooled)
    require(len(axes) == 2)
    return drop_reduced(node, _global_pool(kind, node, _spatial_axes(axes)))


def _pad(node: Source) -> Value:
    x, amounts = _image(node), node.integers("pads", 1)
    require(node.attribute("mode", "constant") == "constant" and min(amounts, default=0) >= 0)
    pads = np.zeros((2, 4), int)
    listed = [axis_of(axis, x.type) for axis in node.integers("axes", 3) or range(4)]
    pads[:, listed] = np.reshape(amounts, (2, -1))
    axes = _spatial_axes(np.flatnonzero(pads.any(0)).tolist())
    value = np.ravel(node.constant(2, 0.0))
    require(value.size == 1)
    return _add_over(node, Pad(tuple(pads[:, axes].ravel().tolist()), float(value[0])), axes)


def _resize(node: Source) -> Value:
    old = np.array(_image(node).type.dims, np.float32)
    new, scales = _resized(node, old)
    axes = _spatial_axes(np.flatnonzero(scales != 1).tolist())
    mode = node.attribute("mode", "nearest")
    coordinates = node.attribute("coordinate_transformation_mode", "half_pixel")
    rounding = node.attribute("nearest_mode", "round_prefer_floor")
    if mode == "linear" or (not rounding and scales.min() >= 1):
        rounding = "floor"
    require(mode in ("nearest", "linear") and coordinates in COORDINATES and rounding in ROUNDINGS)
    require(new.min() > 0 and not node.attribute("antialias"))
    height, width = (int(new[axis]) for axis in axes)
    down, across = (float(scales[axis]) for axis in axes)
    given = None if np.array_equal(scales, new / old) else (down, across)
    return _add_over(node, Resize((height, width), mode, coordinates, rounding, given), axes)


def _resized(node: Source, old: Array) -> tuple[Array, Array]:
    """The new size and the scale of every axis, in float32 as onnxruntime has them."""
    listed = node.attribute("axes") or list(range(4))
    new, scales = old.copy(), np.ones(4, np.float32)
    if sizes := node.integers("sizes", 3):
        require(node.attribute("keep_aspect_ratio_policy", "stretch") == "stretch")
        new[listed] = sizes
        return new, new / old
    scales[listed] = node.constant(2)
    return np.floor(old * scales), scales


def _signals_too(
    lift: Callable[[Source], Value], respell: Callable[[Source], None], node: Source
) -> Value:
    """Lifts a one-dimensional node as one on an image of a single row, once it is respelt so."""
    x = node.floats()
    if len(x.type.dims) != 3:
        return lift(node)
    respell(node)
    batch, channels, length = x.type.dims
    node.inputs = [node.add(Reshape((batch, channels, 1, length)), x), *node.inputs[1:]]
    y = lift(node)
    return node.add(Reshape((batch, y.type.dims[1], y.type.dims[3])), y)


def _respell_window(node: Source) -> None:
    weights = [node.builder.constant(node.constant(1)[:, :, None])] if node.has(1) else []
    node.inputs = [node.inputs[0], *weights, *node.inputs[2:]]
    for name, height in _ONE_ROW.items():
        if widths := node.attribute(name):
            node.attributes[name] = [size for width in widths for size in (height, width)]


def _respell_axes(node: Source) -> None:
    """Only a node that lists no axes, and so means all three."""
    require(not node.attribute("axes") and not (node.proto.op_type == "Pad" and node.has(3)))
    node.attributes["axes"] = [0, 1, 3]


_LAYERS: Mapping[str, Callable[[Source], Value]] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": partial(_global_pool, AveragePool),
    "GlobalMaxPool": partial(_global_pool, MaxPool),
    "MaxPool": _max_pool,
}
LIFTS: Mapping[str, Lift] = {
    **{name: partial(_signals_too, lift, _respell_window) for name, lift in _LAYERS.items()},
    "Pad": partial(_signals_too, _pad, _respell_axes),
    "ReduceMax": partial(_reduce, MaxPool),
    "ReduceMean": partial(_reduce, AveragePool),
    "Resize": partial(_signals_too, _resize, _respell_axes),
}
