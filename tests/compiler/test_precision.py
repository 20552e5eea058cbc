"""Which tensors get 16 bits, and what that buys."""

import warnings
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from axfuse import compiler
from axfuse.compiler import CompilerConfig
from axfuse.compiler.calibration.borders import without_borders
from axfuse.compiler.precision.gradients import backpropagate
from axfuse.ir import evaluate, from_onnx
from support.compiling import outputs_of, samples_for, snr_db
from support.networks import segments_of
from support.onnx_models import Net, run_source

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def chain(cancelling=0.0):
    """The layer `touchy` takes the small difference of two large channels."""
    net = Net()
    weight = net.weights(8, 4, 1, 1) / 2
    x = net.conv(net.input(1, 4, 12, 12), 4, 4, 3, name="stem")
    weight[1] = weight[0] + net.weights(4, 1, 1) / (cancelling or 1) / 2
    x = net.Conv(x, weight, name="before")
    weight = net.weights(8, 8, 1, 1) / 3
    weight[:, :2] += np.float32([cancelling, -cancelling])[:, None, None]
    x = net.Relu(net.Conv(x, weight, name="touchy"))
    for number in range(3):
        x = net.Relu(net.Conv(x, net.weights(8, 8, 3, 3) / 6, name=f"body/{number}"))
    weight = net.weights(8, 8, 3, 3) / 6
    return net.model(net.Conv(x, weight - weight.mean(axis=(2, 3), keepdims=True), name="head"))


def compiled(model, **settings):
    """The quantized model, and its signal to noise on samples that it has not seen."""
    samples = samples_for(model, 24)
    quantized, unseen = (
        compiler.quantize(model, samples[8:], CompilerConfig(**settings)),
        samples[:8],
    )
    expected = [run_source(model, x) for x in unseen]
    return quantized, snr_db(expected, [outputs_of(quantized, x) for x in unseen])


def buffer_dtypes(quantized):
    return {x.dtype.name for y in segments_of(quantized) for x in (*y.inputs, *y.outputs)}


def test_auto_leaves_a_healthy_model_in_int8():
    report = compiled(chain())[0].report
    assert (report.int16_mac_share, list(report.widenings)) == (0, [])
    assert (report.segments, report.device_mac_share) == (1, 1)


def test_auto_widens_only_what_would_ruin_the_outputs():
    model = chain(100)
    with pytest.warns(UserWarning, match="min_snr_db"):
        _, narrow = compiled(model, precision="int8")
    quantized, wide = compiled(model)
    assert wide > max(18, narrow + 6)
    assert 0 < quantized.report.int16_mac_share < 0.2
    assert buffer_dtypes(quantized) == {"int8"}
    best = max(quantized.report.widenings, key=lambda x: x.gain_db)
    assert best.name in str(quantized.report) and ("touchy" in best.name or "before" in best.name)


def test_high_effort_is_a_stricter_auto():
    assert compiled(chain(15), effort="high")[1] > compiled(chain(15))[1] + 2


def test_int16_widens_everything():
    quantized, found = compiled(chain(), precision="int16")
    assert found > 60 and quantized.report.int16_mac_share == 1
    assert buffer_dtypes(quantized) == {"int16"}


def test_overrides_name_layers():
    quantized, _ = compiled(chain(), precision="int8", precision_overrides={"body/1": "int16"})
    layers = segments_of(quantized)[0].program.nodes
    assert [x.operator.name for x in layers if x.operator.weight.itemsize == 2] == ["body/1"]
    with pytest.raises(compiler.CompileError, match=r"precision_overrides.*nose"):
        compiler.check(chain(), CompilerConfig(precision_overrides={"nose*": "int16"}))


@pytest.mark.parametrize(("goal", "on_device"), [(35, True), (55, True), (110, False)])
def test_min_snr_is_reached_with_16_bits_first(goal, on_device):
    warnings.filterwarnings("ignore", "nothing in this model")
    quantized, found = compiled(chain(), min_snr_db=goal)
    assert found > goal - 3
    assert (quantized.report.device_mac_share == 1) == on_device


def test_the_report_warns_of_a_goal_that_is_not_reached():
    report = compiled(chain(), min_snr_db=35)[0].report
    assert not report.warning
    assert "min_snr_db=200 is not reached" in replace(report, min_snr_db=200).warning


@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "int4"},
        {"min_snr_db": float("nan")},
        {"precision_overrides": {"x": "float"}},
        {"target": "metis", "precision": "int16"},
    ],
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(compiler.CompileError, match=list(settings)[-1]):
        CompilerConfig(**settings)


@pytest.mark.parametrize(("precision", "version"), [("auto", "1.0"), ("int16", "2.0")])
def test_only_a_file_with_new_layers_gets_the_new_version(precision, version, tmp_path):
    model, config = chain(), CompilerConfig(precision=precision)
    path = compiler.build(model, tmp_path / "m.axm", calibration=samples_for(model), config=config)
    with zipfile.ZipFile(path) as archive:
        assert f'"{version}"' in archive.read("manifest.toml").decode()


def test_gradients_match_finite_differences():
    net = Net()
    x = net.silu(net.conv(net.input(1, 4, 6, 6), 4, 4, 3, strides=[2, 2]))
    x = net.Concat(
        net.MaxPool(x, kernel_shape=[2, 2]), net.AveragePool(x, kernel_shape=[2, 2]), axis=1
    )
    x = net.ConvTranspose(net.Resize(x, "", [1.0, 1, 2, 2], mode="linear"), net.weights(8, 3, 2, 2))
    graph = from_onnx(net.model(net.Softmax(net.Transpose(net.Mul(x, x)), axis=2)))
    point, step, seed = (
        net.weights(1, 4, 6, 6) / 4,
        net.weights(1, 4, 6, 6),
        net.weights(5, 5, 3, 1),
    )
    values = [*graph.inputs, *graph.producers]
    tensors = dict(zip(values, evaluate(graph.between(graph.inputs, values), point), strict=True))
    gradient = dict(backpropagate(graph, tensors, {graph.outputs[0]: seed}))[graph.inputs[0]]
    above, below = (np.vdot(evaluate(graph, point + k * step)[0], seed) for k in (1e-3, -1e-3))
    assert np.vdot(gradient, step) == pytest.approx((above - below) / 2e-3, rel=0.03)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_a_letterbox_s_border_does_not_judge_the_model(order):
    photo = np.random.default_rng(0).random((1, 3, 6, 10), np.float32)
    boxed = np.pad(photo, [(0, 0), (0, 0), (1, 3), (0, 0)], constant_values=114).transpose(order)
    expected = photo[:, :, [5, 0, 1, 2, 3, 4, 5, 0, 1, 2]].transpose(order)
    np.testing.assert_array_equal(without_borders(boxed), expected)
    for plain in (photo, np.ones_like(photo)):
        assert without_borders(plain) is plain
