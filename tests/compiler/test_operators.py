"""Data movement and rarer operators between two layers, which must not split a segment."""

import numpy as np
import pytest

from axfuse import compiler
from support.compiling import assert_compiles
from support.onnx_models import Net, kinds, run_source

SHAPE = (1, 8, 6, 6)


def moved(n, x, shape, order, result):
    return n.Reshape(n.Transpose(n.Reshape(x, shape), perm=order), result)


def shuffle_by_gathers(n, x):
    """As FastestDet writes it."""
    y = moved(n, x, [4, 2, 36], [1, 0, 2], [2, -1, 4, 6, 6])
    return n.Concat(n.Gather(y, 1, axis=0), n.Gather(y, 0, axis=0), axis=1)


def interleaved(n, x):
    halves = (n.Unsqueeze(y, [2]) for y in n.Split(x, axis=1, num_outputs=2, results=2))
    return n.Reshape(n.Concat(*halves, axis=2), SHAPE)


def focus(n, x):
    corners = [n.Slice(x, [i, j], [6, 6], [2, 3], [2, 2]) for i in (0, 1) for j in (0, 1)]
    return n.Concat(*corners, axis=1)


def signal(n, x):
    y = n.Conv(n.Reshape(x, [1, 8, 36]), n.weights(8, 4, 3) / 3, group=2, strides=[2])
    return n.Unsqueeze(n.AveragePool(n.MaxPool(y, kernel_shape=[2]), kernel_shape=[3]), [2])


def resized(mode, factor):
    return lambda n, x: n.Resize(x, "", [1.0, 1.0, factor, factor], mode=mode)


SHUFFLES = {
    "transposed": lambda n, x: moved(n, x, [1, 2, 4, 6, 6], [0, 2, 1, 3, 4], SHAPE),
    "flattened": lambda n, x: moved(n, x, [2, 4, 36], [1, 0, 2], SHAPE),
    "gathers": shuffle_by_gathers,
    "indices": lambda n, x: n.Gather(x, [7, 0, 0, 3, -2], axis=1),
    "stepped": lambda n, x: n.Slice(x, [-1], [-99], [1], [-2]),
    "interleaved": interleaved,
}
CASES = SHUFFLES | {
    "pixel shuffle": lambda n, x: moved(
        n, x, [1, 2, 2, 2, 6, 6], [0, 1, 4, 2, 5, 3], [1, 2, 12, 12]
    ),
    "depth to space": lambda n, x: n.DepthToSpace(x, blocksize=2, mode="CRD"),
    "space to depth": lambda n, x: n.SpaceToDepth(x, blocksize=2),
    "focus": focus,
    "signal": signal,
    **{
        x: lambda n, y, x=x: n.Pad(y, [0, 0, 2, 1, 0, 0, 0, 2], mode=x) for x in ("reflect", "edge")
    },
    **{f"{x} {k}": resized(x, k) for x in ("nearest", "linear", "cubic") for k in (0.7, 1.5)},
    **{
        f"{kind} over {axes}": lambda n, x, kind=kind, axes=axes: n.node(kind, x, axes)
        for kind in ("ReduceMean", "ReduceMax", "ReduceSum")
        for axes in ([1], [2], [2, 3])
    },
    "instance norm": lambda n, x: n.InstanceNormalization(x, *n.weights(2, 8)),
    "group norm": lambda n, x: n.GroupNormalization(x, *n.weights(2, 8), num_groups=2),
    "exp": lambda n, x: n.Exp(n.Tanh(x)),
    "root": lambda n, x: n.Sqrt(n.Abs(x)),
    "power": lambda n, x: n.Pow(n.Sigmoid(x), 1.5),
    "division": lambda n, x: n.Div(x, n.Add(n.Abs(x), 1.0)),
}


def between_layers(build):
    net = Net(21)
    y = build(net, net.conv(net.input(*SHAPE), 8, 8, 3))
    (shape,) = (x.shape for x in run_source(net.model(y), [np.ones(SHAPE, np.float32)]))
    return net.model(net.conv(y, shape[1], 256, 3))


@pytest.mark.parametrize("case", CASES)
def test_it_stays_on_the_device(case):
    model = between_layers(CASES[case])
    assert_compiles(model)
    assert compiler.check(model).device_mac_share == 1


@pytest.mark.parametrize("case", ["transposed", "flattened", "gathers"])
def test_a_shuffle_folds_into_the_next_weights(case):
    (region,) = compiler.check(between_layers(SHUFFLES[case])).regions.values()
    assert kinds(region) == ["conv", "conv"]


def test_a_divisor_near_0_goes_to_the_host_and_says_why():
    placement = compiler.check(between_layers(lambda n, x: n.Div(n.Relu(x), x)))
    assert "int8 cannot hold" in str(placement)
