"""Weights, activations and sizes at the limits of float32 and of the file."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from axfuse import compiler
from support.compiling import assert_compiles, built, outputs_of, samples_for
from support.onnx_models import Net, run_source

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SHAPE = (1, 4, 6, 6)
GAINS = st.lists(
    st.sampled_from([1, 1, 0, 1e-44, 1e-40, 1e-20, 1e12, 1e30]), min_size=4, max_size=4
)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=50)
@given(
    st.lists(GAINS, min_size=4, max_size=4),
    st.sampled_from(["Relu", "Sigmoid", "HardSwish", "Identity"]),
    st.sampled_from([1, 4]),
    st.sampled_from(["auto", "int16"]),
)
def test_whatever_float32_can_run_compiles(gains, activation, group, precision):
    inputs, weights, biases, later = np.float32(gains)[..., None, None]
    net = Net()
    weight = net.weights(4, 4 // group, 3, 3) * weights[:, None]
    x = net.Conv(net.input(*SHAPE), weight, net.weights(4) * biases.ravel(), group=group)
    model = net.model(net.Conv(net.node(activation, x), net.weights(4, 4, 1, 1) * later))
    samples = [(x * inputs,) for (x,) in samples_for(model)]
    assume(
        all(
            np.isfinite(run_source(net.model(x, model.graph.output[0].name), y)[i]).all()
            for y in samples
            for i in (0, 1)
        )
    )
    assert np.isfinite(outputs_of(built(model, samples, precision=precision), samples[0])).all()


def test_the_lowest_float_shuts_channels_out_of_a_softmax():
    net = Net()
    mask = np.float32([np.finfo(np.float32).min] * 4 + [0] * 12)[:, None, None]
    assert_compiles(
        net.model(net.Softmax(net.Add(net.conv(net.input(*SHAPE), 4, 16), mask), axis=1))
    )


def test_a_dead_filter():
    net = Net()
    weight = net.weights(4, 4, 3, 3)
    weight[1] = 1e-40
    x = net.batch_norm(net.Conv(net.input(*SHAPE), weight), 4)
    x = net.PRelu(x, np.float32([1.5, -0.5] * 2)[:, None, None])
    assert_compiles(net.model(net.conv(x, 4, 4)))


def test_a_long_run_of_activations_is_split():
    net = Net()
    x = net.conv(net.input(*SHAPE), 4, 4)
    for _ in range(50):
        x = net.Mul(net.Tanh(x), 1.05)
    assert_compiles(net.model(net.conv(x, 4, 4)), share=0.3)


def test_a_concat_of_very_many_tensors_is_split():
    net = Net()
    parts = [net.conv(net.input(*SHAPE, name=name), 4, 1) for name in "ab"]
    assert_compiles(net.model(net.conv(net.Concat(*parts * 550, axis=1), 1100, 2)))


def test_a_large_dense_layer_takes_a_few_times_its_size():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 128, 128), 3, 32, 3))
    x = net.Flatten(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]))
    model = net.model(net.MatMul(x, net.weights(32 * 64 * 64, 32) / 400))
    tracemalloc.start()
    compiler.quantize(model, samples_for(model, 8))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * model.ByteSize()


def test_a_model_that_can_never_run_is_refused():
    net = Net()
    x = net.conv(net.input(*SHAPE), 4, 4)
    past_the_end = net.Add(net.ArgMax(net.Flatten(x), axis=1), 99)
    model = net.model(net.Gather(net.weights(3), past_the_end))
    with pytest.raises(compiler.CompileError, match="fails on a calibration sample"):
        built(model, samples_for(model))


def test_an_output_of_1000_keeps_its_variation():
    net = Net()
    model = net.model(net.Add(net.conv(net.input(*SHAPE), 4, 4), 1000.0))
    samples = samples_for(model)
    found = outputs_of(built(model, samples), samples[0])
    np.testing.assert_allclose(found, run_source(model, samples[0]), atol=0.1, rtol=0)


@pytest.mark.parametrize("is_broken", [False, True])
def test_behind_a_selection_only_a_broken_model_raises_the_alarm(is_broken, recwarn):
    net = Net()
    x = net.conv(net.input(1, 4, 24, 24), 4, 16, 3)
    weight = net.weights(16, 32, 1, 1) / 6
    if is_broken:  # Two huge weights cancel, and leave no codes for the others.
        weight[:, 0], weight[:, 16] = 3000, -3000
    x = net.Conv(net.Concat(x, x, axis=1), weight)
    rows = net.Transpose(net.Reshape(x, [16, -1]))
    _, best = net.TopK(net.ReduceMax(rows, axes=[1], keepdims=0), [300], results=2)
    model = net.model(net.MatMul(net.Gather(rows, best), net.weights(16, 16)))
    compiler.quantize(model, samples_for(model), compiler.CompilerConfig(precision="int8"))
    assert any("COLLAPSED" in str(x.message) for x in recwarn) == is_broken
