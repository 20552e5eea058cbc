"""The vendor's limits on each operator. Each gives the reason to refuse an NCHW node, if any."""

import math

from axfuse.ir import ops
from axfuse.ir.dialects.tensor.base import Shape

LARGEST_GROUPED_WINDOW = 127
_WORD = 64
RESIZE_MODES = (
    ("nearest", "asymmetric", "floor"),
    ("nearest", "half_pixel", "round_prefer_floor"),
    ("nearest", "half_pixel", "round_prefer_ceil"),
    ("linear", "half_pixel", "floor"),
)


def unconstrained(operator: object, *inputs: Shape) -> str | None:
    return None


def arithmetic(operator: ops.Binary, *inputs: Shape) -> str | None:
    if operator.constant is not None:
        return operator.refusal(*inputs)
    small, large = sorted(inputs, key=math.prod)
    is_gate = large[1] > 1 and small == (1, large[1], 1, 1)
    if isinstance(operator, ops.Sub) or not (small == large or is_gate):
        return "Metis adds and multiplies equal shapes, or by one value for each channel"
    return None


def prelu(operator: ops.PRelu, *inputs: Shape) -> str | None:
    is_plain = operator.constant is not None and not operator.constant_first
    return None if is_plain else "Metis needs constant slopes"


def hard_sigmoid(operator: ops.HardSigmoid, x: Shape) -> str | None:
    is_plain = max(abs(operator.alpha - 1 / 6), abs(operator.beta - 0.5)) < 4e-6
    return None if is_plain else "Metis has only the HardSigmoid with a slope of 1/6"


def conv(operator: ops.Conv, x: Shape) -> str | None:
    window = operator.window
    is_square = all(a == b for a, b in (window.kernel, window.strides, window.dilations))
    if operator.groups > 1 and not (is_square and window.span(0) ** 2 <= LARGEST_GROUPED_WINDOW):
        return "Metis needs a grouped convolution to be square, and at most 11 pixels wide"
    return None


def conv_transpose(operator: ops.ConvTranspose, x: Shape) -> str | None:
    pads = operator.window.pads
    if operator.groups > 1 or pads[:2] != pads[2:]:
        return "Metis needs a transposed convolution to be dense, with symmetric padding"
    return None


def average_pool(operator: ops.AveragePool, x: Shape) -> str | None:
    window, pads = operator.window, operator.counted_pads
    if window.dilations != (1, 1):
        return "Metis has no dilated average pool"
    if pads[:2] == pads[2:] and any(2 * p > k for p, k in zip(pads, window.kernel, strict=False)):
        return "Metis pads an average pool by at most half of its window"
    # What is not counted may only be the overhang that `ceil_mode` gives.
    rounded_up = tuple(
        -((window.kernel[i] - x[2 + i] - sum(pads[i::2])) // window.strides[i]) + 1 for i in (0, 1)
    )
    is_overhang = pads[:2] == window.pads[:2] and rounded_up == window.output_size(x[2:])
    if pads != window.pads and not is_overhang:
        return "Metis counts the padding in an average, and this pool does not"
    return None


def pad(operator: ops.Pad, x: Shape) -> str | None:
    return None if operator.value == 0 else "Metis pads with zeros only"


def resize(operator: ops.Resize, x: Shape) -> str | None:
    if (
        operator.scales
        or (operator.mode, operator.coordinates, operator.rounding) not in RESIZE_MODES
    ):
        return f"Metis has no {operator.mode} resizing with these {operator.coordinates} positions"
    (down, rest), (across, other_rest) = map(divmod, operator.size, x[2:])
    if rest or other_rest or (operator.mode == "linear" and down != across):
        return "Metis enlarges by whole factors, and linearly only by equal ones"
    return None


def slice_(operator: ops.Slice, x: Shape) -> str | None:
    if operator.axis != 1 and x[1] % _WORD:
        return f"Metis crops only maps with a multiple of {_WORD} channels"
    return None
