import numpy as np
import pytest

from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.passes.legalize import legalize
from axfuse.passes.simplify import simplify
from support.onnx_models import Net, assert_computes, kinds

TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]


def shared_weight(n, x):
    weight = n.constant(n.weights(4, 4, 1, 1))
    return [n.batch_norm(n.Conv(x, weight, strides=[step] * 2), 4) for step in (1, 2)]


def inner_output(n, x):
    y = n.conv(x, 4, 4)
    return [y, n.Mul(y, 2.0)]


def channels_last(n, x):
    def layer(x):
        y = n.Transpose(n.conv(n.Transpose(x, perm=TO_NCHW), 6, 6, 3), perm=TO_NHWC)
        return n.Add(y, n.weights(6))

    y = n.silu(layer(x))
    y = n.Add(x, layer(n.Pad(n.Slice(y, [1], [4], [1]), [0, 1, 0, 0, 0, 0, 0, 0])))
    y = n.Mul(y, n.Sigmoid(n.ReduceMean(y, axes=[1, 2])))
    return [n.Concat(y, n.Relu(y), axis=3)]


def classifier(n, x):
    y = n.Flatten(n.GlobalAveragePool(n.conv(x, 4, 8)))
    y = n.Relu(n.batch_norm(n.Gemm(y, n.weights(8, 5), n.weights(5)), 5))
    return [n.Gemm(y, n.weights(3, 5), n.weights(3), transB=1)]


def tokens(n, x):
    y = n.MatMul(n.Reshape(x, [2, 20, 6]), n.weights(6, 7))
    y = n.Add(y, n.MatMul(n.silu(n.Add(y, n.weights(7))), n.weights(7, 7)))
    return [y]


def signals(n, x):
    def layer(x, reads):
        return n.Conv(x, n.weights(4, reads, 3), pads=[1, 1])

    y = layer(n.Reshape(x, [2, 4, 30]), 4)
    y = n.Mul(n.Sigmoid(n.GlobalAveragePool(y)), y)
    wide = n.Resize(n.Slice(n.Pad(y, [0, 0, 2, 0, 0, 0]), [0], [15], [2]), "", [1.0, 1, 2])
    return [n.ReduceMean(layer(n.Concat(y, wide, axis=1), 8), axes=[-1], keepdims=0)]


def joined_features(n, x):
    pooled = n.Flatten(n.GlobalAveragePool(x))
    joined = n.Concat(n.MatMul(pooled, n.weights(4, 5)), pooled, axis=1)
    return [n.MatMul(n.Slice(joined, [2], [8], [1]), n.weights(6, 3))]


def padded_pool(value, kernel):
    return lambda n, x: [n.MaxPool(n.Pad(x, PAD, value), kernel_shape=[kernel] * 2)]


def guarded_softplus(gain, divisor, threshold):
    def build(n, x):
        scaled = n.Mul(x, gain) if gain else x
        soft = n.Div(n.Softplus(scaled), divisor) if gain else n.Softplus(x)
        return [n.Where(n.Greater(scaled, threshold), x, soft)]

    return build


def expanded(n, x):
    return n.Expand(n.GlobalAveragePool(x), [2, 4, 5, 6])


PAD = [0, 0, 1, 2, 0, 0, 0, 1]
SIMPLIFIED = {
    "shared weight": (shared_weight, "conv conv"),
    "inner output": (inner_output, "conv mul"),
    "conv with a bias": (lambda n, x: [n.batch_norm(n.conv(x, 4, 6, 3, group=2), 6)], "conv"),
    "subtracted and divided": (lambda n, x: [n.Div(n.Sub(1.0, n.conv(x, 4, 4)), 3.0)], "conv"),
    "reciprocal": (lambda n, x: [n.Div(1.0, n.Abs(n.conv(x, 4, 4)))], "conv abs div"),
    "infinite scale": (lambda n, x: [n.Div(n.conv(x, 4, 4), 0.0)], "conv div"),
    "per column": (lambda n, x: [n.Mul(n.conv(x, 4, 6), n.weights(6))], "conv mul"),
    "widening": (lambda n, x: [n.Mul(n.conv(x, 4, 1), n.weights(3, 1, 1))], "conv mul"),
    "grouped transposed": (
        lambda n, x: [n.batch_norm(n.ConvTranspose(x, n.weights(4, 3, 2, 2), group=2), 6)],
        "conv_transpose",
    ),
    "gemm": (
        lambda n, x: [
            n.batch_norm(
                n.Gemm(n.Flatten(x), n.weights(120, 3), n.weights(3), alpha=0.5, beta=2.0), 3
            )
        ],
        "reshape mat_mul add",
    ),
    "scaled matmul": (lambda n, x: [n.Div(n.MatMul(x, n.weights(6, 3)), 2.0)], "mat_mul"),
    "zero pad": (lambda n, x: [n.conv(n.Pad(x, PAD), 4, 4, 3)], "conv"),
    "other pad": (lambda n, x: [n.conv(n.Pad(x, PAD, 1.0), 4, 4, 3)], "pad conv"),
    "pad before a pool": (padded_pool(0.0, 3), "pad max_pool"),
    "pad that never wins": (padded_pool(-np.inf, 3), "max_pool"),
    "pad with the lowest float": (padded_pool(np.finfo("f").min, 3), "max_pool"),
    "pad that fills a window": (padded_pool(np.finfo("f").min, 2), "pad max_pool"),
    "open clip": (lambda n, x: [n.Clip(x, 0.0, np.inf), n.Clip(x, -np.inf, 1.0)], "max min"),
    "guarded softplus": (guarded_softplus(None, None, 20.0), "softplus"),
    "scaled softplus": (guarded_softplus(9.0, 9.0, 20.0), "mul softplus div"),
    "low guard": (guarded_softplus(None, None, 1.0), "constant softplus opaque opaque"),
    "unlike guard": (guarded_softplus(9.0, 2.0, 20.0), "constant mul softplus div opaque opaque"),
    "flattened mean": (
        lambda n, x: [n.ReduceMean(n.Reshape(x, [2, 4, 30]), axes=[2], keepdims=0)],
        "average_pool reshape",
    ),
    "mean of channel groups": (
        lambda n, x: [n.GlobalAveragePool(n.Reshape(x, [2, 2, 10, 6]))],
        "reshape average_pool",
    ),
    "expanded gate": (lambda n, x: [n.Sub(expanded(n, x), x)], "average_pool sub"),
    "expansion that sets the shape": (
        lambda n, x: [n.Mul(expanded(n, x), n.input(6))],
        "constant average_pool opaque mul",
    ),
    "signals": (
        signals,
        "reshape conv average_pool sigmoid mul pad slice resize concat conv average_pool reshape",
    ),
    "mean before padding": (lambda n, x: [n.conv(n.Sub(x, 0.5), 4, 4, 3)], "sub conv"),
    "duplicates": (
        lambda n, x: [n.Add(n.Sin(n.Mul(x, 2.0)), n.Sin(n.Mul(x, 2.0))), n.Mul(x, 3.0)],
        "mul opaque add mul",
    ),
    "views that cancel": (
        lambda n, x: [n.Reshape(n.Transpose(n.Transpose(n.Flatten(x))), [2, 4, 5, 6])],
        "",
    ),
    "channels last": (
        channels_last,
        "transpose conv sigmoid mul slice conv add average_pool sigmoid mul relu concat transpose",
    ),
}
LEGALIZED = {
    "classifier": (classifier, "conv average_pool conv relu conv reshape"),
    "tokens": (tokens, "reshape transpose conv add sigmoid mul conv add transpose reshape"),
    "joined features": (joined_features, "average_pool conv concat slice conv reshape"),
    "flattened map": (
        lambda n, x: [n.MatMul(n.Flatten(x), n.weights(120, 3))],
        "conv reshape",
    ),
    "flattened channels-last map": (
        lambda n, x: [n.MatMul(n.Flatten(n.Transpose(x, perm=TO_NHWC)), n.weights(120, 3))],
        "conv reshape",
    ),
    "vector": (
        lambda n, x: [n.MatMul(n.Reshape(x, [240]), n.weights(240, 3))],
        "reshape conv reshape",
    ),
    "weighted sum": (lambda n, x: [n.MatMul(x, n.weights(6, 1))], "mat_mul"),
    "groups": (lambda n, x: [n.conv(x, 4, 6, 3, group=2)], "conv"),
    "depth multiplier": (lambda n, x: [n.conv(x, 4, 8, 3, group=4)], "conv"),
    "wide groups": (
        lambda n, x: [n.conv(n.conv(x, 4, 96), 96, 48, 3, group=3)],
        "conv slice conv slice conv concat",
    ),
    "transposed groups": (
        lambda n, x: [n.ConvTranspose(x, n.weights(4, 3, 2, 2), n.weights(6), group=2)],
        "conv_transpose",
    ),
}


def rewritten(build, rewrite):
    net = Net()
    model = net.model(*build(net, net.input(2, 4, 5, 6)))
    graph = rewrite(from_onnx(model).graph)
    assert_computes(graph, model)
    assert kinds(rewrite(graph)) == kinds(graph)
    return graph


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("case", SIMPLIFIED)
def test_simplify(case):
    build, expected = SIMPLIFIED[case]
    assert kinds(rewritten(build, simplify)) == expected.split()


@pytest.mark.parametrize("case", LEGALIZED)
def test_legalize(case):
    build, expected = LEGALIZED[case]
    graph = rewritten(build, lambda graph: legalize()(simplify(graph)))
    assert kinds(graph) == expected.split()
    assert all(getattr(node.operator, "groups", 1) == 1 for node in graph.nodes)


@pytest.mark.parametrize(
    ("size", "steps", "kernel"),
    [((5, 5), (2, 4), (3, 2)), ((4, 5), (2, 2), (4, 3)), ((1, 3), (1, 1), (1, 3))],
)
def test_zeros_between_taps_become_a_dilation(size, steps, kernel):
    def build(n, x):
        weight = np.zeros((3, 4, *size), np.float32)
        taps = weight[..., :: steps[0], :: steps[1]]
        taps[...] = n.weights(*taps.shape)
        return [n.Conv(x, weight, pads=[2, 3, 1, 2], strides=[1, 2], dilations=[1, 2])]

    (node,) = rewritten(build, simplify).nodes
    assert node.operator.window.kernel == kernel


def test_random_operators_are_not_merged():
    net = Net()
    x = net.input(3, dtype=np.float32)
    graph = net.read(net.Sub(net.RandomNormalLike(x), net.RandomNormalLike(x)))
    assert kinds(simplify(graph)) == ["opaque", "opaque", "sub"]
