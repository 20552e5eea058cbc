"""Inputs on which int8 quantization goes wrong in silence."""

import numpy as np
import pytest

from axfuse import compiler
from support.networks import Network, run_float, run_reference, segments_of

SHAPE = (1, 3, 16, 16)


def both(model, calibration, *inputs):
    """The first output in int8 and in float, for `inputs` or else the first sample."""
    quantized, inputs = compiler.quantize(model, calibration), inputs or calibration[0]
    assert segments_of(quantized)
    return run_reference(quantized, *inputs)[0], run_float(model, *inputs)[0]


def pointwise_conv(net, x, weight, bias):
    return net.Conv(x, np.array(weight, float)[..., None, None], np.array(bias, float))


def test_scores_survive_beside_boxes():
    net = Network(x=SHAPE)
    boxes = net.Mul(net.Relu(net.conv("x", 3, 4)), 320.0)
    scores = net.Sigmoid(net.conv("x", 3, 6))
    actual, expected = both(net.model(net.Concat(boxes, scores, axis=1)), net.samples())
    np.testing.assert_allclose(actual[:, :4], expected[:, :4], atol=8)
    np.testing.assert_allclose(actual[:, 4:], expected[:, 4:], atol=0.01)


@pytest.mark.parametrize(
    "tail",
    [
        lambda n, y: n.Log(n.Softplus(y)),
        lambda n, y: n.Log(n.Reciprocal(n.Reshape(n.Softplus(y), [1, -1]))),
        lambda n, y: n.Log(n.Pow(n.Softplus(y), -0.5)),
        lambda n, y: n.Div(y, n.Sqrt(n.Add(n.Mul(y, y), 0.1))),
    ],
)
def test_a_divisor_or_logarithm_is_not_rounded_to_zero(tail):
    net = Network(x=(1, 1, 16, 16))
    y = pointwise_conv(net, "x", [[8], [-8]], [0, 0])
    ramp = np.linspace(-1, 1, 256, dtype=np.float32).reshape(1, 1, 16, 16)
    actual, expected = both(net.model(tail(net, y)), [(ramp,)])
    np.testing.assert_allclose(actual, expected, atol=0.2)


@pytest.mark.parametrize("background", [-3.0, -9.0, -40.0])
def test_confidence_survives_calibration_with_no_objects(background):
    net = Network(x=SHAPE)
    # One Conv gives boxes and logits, which part only after a reshape.
    weight = [[300, 0, 0], [0, 3.9 - background, 0], [0, 0, 3.9 - background]]
    rows = net.Reshape(pointwise_conv(net, "x", weight, [0, background, background]), [1, 3, -1])
    scores = net.Sigmoid(net.Slice(rows, [1], [3], [1]))
    model = net.model(scores, net.Slice(rows, [0], [1], [1]))
    empty = net.random.integers(0, 20, (4, *SHAPE)).astype(np.float32) / 255
    actual, expected = both(model, empty, np.ones(SHAPE, np.float32))
    np.testing.assert_allclose(expected, 0.98, atol=0.001)
    np.testing.assert_allclose(actual, expected, atol=0.005)


@pytest.mark.parametrize("upsampled", [False, True])
def test_logits_keep_their_positive_tail_when_the_sigmoid_was_cut_off(upsampled):
    net = Network(x=SHAPE)
    y = pointwise_conv(net, "x", 13 * np.eye(3), [-9] * 3)
    model = net.model(net.Resize(y, "", [1.0, 1, 2, 2], mode="linear") if upsampled else y)
    empty = net.random.integers(0, 20, (4, *SHAPE)).astype(np.float32) / 255
    actual, expected = both(model, empty, np.ones(SHAPE, np.float32))
    np.testing.assert_allclose(actual, expected, atol=0.05)


def test_tiny_weights_leave_a_large_bias_whole():
    net = Network(x=SHAPE)
    model = net.model(
        net.Conv("x", net.random.normal(0, 1e-7, (4, 3, 3, 3)), [5.0, -5.0, 4.0, 0.0])
    )
    np.testing.assert_allclose(*both(model, net.samples()), atol=0.03)


@pytest.mark.filterwarnings("ignore:.*never varied")
@pytest.mark.parametrize("level", [0, 1])
def test_a_tensor_that_is_always_zero(level):
    net = Network(x=SHAPE)
    dead = net.Relu(pointwise_conv(net, "x", np.zeros((4, 3)), [0, 0, -1, -1]))
    model = net.model(net.conv(dead, 4, 4), dead)
    samples = net.samples(low=-level, high=level)
    for info in segments_of(compiler.quantize(model, samples))[0].outputs:
        assert np.all(np.isfinite(info.scale) & (info.scale > 0))
    np.testing.assert_allclose(*both(model, samples), atol=0.003)


@pytest.mark.parametrize("bounds", [(0.2, 0.6), (-0.7, -0.3), (-0.2, 0.4)])
def test_clipping_inside_the_codes(bounds):
    net = Network(x=SHAPE)
    model = net.model(net.conv(net.Clip(net.conv("x", 3, 4), *bounds), 4, 4, 1))
    np.testing.assert_allclose(*both(model, net.samples()), atol=0.02)


PADDED = {
    "conv": lambda net, x: net.conv(x, 3, 3),
    "pool": lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "counting pool": lambda net, x: net.AveragePool(
        x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1
    ),
    "pad": lambda net, x: net.MaxPool(net.Pad(x, [0, 0, 2, 2, 0, 0, 2, 2]), kernel_shape=[2, 2]),
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("layer", PADDED)
def test_padding_is_real_zero(layer, sign):
    net = Network(x=SHAPE)
    x = pointwise_conv(net, "x", np.eye(3), [3 * sign] * 3)
    model = net.model(net.conv(PADDED[layer](net, x), 3, 3, 1))
    np.testing.assert_allclose(*both(model, net.samples()), atol=0.08)


@pytest.mark.filterwarnings("ignore:.*never varied")
def test_products_that_saturate_sixteen_bits():
    net = Network(x=SHAPE)
    model = net.model(pointwise_conv(net, "x", [[-81, -80, 127]], [0]))
    x = np.broadcast_to(np.float32([210, 198, 234])[:, None, None], SHAPE)
    quantized = compiler.quantize(model, [x])
    (segment,) = segments_of(quantized)
    codes = segment.inputs[0].quantization.quantize(x.transpose(0, 2, 3, 1))
    assert (segment.program.nodes[0].operator.accumulate(codes) == -3132).all()
    np.testing.assert_allclose(quantized(x), -3132, atol=segment.outputs[0].scale / 2)


@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf, 3e38])
def test_a_sample_that_is_not_finite_is_named(fault):
    net = Network(x=SHAPE)
    model, samples = net.model(net.Conv("x", np.full((4, 3, 3, 3), 9.0))), net.samples()
    samples[2][0][0, 1, 5, 5] = fault
    with pytest.raises(compiler.CompileError, match=r"sample 2\b.*NaN"):
        compiler.quantize(model, samples)


@pytest.mark.parametrize("white", [1, 255])
def test_bytes_quantize_with_no_loss_and_their_range_is_recorded(white):
    net = Network(x=SHAPE)
    dim = net.random.integers(10, 52, (4, *SHAPE)).astype(np.float32) / (255 / white)
    quantized = compiler.quantize(net.model(net.conv("x", 3, 4)), dim)
    (info,) = segments_of(quantized)[0].inputs
    assert (info.scale, info.zero_point) == (np.float32(white / 255), -128)
    assert quantized.model.compilation["input_ranges"] == {"x": [dim.min(), dim.max()]}


ON_THE_WAY = {
    "a global pool": lambda net, x: net.GlobalAveragePool(x),
    "a join and a pool": lambda net, x: net.AveragePool(
        net.Slice(net.Concat(x, x, axis=1), [1], [3], [1]), kernel_shape=[2, 2]
    ),
    "interpolation": lambda net, x: net.Resize(x, "", [1.0, 1, 2, 2], mode="linear"),
    "nothing": lambda net, x: x,
    "a gate": lambda net, x: net.Mul(x, net.Sigmoid(net.GlobalMaxPool(x))),
}


@pytest.mark.parametrize("between", ON_THE_WAY)
def test_a_channel_that_was_quiet_in_calibration_can_still_fire(between):
    net = Network(x=SHAPE)
    first = net.conv("x", 3, 4)  # A network's first layers have their peaks clipped on purpose.
    x = net.Relu(pointwise_conv(net, "x", [[4, 0, 0], [0, 4, 0]], [0, -2]))
    model = net.model(pointwise_conv(net, ON_THE_WAY[between](net, x), [[1, 1]], [0]), first)
    samples = net.samples(low=0)
    for (sample,) in samples:
        sample[:, 1] *= 0.51
    unseen = np.float32([0.1, 0.7, 0])[:, None, None] * np.ones(SHAPE, np.float32)
    np.testing.assert_allclose(*both(model, samples, unseen), atol=0.04)


def test_only_the_first_segment_counts_as_early():
    net = Network(x=SHAPE, z=SHAPE)
    x = net.Sin(net.conv(net.Relu(net.conv(net.Relu(net.conv("x", 3, 3)), 3, 3)), 3, 3))
    # The second segment starts with a quiet channel, which clipping would silence.
    weight = [[0, 0, 0, 4, 0, 0], [0, 0, 0, 0, 4, 0]]
    y = net.Relu(pointwise_conv(net, net.Concat(x, "z", axis=1), weight, [0, -2]))
    y = pointwise_conv(net, net.Relu(pointwise_conv(net, y, [[1, 1]], [0])), [[1]], [0])
    samples = net.samples(low=0)
    for _, z in samples:
        z[:, 1] *= 0.51
    unseen = np.float32([0.1, 0.7, 0])[:, None, None] * np.ones(SHAPE, np.float32)
    np.testing.assert_allclose(*both(net.model(y), samples, unseen, unseen), atol=0.04)


@pytest.mark.parametrize("groups", [1, 4])
def test_channels_of_very_different_sizes_keep_their_precision(groups):
    net = Network(x=SHAPE)
    sizes = np.array([1e-3, 1, 30, 1e3])[:, None, None]
    x = net.Relu(net.Mul(net.conv("x", 3, 4), sizes))
    weight = net.random.normal(0, 0.3, (4, 4 // groups, 3, 3))
    y = net.Conv(x, weight / (sizes[:, None] if groups > 1 else sizes), group=groups)
    actual, expected = both(net.model(y), net.samples())
    np.testing.assert_allclose(actual, expected, atol=0.02 * np.ptp(expected))


def test_the_bias_makes_up_for_rounded_weights():
    net = Network(x=(1, 256, 8, 8))
    # All weights but the first round down to zero, which would lose a third of the result.
    model = net.model(pointwise_conv(net, "x", [[1] + [0.002] * 255], [0]))
    actual, expected = both(model, net.samples(low=0))
    assert abs(np.mean(actual - expected)) < 0.005
