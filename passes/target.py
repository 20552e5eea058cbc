"""Targets as data: what a device runs, and how it lays tensors out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from axfuse.ir.dialects.onnx.opaque import Opaque
from axfuse.ir.dialects.tensor import pointwise as pw
from axfuse.ir.dialects.tensor.movement import Concat, Slice
from axfuse.ir.dialects.tensor.spatial import AveragePool, Conv, ConvTranspose, MaxPool, Pad, Resize
from axfuse.ir.graph import Node
from axfuse.ir.operator import Operator

Shape: TypeAlias = tuple[int, ...]
Constraint: TypeAlias = Callable[..., str | None]
"""Takes an operator and its inputs' NCHW shapes, and gives the reason to refuse it, if any."""


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    cores: int
    image_channels: int
    """An input of up to this many channels is an image, and is padded to this many."""
    row_alignment: int
    """An image's rows are padded to a multiple of this many bytes."""
    input_channel_alignment: int
    output_channel_alignment: int
    operators: Mapping[type[Operator], Constraint]

    def refusal(self, node: Node) -> str | None:
        """Why the device cannot run this node, or `None` when it can."""
        operator = node.operator
        if isinstance(operator, Opaque):
            return f"the device cannot run this {operator.node.op_type}"
        if type(operator) not in self.operators:
            return f"the device has no {type(operator).__name__}"
        types = [value.type for value in (*node.inputs, *node.outputs)]
        for x in types:
            if x.dtype != np.float32 or not x.is_static or len(x.dims) != 4 or not x.size:
                return f"the device takes fixed 4-D float32 tensors, not {x}"
        if len({x.dims[0] for x in types}) > 1:
            return "the device cannot change the batch size"
        if not all(map(_is_finite, operator.parameters().values())):
            return "its constants are not all finite"
        return self.operators[type(operator)](operator, *(x.type.dims for x in node.inputs))


def _is_finite(parameter: Any) -> bool:
    return not isinstance(parameter, float | np.ndarray) or bool(np.isfinite(parameter).all())


def _always(operator: Operator, *shapes: Shape) -> None:
    return None


def _conv(conv: Conv, x: Shape) -> str | None:
    depthwise = conv.groups == x[1] == conv.bias.size
    return None if conv.groups == 1 or depthwise else "the device convolves densely or depthwise"


def _conv_transpose(conv: ConvTranspose, x: Shape) -> str | None:
    return None if conv.groups == 1 else "the device's transposed convolutions are dense"


def _resize(resize: Resize, x: Shape) -> str | None:
    whole = all(new % old == 0 for new, old in zip(resize.size, x[2:], strict=True))
    if resize.mode == "nearest" or (whole and resize.scales is None):
        return None
    return "the device interpolates by whole factors only"


def _concat(concat: Concat, *shapes: Shape) -> str | None:
    return None if concat.axis == 1 else "the device joins tensors on channels only"


def _slice(slice: Slice, x: Shape) -> str | None:
    return None if slice.axis > 0 and slice.step == 1 else "the device has no strided slices"


def _arithmetic(operator: pw.Binary, x: Shape, *others: Shape) -> str | None:
    if operator.constant is not None and operator.per_channel(x) is None:
        return "the device's constants are scalar or per channel"
    return None


def _div(div: pw.Div, x: Shape, *others: Shape) -> str | None:
    if div.constant is None or div.constant_first or not div.constant.all():
        return "the device divides by non-zero constants only"
    return _arithmetic(div, x)


def _pow(pow: pw.Pow, x: Shape, *others: Shape) -> str | None:
    if (
        pow.constant is None
        or pow.constant_first
        or pow.constant.ravel().tolist() not in ([2], [3])
    ):
        return "the device's only powers are squares and cubes"
    return None


_ACTIVATIONS = (
    *(pw.Neg, pw.Abs, pw.Relu, pw.LeakyRelu, pw.Elu, pw.Sigmoid, pw.HardSigmoid, pw.HardSwish),
    *(pw.Tanh, pw.Softplus, pw.Mish, pw.Erf, pw.Gelu),
)

TARGETS: Mapping[str, Target] = {
    "emulator": Target(
        name="emulator",
        cores=4,
        image_channels=4,
        row_alignment=64,
        input_channel_alignment=4,
        output_channel_alignment=64,
        operators={
            Conv: _conv,
            ConvTranspose: _conv_transpose,
            Resize: _resize,
            Concat: _concat,
            Slice: _slice,
            pw.Div: _div,
            pw.Pow: _pow,
            **dict.fromkeys((pw.Add, pw.Sub, pw.Mul, pw.Min, pw.Max, pw.PRelu), _arithmetic),
            **dict.fromkeys((MaxPool, AveragePool, Pad, *_ACTIVATIONS), _always),
        },
    )
}
