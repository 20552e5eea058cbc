"""QDQ models from onnxruntime's quantizer, judged by onnxruntime's run of them."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as ort

from axfuse import compiler
from axfuse.ir.dialects.device import layers
from axfuse.ir.dialects.device.boundary import DeviceSegment
from axfuse.runtime import op
from support.onnx_models import Net, run_source

SAMPLES = np.random.default_rng(0).random((8, 1, 3, 16, 16), np.float32)
INT8, UINT8 = ort.QuantType.QInt8, ort.QuantType.QUInt8


class Reader(ort.CalibrationDataReader):
    def __init__(self):
        self.samples = iter(SAMPLES)

    def get_next(self):
        return next(({"in0": x} for x in self.samples), None)


@pytest.fixture
def quantized(tmp_path):
    def quantize(model, **options):
        onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "float.onnx")
        ort.quantize_static(tmp_path / "float.onnx", tmp_path / "qdq.onnx", Reader(), **options)
        return onnx.load(tmp_path / "qdq.onnx")

    return quantize


def classifier():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 16, 16), 3, 8, 3))
    x = net.Add(x, net.Clip(net.conv(x, 8, 8, 3, group=8), 0.0, 1.0))
    x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.Relu(net.conv(net.Concat(x, net.conv(x, 8, 8), axis=1), 16, 16))
    x = net.Flatten(net.GlobalAveragePool(x))
    return net.model(net.Gemm(x, net.weights(16, 10), net.weights(10)))


def detector():
    net = Net()
    x = net.silu(net.conv(net.silu(net.conv(net.input(1, 3, 16, 16), 3, 16, 3)), 16, 16, 3))
    boxes, logits = (net.Reshape(net.conv(x, 16, n), [1, n, -1]) for n in (4, 3))
    return net.model(net.Concat(net.Mul(boxes, 300.0), net.Sigmoid(logits), axis=1))


def constants(model):
    return {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}


def steps_apart(model, compiled):
    """The largest difference from onnxruntime, in steps of the output's scale."""
    (last,) = (x for x in model.graph.node if x.output[0] == model.graph.output[0].name)
    gap = max(np.abs(compiled(x) - run_source(model, [x])[0]).max() for x in SAMPLES)
    return gap / constants(model)[last.input[1]]


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", [INT8, UINT8])
@pytest.mark.parametrize("data", [None, SAMPLES], ids=["no data", "data"])
def test_scales_and_weights_are_kept(quantized, per_channel, activations, data, tmp_path):
    model = quantized(classifier(), per_channel=per_channel, activation_type=activations)
    compiled = op.load(compiler.build(model, tmp_path / "m.axm", calibration=data))
    assert compiler.check(model).device_mac_share == 1
    assert steps_apart(model, compiled) <= 1.01

    steps = [node.operator for node in compiled.model.graph.nodes]
    (segment,) = (step for step in steps if isinstance(step, DeviceSegment))
    held = constants(model)
    np.testing.assert_allclose(segment.inputs[0].scale, held["in0_scale"], rtol=1e-6)
    shift = 128 if activations == UINT8 else 0
    assert np.all(segment.inputs[0].zero_point == int(held["in0_zero_point"]) - shift)
    conv = next(x.operator for x in segment.program.nodes if isinstance(x.operator, layers.Conv))
    theirs = held["constant0_quantized"].transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(conv.weight, theirs)


def test_unsigned_weights_are_rounded_again(quantized):
    model = quantized(classifier(), activation_type=UINT8, weight_type=UINT8)
    assert steps_apart(model, compiler.quantize(model, None)) <= 3


def test_a_quantized_tail_runs_in_float(quantized):
    source = detector()
    model = quantized(source, per_channel=True)
    compiled = compiler.quantize(model, None)
    assert steps_apart(model, compiled) <= 2.01  # SiLU is rounded once here, and thrice there.
    # One scale for boxes and scores turns every score of the QDQ model into 0.
    assert not run_source(model, SAMPLES[:1])[0][:, 4:].any()
    scores = run_source(source, SAMPLES[:1])[0][:, 4:]
    np.testing.assert_allclose(compiled(SAMPLES[0])[:, 4:], scores, atol=0.02)


def test_ranges_are_derived_between_quantized_layers(quantized):
    net = Net()
    x = net.silu(net.conv(net.input(1, 3, 16, 16), 3, 8, 3))
    x = net.AveragePool(net.Add(x, net.silu(net.conv(x, 8, 8))), kernel_shape=[2, 2])
    model = quantized(net.model(net.conv(x, 8, 8)), op_types_to_quantize=["Conv"])
    assert steps_apart(model, compiler.quantize(model, None)) <= 3


def test_a_tensor_with_no_scale_needs_data_or_the_host(quantized):
    net = Net()
    x = net.conv(net.conv(net.input(1, 3, 16, 16), 3, 8, 3), 8, 8, 3, name="last")
    model = quantized(net.model(x), nodes_to_exclude=["last"])
    with pytest.raises(compiler.CompileError, match=r"no scale.*'last'.*calibration data"):
        compiler.quantize(model, None)
    (expected,) = run_source(model, SAMPLES[:1])
    on_host = compiler.CompilerConfig(keep_on_host=["last"])
    for compiled in (compiler.quantize(model, SAMPLES), compiler.quantize(model, None, on_host)):
        np.testing.assert_allclose(compiled(SAMPLES[0]), expected, atol=np.ptp(expected) / 100)


def test_other_quantized_forms_ask_for_the_float_model(quantized, tmp_path):
    models = [
        quantized(classifier(), quant_format=ort.QuantFormat.QOperator, activation_type=UINT8),
        quantized(classifier(), activation_type=ort.QuantType.QInt16),
    ]
    ort.quantize_dynamic(tmp_path / "float.onnx", tmp_path / "dynamic.onnx")
    for model in (*models, tmp_path / "dynamic.onnx"):
        with pytest.raises(compiler.CompileError, match=r"already quantized.*float model"):
            compiler.quantize(model, SAMPLES)


def test_a_float_model_needs_data():
    with pytest.raises(compiler.CompileError, match="only for a model that carries QDQ scales"):
        compiler.quantize(classifier(), None)
