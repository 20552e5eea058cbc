"""Padding, repeating and resampling as gathers, which layout assignment merges into one."""

from typing import Any

import numpy as np

from axfuse.ir import Value, ops
from axfuse.ir.types import Array
from axfuse.passes.legalize.operands import NOT_PLAIN, settings
from axfuse.passes.pattern import Match
from axfuse.passes.rule import Decline, fusion

_WIDEST_CONCAT = 512
_MOST_TAPS = 16


@fusion(ops.Onnx("Pad"))
def pad_as_movement(pad: Any, match: Match) -> Any:
    if not (given := settings(match, 3)):
        return NOT_PLAIN
    (x, pads, fill, axes), mode = given, pad.attributes["mode"]
    is_filled = mode == "constant"
    axes = range(len(x.shape)) if axes is None else axes % len(x.shape)
    for axis, before, after in zip(map(int, axes), *pads.reshape(2, -1).tolist(), strict=True):
        if min(before, after) < 0:
            x = ops.Slice(axis, max(-before, 0), x.shape[axis] + min(after, 0))(x)
        if any(widths := (max(before, 0), max(after, 0))):
            x = _filled(x, axis, widths, fill) if is_filled else _mirrored(x, axis, widths, mode)
    return x


def _mirrored(x: Any, axis: int, widths: tuple[int, int], mode: Any) -> Any:
    return ops.Gather(axis, np.pad(np.arange(x.shape[axis]), widths, mode))(x)


def _filled(x: Any, axis: int, widths: tuple[int, int], fill: Array | None) -> Any:
    def border(width: int) -> list[Any]:
        shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
        constant = np.full(shape, 0 if fill is None else fill.item(), np.float32)
        return [Value.apply(ops.Constant(constant))] if width else []

    return ops.Concat(axis)(*border(widths[0]), x, *border(widths[1]))


@fusion(ops.Onnx("Expand") | ops.Onnx("Tile"))
def repeat_as_gather(_: Any, match: Match) -> Any:
    if not (given := settings(match, 1)):
        return NOT_PLAIN
    x, shape = given[0], match.outputs[0].shape
    x = ops.Reshape((1,) * (len(shape) - len(x.shape)) + x.shape)(x)
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        x = x if old == new else ops.Gather(axis, np.arange(new) % old)(x)
    return x


@fusion(ops.Onnx("Resize"))
def resize_as_taps(resize: Any, match: Match) -> Any:
    """Cubic and antialiased modes. Resizing impulses shows each axis's weights, in any mode."""
    crops = resize.attributes["coordinate_transformation_mode"] == "tf_crop_and_resize"
    if crops or not (given := settings(match, 3)):
        return NOT_PLAIN
    x, shape = given[0], match.outputs[0].shape
    if len(shape) != 4 or shape[:2] != x.shape[:2]:
        return Decline("it is not over height and width")
    constants = list(map(match.constant, match.inputs[1:]))
    weights = [_axis_weights(lambda y: resize(y, *constants), x.shape, axis) for axis in (2, 3)]
    if max(np.count_nonzero(matrix, axis=1).max() for matrix in weights) > _MOST_TAPS:
        return Decline(f"it blends more than {_MOST_TAPS} pixels along an axis")
    for axis, matrix in enumerate(weights, start=2):
        count = np.count_nonzero(matrix, axis=1).max()
        taps = np.argsort(matrix == 0, axis=1, kind="stable")[:, :count]
        shares = np.take_along_axis(matrix, taps, 1).reshape(*taps.shape, *[1] * (3 - axis))
        first, *rest = (ops.Gather(axis, taps[:, k].copy())(x) * shares[:, k] for k in range(count))
        x = sum(rest, first)
    return x


def _axis_weights(resize: Any, shape: tuple[int, ...], axis: int) -> Array:
    """(new, old). Each channel of a probe holds one line of ones."""
    planes, size, columns = shape[0] * shape[1], shape[axis], []
    for start in range(0, size, planes):
        lines = np.eye(planes, size, start, np.float32)[:, :, None].repeat(shape[5 - axis], 2)
        probe = (lines if axis == 2 else lines.swapaxes(1, 2)).reshape(shape)
        columns.append(resize(probe).take(0, 5 - axis).reshape(planes, -1))
    return np.concatenate(columns)[:size].T


@fusion(ops.Concat)
def split_wide_concat(concat: Any, match: Match) -> Any:
    """A layer in a file has a limited number of inputs."""
    inputs = match.nodes[0].inputs
    if len(inputs) <= _WIDEST_CONCAT:
        return Decline("")
    starts = range(0, len(inputs), _WIDEST_CONCAT)
    return concat(*(concat(*inputs[i : i + _WIDEST_CONCAT]) for i in starts))
