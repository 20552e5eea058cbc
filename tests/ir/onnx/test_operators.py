"""Each modelled operator means what onnxruntime computes, and survives being written and read."""

import itertools

import numpy as np
import pytest

from axfuse.ir import evaluate
from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.ir.dialects.onnx.writer import to_onnx
from axfuse.ir.dialects.tensor.spatial import COORDINATES, ROUNDINGS
from support.onnx_models import Net, assert_close, assert_computes, kinds, run_source, sample_inputs

IMAGE = (2, 4, 6, 8)


def check(net, *outputs, modelled=True):
    model = net.model(*outputs)
    graph = from_onnx(model).graph
    assert_computes(graph, model)
    written = to_onnx(graph)
    inputs = sample_inputs(graph)
    results = run_source(written, inputs)
    assert_close(results, run_source(model, inputs))
    assert [y.type.shape for y in graph.outputs] == [y.shape for y in results]
    again = from_onnx(written).graph
    assert [x.operator for x in again.nodes] == [x.operator for x in graph.nodes]
    assert to_onnx(again).SerializeToString() == written.SerializeToString()
    assert modelled is None or ("opaque" not in kinds(graph)) == modelled
    return graph


UNARY = "Neg Abs Exp Relu LeakyRelu Elu Sigmoid HardSigmoid HardSwish Tanh Softplus Mish Erf Gelu"
MODELLED = {
    **{name: lambda n, x, name=name: n.node(name, x) for name in UNARY.split()},
    "leaky slope": lambda n, x: n.LeakyRelu(x, alpha=0.3),
    "hard sigmoid slope": lambda n, x: n.HardSigmoid(x, alpha=0.1, beta=0.4),
    "tanh gelu": lambda n, x: n.Gelu(x, approximate="tanh"),
    "constant first": lambda n, x: n.Div(3.0, n.Sub(n.weights(8), x)),
    "broadcast": lambda n, x: n.Mul(n.input(4, 1, 1), x),
    "variadic": lambda n, x: n.Sum(n.Min(x, 1.0, n.Neg(x)), n.Max(x), x),
    "integer power": lambda n, x: n.Pow(x, 3),
    "prelu": lambda n, x: n.PRelu(x, n.weights(4, 1, 1)),
    "clip": lambda n, x: n.Add(n.Clip(x, -1.0, 2.0), n.Clip(x, "", 0.5)),
    "cast": lambda n, x: n.CastLike(n.Cast(x, to=6), x),
    "batch norm": lambda n, x: n.batch_norm(x, 4),
    "batch norm of rows": lambda n, x: n.batch_norm(n.Flatten(x), 192),
    "matmul": lambda n, x: n.MatMul(x, n.weights(8, 3)),
    "gemm": lambda n, x: n.Gemm(
        n.Flatten(x), n.weights(5, 2), n.weights(5), transA=1, transB=1, alpha=0.5, beta=2.0
    ),
    "softmax": lambda n, x: n.Softmax(n.Softmax(x), axis=-3),
    "sum": lambda n, x: n.ReduceSum(x, [-1, 1], keepdims=0),
    "sum of all": lambda n, x: n.ReduceSum(x),
    "mean": lambda n, x: n.ReduceMean(x, [-1, -2], keepdims=0),
    "channels-last max": lambda n, x: n.ReduceMax(x, [1, 2]),
    "global pools": lambda n, x: n.Add(n.GlobalAveragePool(x), n.GlobalMaxPool(x)),
    "reshape": lambda n, x: n.Reshape(x, [0, -1, 2]),
    "flatten": lambda n, x: n.Flatten(x, axis=-1),
    "squeezes": lambda n, x: n.Squeeze(n.Squeeze(n.Unsqueeze(x, [-1, 0, 2]), [-1])),
    "transposes": lambda n, x: n.Transpose(n.Transpose(x), perm=[1, 0, 3, 2]),
    "slices": lambda n, x: n.Slice(x, [1, -2], [99, -(2**63)], [-1, 2], [3, -2]),
    "slice from before the start": lambda n, x: n.Slice(x, [-99], [-99], [3], [-1]),
    "split": lambda n, x: n.Concat(*n.Split(x, [1, 3], axis=1, results=2)[::-1], axis=-3),
    "uneven split": lambda n, x: n.Split(x, axis=3, num_outputs=3, results=3)[2],
    "gather": lambda n, x: n.Gather(n.Gather(x, [[0, -1]], axis=2), 1),
    "space to depth": lambda n, x: n.SpaceToDepth(x, blocksize=2),
    "depth to space": lambda n, x: n.DepthToSpace(n.Concat(x, n.Abs(x), axis=1), blocksize=2),
    "pixel shuffle": lambda n, x: n.DepthToSpace(
        n.Concat(x, n.Abs(x), axis=1), blocksize=2, mode="CRD"
    ),
    "identities": lambda n, x: n.Dropout(n.Identity(x), results=2)[0],
    "pad": lambda n, x: n.Pad(x, [0, 0, 1, 2, 0, 0, 3, 0], 1.5),
    "channels-last pad": lambda n, x: n.Pad(x, [1, 2, 0, 1], "", [1, -2]),
    "conv": lambda n, x: n.conv(x, 4, 6, 3, group=2, strides=[2, 1], dilations=[1, 2]),
    "signals": lambda n, x: n.MaxPool(
        n.ConvTranspose(
            n.Conv(n.Reshape(x, [2, 4, 48]), n.weights(3, 4, 5), n.weights(3), pads=[1, 2]),
            n.weights(3, 2, 3),
            strides=[2],
            output_padding=[1],
        ),
        kernel_shape=[3],
        strides=[2],
        ceil_mode=1,
    ),
    "padded signal": lambda n, x: n.Pad(n.Pad(n.input(2, 3, 7), [0, 0, 1, 0, 0, 2]), [0, 1, 0] * 2),
    "resized signal": lambda n, x: n.Resize(
        n.Resize(n.input(2, 3, 7), "", [1.0, 1.0, 1.5]), "", "", [2, 3, 30], mode="linear"
    ),
    "signal's peak": lambda n, x: n.ReduceMax(n.input(2, 3, 7), [-1], keepdims=0),
    "channels-last resize": lambda n, x: n.Resize(x, "", [1.0, 2.0, 3.0, 1.0], mode="linear"),
    "resize by axes": lambda n, x: n.Resize(x, "", "", [5, 9], axes=[-1, 2]),
    "shape arithmetic": lambda n, x: n.Reshape(
        x, n.Concat(n.Div(n.Shape(x, start=-1), [2]), n.Constant(value_ints=[-1]), axis=0)
    ),
}
OPAQUE = {
    "reflection": lambda n, x: n.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"),
    "crop": lambda n, x: n.Pad(x, [0, 0, -1, 1, 0, 0, 1, 1]),
    "signal padded by axes": lambda n, x: n.Pad(n.input(2, 3, 7), [1, 2], "", [-1]),
    "mean of each token": lambda n, x: n.ReduceMean(n.input(2, 3, 7), [-1]),
    "cubic": lambda n, x: n.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="cubic"),
    "antialias": lambda n, x: n.Resize(x, "", [1.0, 1.0, 0.5, 0.5], mode="linear", antialias=1),
    "pool indices": lambda n, x: n.MaxPool(x, kernel_shape=[2, 2], results=2)[1],
    "integer arithmetic": lambda n, x: n.Div(n.Cast(x, to=7), 2),
    "two activations": lambda n, x: n.MatMul(x, n.Transpose(x, perm=[0, 1, 3, 2])),
    "one value twice": lambda n, x: n.Equal(x, x),
    "empty slice": lambda n, x: n.Concat(n.Slice(x, [2], [2], [1]), x, axis=1),
    "top k": lambda n, x: n.TopK(x, [3], results=2)[0],
    "dilated same pool": lambda n, x: n.AveragePool(
        x, kernel_shape=[2, 2], dilations=[2, 2], auto_pad="SAME_UPPER"
    ),
    "dropped last window": lambda n, x: n.MaxPool(
        n.Reshape(x, [2, 4, 1, 1, 48]),
        kernel_shape=[1, 1, 2],
        strides=[1, 1, 2],
        pads=[0, 0, 0, 0, 0, 1],
        ceil_mode=1,
    ),
}


@pytest.mark.parametrize("case", [*MODELLED, *OPAQUE])
def test_operator(case):
    net = Net(opset=20)
    check(net, (MODELLED | OPAQUE)[case](net, net.input(*IMAGE)), modelled=case in MODELLED)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_automatic_padding(op_type, mode):
    for kernel, stride in itertools.product((1, 2, 3, 4), (1, 2, 3, 4)):
        if op_type != "Conv" and stride > kernel:
            continue
        net = Net()
        weights = [net.weights(2, 2, kernel, kernel)] if "Conv" in op_type else []
        settings = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "auto_pad": mode}
        y = net.node(op_type, net.input(1, 2, 7, 8), *weights, **settings)
        check(net, y, modelled=True if stride <= kernel + 1 else None)


@pytest.mark.parametrize(("mode", "pads"), [("UPPER", [2, 1, 2, 2]), ("LOWER", [2, 2, 2, 1])])
def test_dilated_same_padding_becomes_explicit(mode, pads):
    def build(**padding):
        net = Net()
        x, weight = net.input(1, 2, 7, 8), net.weights(3, 2, 3, 3)
        return net.model(net.Conv(x, weight, strides=[2, 2], dilations=[2, 2], **padding))

    assert_computes(from_onnx(build(auto_pad=f"SAME_{mode}")).graph, build(pads=pads))


@pytest.mark.parametrize(
    "settings",
    [
        {"pads": [1, 0, 2, 1], "output_padding": [1, 0], "group": 2},
        {"dilations": [2, 1]},
        {"output_shape": [12, 16]},
    ],
)
def test_conv_transpose(settings):
    net = Net()
    weight, bias = net.weights(4, 3, 3, 3), net.weights(3 * settings.get("group", 1))
    check(net, net.ConvTranspose(net.input(*IMAGE), weight, bias, strides=[2, 2], **settings))


@pytest.mark.parametrize("opset", [11, 17, 19, 22])
@pytest.mark.parametrize("counted", [None, 0, 1])
def test_pools_that_round_up(opset, counted):
    for kernel, stride, pads in itertools.product((2, 3), (2, 3), ([0] * 4, [1] * 4, [1, 0, 0, 1])):
        net = Net(opset)
        x = net.input(1, 2, 5, 6)
        settings = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": pads}
        if counted is None:
            check(net, net.MaxPool(x, ceil_mode=1, **settings))
        else:
            check(net, net.AveragePool(x, ceil_mode=1, count_include_pad=counted, **settings))


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
def test_dilated_pools(op_type):
    net = Net(19)
    x = net.input(*IMAGE)
    check(net, net.node(op_type, x, kernel_shape=[2, 3], dilations=[2, 2], pads=[1, 1, 0, 2]))


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("rounding", [*ROUNDINGS, None])
def test_resize(coordinates, rounding):
    net = Net(13)
    settings = {"nearest_mode": rounding} if rounding else {"mode": "linear"}
    settings["coordinate_transformation_mode"] = coordinates
    outputs = []
    for x in (net.input(1, 2, 7, 10), net.input(1, 1, 20, 13)):
        for scales in ([3, 1.5], [2, 2], [0.5, 0.7], [1, 2.6], [1.04, 1.04], [1.04, 4], [0.3, 1.2]):
            outputs.append(net.Resize(x, "", np.float32([1, 1, *scales]), **settings))
    x = net.input(1, 1, 20, 14)
    for size in range(1, 45):
        outputs.append(net.Resize(x, "", "", [1, 1, size, 45 - size], **settings))
    check(net, *outputs)


OLD = {
    "softmax flattens": (11, lambda n, x: n.Softmax(x, axis=1)),
    "softmax by default": (7, lambda n, x: n.Softmax(x)),
    "log softmax": (11, lambda n, x: n.LogSoftmax(x, axis=2)),
    "hardmax": (11, lambda n, x: n.Hardmax(x, axis=1)),
    "upsample": (7, lambda n, x: n.Upsample(x, scales=[1.0, 1.0, 3.0, 1.5])),
    "linear upsample": (9, lambda n, x: n.Upsample(x, [1.0, 1.0, 3.0, 1.5], mode="linear")),
    "resize up": (10, lambda n, x: n.Resize(x, [1.0, 1.0, 3.0, 1.5])),
    "resize down": (10, lambda n, x: n.Resize(x, [1.0, 1.0, 0.6, 1.5])),
    "resize with empty inputs": (
        11,
        lambda n, x: n.Resize(x, np.float32([]), np.float32([]), [2, 4, 9, 9]),
    ),
    "attributes": (9, lambda n, x: n.Slice(n.Clip(x, min=0.0), starts=[1], ends=[3], axes=[2])),
    "pad": (9, lambda n, x: n.Pad(x, pads=[0, 0, 1, 1, 0, 0, 1, 1], value=2.0)),
    "batch norm": (7, lambda n, x: n.batch_norm(x, 4)),
}


@pytest.mark.parametrize("case", OLD)
def test_old_opsets_keep_their_meaning(case):
    opset, build = OLD[case]
    net = Net(opset)
    check(net, build(net, net.input(*IMAGE)), modelled=None)


def test_movement_takes_any_plain_dtype():
    net = Net()
    graph = check(net, net.Transpose(net.input(2, 3, dtype=np.uint8)))
    assert evaluate(graph, np.ones((2, 3), np.uint8))[0].dtype == np.uint8
