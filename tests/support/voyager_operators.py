"""The vendor's table of ONNX operators (opset 17), as a check on ONNX files.

It is written from the vendor's page, apart from axfuse's target, so that each tests the other.
Where the real compiler would leave a node to the CPU, this refuses it.
"""

from types import SimpleNamespace

import onnx
from onnx import helper, numpy_helper

_FREE = ("BatchNormalization", "GlobalAveragePool", "GlobalMaxPool", "HardSwish", "LeakyRelu")
_FREE += ("Relu", "Sigmoid", "Tanh")
_ATTENTION = ("Reshape", "Split", "Transpose", "MatMul", "Mul", "Softmax", "Transpose", "MatMul")


def refusals(model):
    """A line for each thing in the model that the vendor doesn't list."""
    if [(x.domain, x.version) for x in model.opset_import] != [("", 17)]:
        return [f"the opset is {model.opset_import}, not 17"]
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    tensors = {"": None}
    for x in (*graph.input, *graph.value_info, *graph.output):
        shape = tuple(size.dim_value for size in x.type.tensor_type.shape.dim)
        tensors[x.name] = SimpleNamespace(shape=shape, value=None)
    for x in graph.initializer:
        tensors[x.name] = SimpleNamespace(shape=tuple(x.dims), value=numpy_helper.to_array(x))
    blocks = _attention_blocks(graph)
    return [
        f"{node.op_type} {node.name!r} on {[tensors[x].shape for x in node.input if x]}"
        for node in graph.node
        if node.output[0] not in blocks and not _is_listed(node, tensors)
    ]


def _is_listed(node, tensors):
    if node.op_type not in _RULES:
        return node.op_type in _FREE
    given = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    given = {key: x.decode() if isinstance(x, bytes) else x for key, x in given.items()}
    rule = _RULES[node.op_type]
    return given.pop("auto_pad", "NOTSET") == "NOTSET" and rule(
        tensors[node.output[0]], *map(tensors.get, node.input), **given
    )


def _attention_blocks(graph):
    """The results of the nodes that are listed only as parts of YOLO11's attention."""
    found = set()
    for start in graph.node:
        chain = [start]
        for kind in _ATTENTION[1:]:
            after = [x for x in graph.node if chain[-1].output[0] in x.input and x.op_type == kind]
            chain += after[:1]
        if tuple(x.op_type for x in chain) != _ATTENTION or len(chain[1].output) != 3:
            continue
        _, key, value = chain[1].output
        orders = [list(x.attribute[0].ints) for x in chain if x.op_type == "Transpose"]
        if (chain[3].input[1], chain[7].input[0], orders) == (key, value, [[0, 1, 3, 2]] * 2):
            ends = value, chain[7].output[0]
            chain += [x for x in graph.node if x.op_type == "Reshape" and x.input[0] in ends]
            found |= {x.output[0] for x in chain}
    return found


def _either_way(rule):
    return lambda y, a, b: rule(a, b) or rule(b, a)


def _alike(a, b):
    return a.shape == b.shape and a.value is None and b.value is None


def _by_number(a, b):
    return len(a.shape) == 4 and b.shape == ()


def _by_channel(a, b):
    return len(a.shape) == 4 and a.shape[1] != 1 and b.shape == (1, a.shape[1], 1, 1)


def _average_pool(y, x, kernel_shape, pads=(0, 0, 0, 0), count_include_pad=0, **_):
    are_small = pads[0] <= kernel_shape[0] / 2 and pads[1] <= kernel_shape[1] / 2
    return (are_small or pads[:2] != pads[2:]) and (count_include_pad or not any(pads))


def _conv(y, x, w, b=None, group=1, strides=(1, 1), dilations=(1, 1), **_):
    is_square = all(a == b for a, b in (w.shape[2:], strides, dilations))
    return group == 1 or (is_square and ((w.shape[2] - 1) * dilations[0] + 1) ** 2 < 128)


def _conv_transpose(y, *inputs, group=1, pads=(0, 0, 0, 0), output_shape=None, **_):
    return group == 1 and pads[:2] == pads[2:] and output_shape is None


def _pad(y, x, pads, fill=None, mode="constant"):
    (batch, channels, *_) = pads.value.reshape(2, -1).T
    is_plain = mode == "constant" and (fill is None or fill.value == 0)
    return is_plain and not batch.any() and not (channels % 64).any()


def _resize(y, x, roi, *_, mode, coordinate_transformation_mode, **others):
    nearest_mode = others.get("nearest_mode", "round_prefer_floor")
    (down, rest), (across, other_rest) = map(divmod, y.shape[2:], x.shape[2:])
    is_centered = coordinate_transformation_mode in ("half_pixel", "pytorch_half_pixel")
    allowed = {
        "linear": is_centered and down == across and nearest_mode != "ceil",
        "nearest": (is_centered and nearest_mode.startswith("round_prefer"))
        or (coordinate_transformation_mode, nearest_mode) == ("asymmetric", "floor"),
    }
    return roi is None and not (rest or other_rest) and allowed.get(mode)


def _slice(y, x, starts, ends, axes=None, steps=None):
    if axes is None or axes.shape != (1,):
        return False
    return axes.value == 1 or (x.shape[1] % 64 == 0 and (steps is None or steps.value == 1))


_RULES = {
    "Add": _either_way(
        lambda a, b: _alike(a, b) or _by_channel(a, b) or (_by_number(a, b) and a.shape[1] != 1)
    ),
    "AveragePool": _average_pool,
    "Clip": lambda y, x, *ends: [end and end.value for end in ends] in ([0, 6], [-1, 1]),
    "Concat": lambda y, *inputs, axis: len(y.shape) == 4 and axis % 4 != 0,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "HardSigmoid": lambda y, x, alpha=0.2, beta=0.5: (
        abs(alpha - 0.166667) < 5e-6 and abs(beta - 0.5) < 5e-6
    ),
    "MaxPool": lambda y, x, storage_order=0, **_: storage_order == 0,
    "Mul": _either_way(
        lambda a, b: a is not b and (_alike(a, b) or _by_number(a, b) or _by_channel(a, b))
    ),
    "PRelu": lambda y, x, slope: (
        slope.value is not None and [n for n in slope.shape if n != 1] in ([], [x.shape[1]])
    ),
    "Pad": _pad,
    "Resize": _resize,
    "Selu": lambda y, x, alpha=1.67326, gamma=1.0507: (
        abs(alpha - 1.67326) < 5e-6 and abs(gamma - 1.0507) < 5e-6
    ),
    "Slice": _slice,
    "Sub": _either_way(lambda a, b: _by_number(a, b) or _by_channel(a, b)),
}
"""Flatten, Gemm, Reshape, Split and Squeeze have narrow uses too, which axfuse has no need of."""
