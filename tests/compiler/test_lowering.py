"""Each kind of device layer, against onnxruntime on the float model."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from axfuse import compiler
from axfuse.compiler.quantization.transposed import as_blockwise
from axfuse.ir.dialects.tensor.spatial import ConvTranspose
from axfuse.ir.dialects.tensor.windows import Window
from support.networks import Network, run_float, run_reference, segments_of

PER_CHANNEL = np.linspace(-2, 3, 8).reshape(8, 1, 1)


def silu(net, x):
    return net.Mul(x, net.Sigmoid(x))


def transposed(kernel, **attributes):
    def block(net, x):
        weight = net.random.normal(0, 0.2, (8, 8, *kernel))
        y = net.ConvTranspose(x, weight, PER_CHANNEL.ravel() / 4, **attributes)
        return net.PRelu(y, PER_CHANNEL / 3)

    return block


def resized(factor, mode, coordinates):
    scales = [1.0, 1.0, factor, factor]
    return lambda net, x: net.Resize(
        x, "", scales, mode=mode, coordinate_transformation_mode=coordinates
    )


def excited(net, x):
    gate = net.HardSigmoid(net.conv(net.GlobalAveragePool(x), 8, 8, 1))
    return net.Mul(silu(net, net.conv(x, 8, 8)), gate)


def shared_sum(net, x):
    y = net.conv(x, 8, 8)
    return net.Add(net.Tanh(y), net.conv(y, 8, 8))


BLOCKS = {
    "silu": (lambda net, x: silu(net, net.conv(x, 8, 8, strides=[2, 2])), "conv"),
    "dilated": (lambda net, x: net.conv(x, 8, 8, dilations=[2, 1], pads=[2, 0, 1, 3]), "conv"),
    "depthwise": (lambda net, x: net.Clip(net.conv(x, 8, 8, group=8), 0.0, 0.5), "conv"),
    "residual": (lambda net, x: net.Add(x, silu(net, net.conv(x, 8, 8))), "conv"),
    "two branches": (
        lambda net, x: net.Relu(net.Add(*(silu(net, net.conv(x, 8, 8)) for _ in range(2)))),
        "conv conv",
    ),
    "shared sum": (shared_sum, "conv map conv"),
    "excited": (excited, "average_pool conv conv map"),
    "map": (lambda net, x: net.Gelu(net.Mul(x, PER_CHANNEL)), "map"),
    "spatial gate": (lambda net, x: net.Mul(x, net.Sigmoid(net.conv(x, 8, 1))), "conv map"),
    "max pool": (
        lambda net, x: net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        "max_pool",
    ),
    "average pool": (
        lambda net, x: net.Tanh(
            net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
        ),
        "average_pool",
    ),
    "concat and slice": (
        lambda net, x: net.Slice(net.Concat(x, net.conv(x, 8, 8), axis=1), [3], [11], [1]),
        "conv concat channels",
    ),
    "crop": (lambda net, x: net.Slice(x, [1, 2], [7, 9], [2, 3]), "sample sample"),
    "pad": (lambda net, x: net.Pad(x, [0, 0, 1, 2, 0, 0, 3, 0], 5.0), "map sample"),
    "nearest": (resized(3.0, "nearest", "half_pixel"), "sample"),
    "linear": (resized(3.0, "linear", "half_pixel"), "interpolate"),
    "aligned": (resized(2.0, "linear", "align_corners"), "interpolate"),
    "upsampling": (transposed((2, 2), strides=[2, 2]), "conv depth_to_space"),
    "overlapping": (
        transposed((3, 4), strides=[2, 3], pads=[1, 1, 1, 0], output_padding=[1, 0]),
        "conv depth_to_space sample",
    ),
}


@pytest.mark.parametrize("block", BLOCKS)
def test_a_block_between_convolutions(block):
    make, kinds = BLOCKS[block]
    net = Network(x=(1, 3, 10, 12))
    x = net.LeakyRelu(net.conv("x", 3, 8), alpha=0.3)
    # The second output keeps the block's own work out of the first Conv.
    model, samples = net.model(net.conv(make(net, x), 8, 5, 1), x), net.samples()
    quantized = compiler.quantize(model, samples)

    (segment,) = segments_of(quantized)
    assert [node.operator.kind() for node in segment.program.nodes[1:-1]] == kinds.split()
    reference = run_reference(quantized, *samples[0])
    for actual, expected in zip(reference, run_float(model, *samples[0]), strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.02 * np.ptp(expected))


@settings(max_examples=200)
@given(st.data())
def test_a_transposed_convolution_by_blocks(data):
    def sizes(count, low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * count))

    window = Window(sizes(2, 1, 4), sizes(2, 1, 3), sizes(4, 0, 4), sizes(2, 1, 2))
    random = np.random.default_rng(0)
    weight, x = random.normal(size=(2, 3, *window.kernel)), random.normal(size=(1, 2, 4, 5))
    operator = ConvTranspose(weight, random.normal(size=3), window, 1, sizes(2, 0, 2))
    _, height, width = operator.output_size(2, 4, 5)
    assume(min(height, width) > 0)

    blockwise = as_blockwise(operator, 2, 4, 5)
    blocks = blockwise.conv(x)[0]
    _, rows, columns = blocks.shape
    laid = blocks.reshape(*window.strides, 3, rows, columns).transpose(2, 3, 0, 4, 1)
    top, left = blockwise.corner
    result = laid.reshape(3, rows * window.strides[0], -1)[:, top:, left:][:, :height, :width]
    np.testing.assert_allclose(result, operator(x)[0], atol=1e-12)


def test_buffers_are_padded_for_the_device():
    net = Network(image=(1, 3, 30, 30), features=(1, 18, 15, 15))
    x = net.Concat(net.conv("image", 3, 8, strides=[2, 2]), net.conv("features", 18, 8), axis=1)
    model = net.model(net.conv(x, 16, 255, 1, name="head"))
    (segment,) = segments_of(compiler.quantize(model, net.samples()))
    buffers = {info.name: info for info in (*segment.inputs, *segment.outputs)}
    assert buffers["image"].shape == (1, 32, 32, 4)
    assert buffers["image"].padding == ((0, 0), (1, 1), (1, 1), (0, 1))
    assert buffers["features"].shape == (1, 15, 15, 20)
    assert buffers["head"].shape == (1, 15, 15, 256)
    assert buffers["head"].scale.shape == (255,)


def test_a_tensor_that_passes_an_island_is_rounded_once():
    net = Network(x=(1, 3, 16, 16))
    skip = net.Relu(net.conv("x", 3, 16), name="skip")
    model = net.model(net.conv(net.Concat(skip, net.Sin(skip), axis=1), 32, 16))
    first, second = segments_of(compiler.quantize(model, net.samples()))
    (given,), (taken,) = first.outputs, [info for info in second.inputs if info.name == "skip"]
    assert given.quantization == taken.quantization
