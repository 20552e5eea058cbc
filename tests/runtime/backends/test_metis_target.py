"""What goes to the vendor's compiler, judged by its table of operators and by onnxruntime."""

import numpy as np
import pytest
from hypothesis import given, settings
from onnx import numpy_helper

from axfuse import compiler
from axfuse.ir import evaluate
from axfuse.ir.dialects.onnx.reader import inputs_of
from axfuse.passes.testing import onnx_graphs
from axfuse.runtime import scheduler
from axfuse.runtime.backends.metis.handover import to_vendor_onnx
from axfuse.runtime.formats.onnx_files import load_onnx
from support import voyager
from support.compiling import outputs_of
from support.onnx_models import Net, assert_close, assert_computes, run_source, sample_inputs
from support.voyager_operators import refusals

METIS = compiler.CompilerConfig(target="metis")


def between_layers(middle, channels=8, after=None):
    net = Net(opset=20)
    x = middle(net, net.conv(net.input(1, 3, 12, 12), 3, channels, 3))
    return net.model(net.conv(x, after or channels, 4, 3))


def handed_over(model):
    """The placement, and the operators that the vendor gets. Neither may change an answer."""
    placement, kinds = compiler.check(model, METIS), set()
    assert_computes(placement.model.graph, model, 1e-4)
    for region in placement.regions.values():
        written, inputs = to_vendor_onnx(region), sample_inputs(region)
        assert refusals(written) == []
        assert_close(run_source(written, inputs), evaluate(region, *inputs), 1e-4)
        kinds |= {node.op_type for node in written.graph.node}
    return placement, kinds - {"Conv"}


def shuffle(net, x):
    groups = net.Transpose(net.Reshape(x, [1, 2, 4, 12, 12]), perm=[0, 2, 1, 3, 4])
    return net.Reshape(groups, [1, 8, 12, 12])


def yolo_attention(net, x, scales_queries=False, order=(0, 1, 2)):
    by_head = net.Reshape(net.conv(x, 8, 16), [1, 2, 8, 144])
    parts = net.Split(by_head, [2, 2, 4], axis=2, results=3)
    query, key, value = (parts[i] for i in order)
    query = net.Transpose(net.Mul(query, 0.5) if scales_queries else query, perm=[0, 1, 3, 2])
    scores = net.MatMul(query, key) if scales_queries else net.Mul(net.MatMul(query, key), 0.5)
    attended = net.MatMul(value, net.Transpose(net.Softmax(scores), perm=[0, 1, 3, 2]))
    attended, value = (net.Reshape(y, [1, 8, 12, 12]) for y in (attended, value))
    return net.Add(attended, net.conv(value, 8, 8, 3, group=8))


def pool(**settings):
    return lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], **settings)


def resize(factor, mode, coordinates):
    settings = {"mode": mode, "coordinate_transformation_mode": coordinates}
    return lambda net, x: net.Resize(x, "", [1.0, 1.0, factor, factor], **settings)


def gated(gate):
    return lambda net, x: net.Mul(x, net.Sigmoid(gate(net, x)))


ATTENTION = "Add MatMul Mul Reshape Softmax Split Transpose"
TAKEN = {
    "relu6": (lambda n, x: n.Clip(x, 0.0, 6.0), "Clip"),
    "hardtanh": (lambda n, x: n.Clip(x, -1.0, 1.0), "Clip"),
    "clip": (lambda n, x: n.Clip(x, -0.5, 2.0), "Add Clip Mul"),
    "open clip": (lambda n, x: n.Clip(x, 0.0, 3e38), "Relu"),
    "min": (lambda n, x: n.Min(x, 1.5), "Add Clip Mul Relu"),
    "div, neg, abs": (lambda n, x: n.Neg(n.Div(n.Abs(x), 3.0)), "LeakyRelu Mul"),
    "sub": (lambda n, x: n.Sub(x, n.Sub(1.0, n.Tanh(x))), "Add Mul Sub Tanh"),
    "sub from itself": (lambda n, x: n.Add(n.Sub(x, x), n.Relu(x)), "Add Mul Relu"),
    "selu": (lambda n, x: n.Selu(x), "Selu"),
    "elu": (lambda n, x: n.Elu(x), "LeakyRelu Mul Selu"),
    "hard sigmoid": (lambda n, x: n.HardSigmoid(x, alpha=0.3, beta=0.4), "Add HardSigmoid Mul"),
    "hard swish": (lambda n, x: n.HardSwish(x), "HardSwish"),
    "prelu": (lambda n, x: n.PRelu(x, n.weights(8, 1, 1)), "PRelu"),
    "norm": (lambda n, x: n.batch_norm(n.Relu(x), 8), "Add Mul Relu"),
    "channel gate": (gated(lambda n, x: n.GlobalAveragePool(x)), "GlobalAveragePool Mul Sigmoid"),
    "global max": (lambda n, x: n.GlobalMaxPool(x), "GlobalMaxPool"),
    "pixel gate": (gated(lambda n, x: n.Add(n.Relu(n.conv(x, 8, 1)), 1.0)), "Mul Relu Sigmoid Sub"),
    "row gate": (
        gated(lambda n, x: n.AveragePool(x, kernel_shape=[1, 12])),
        "AveragePool Mul Resize Sigmoid",
    ),
    "padded pool": (pool(pads=[1] * 4, count_include_pad=1), "AveragePool"),
    "rounding pool": (pool(ceil_mode=1), "AveragePool"),
    "groups": (lambda n, x: n.conv(x, 8, 8, 3, group=2), ""),
    "uneven strides": (lambda n, x: n.conv(x, 8, 8, 3, group=8, strides=[2, 1]), ""),
    "wide depthwise": (lambda n, x: n.conv(x, 8, 8, 3, group=8, dilations=[6, 6]), ""),
    "transposed": (
        lambda n, x: n.ConvTranspose(
            x, n.weights(8, 4, 3, 3), group=2, strides=[2, 2], auto_pad="SAME_UPPER"
        ),
        "ConvTranspose",
    ),
    "linear": (resize(2.0, "linear", "pytorch_half_pixel"), "Resize"),
    "nearest": (resize(2.0, "nearest", "align_corners"), "Resize"),
    "rows": (lambda n, x: n.Concat(x, n.Relu(x), axis=2), "Concat Relu"),
    "shuffle": (shuffle, ""),
    "odd channels": (lambda n, x: n.Slice(n.conv(x, 8, 16), [1], [16], [1], [2]), "Slice"),
    "attention": (yolo_attention, ATTENTION),
    "scaled queries": (lambda n, x: yolo_attention(n, x, scales_queries=True), ATTENTION),
}
REFUSED = {
    "Softplus": lambda n, x: n.Softplus(x),
    "Erf": lambda n, x: n.Erf(x),
    "Gelu": lambda n, x: n.Gelu(x),
    "Mish": lambda n, x: n.Mish(x),
    "Pow": lambda n, x: n.Pow(x, 3.0),
    "Div": lambda n, x: n.Div(x, n.Add(n.Relu(x), 1.0)),
    "Max": lambda n, x: n.Clip(x, 1.0, 2.0),
    "by itself": lambda n, x: n.Mul(x, x),
    "counts the padding": pool(pads=[1] * 4),
    "align_corners": resize(2.0, "linear", "align_corners"),
    "whole factors": resize(1.5, "linear", "half_pixel"),
    "64 channels": lambda n, x: n.Slice(x, [2], [9], [2]),
    "zeros only": lambda n, x: n.Pad(x, [0, 0, 1, 1] * 2, 0.5),
    "Attention": lambda n, x: yolo_attention(n, x, order=(1, 0, 2)),
}


@pytest.mark.parametrize("name", TAKEN)
def test_the_vendor_gets_one_region_in_its_own_operators(name):
    middle, expected = TAKEN[name]
    placement, kinds = handed_over(between_layers(middle))
    assert not placement.reasons, placement
    assert kinds == set(expected.split())


@pytest.mark.parametrize("reason", REFUSED)
def test_check_shows_what_the_vendor_would_leave_to_the_host(reason):
    placement, _ = handed_over(between_layers(REFUSED[reason]))
    assert any(reason in line for line in placement.reasons.values()), placement


@pytest.mark.parametrize("reason", sorted(REFUSED.keys() - {"Attention", "Gelu", "Mish"}))
def test_the_fake_refuses_the_same(reason):
    net = Net(opset=17)
    assert refusals(net.model(REFUSED[reason](net, net.input(1, 8, 12, 12))))


def test_the_fake_refuses_other_opsets():
    models = (net.model(net.Relu(net.input(1, 8, 4, 4))) for net in map(Net, (13, 17, 18)))
    assert [bool(refusals(model)) for model in models] == [True, False, True]


@settings(max_examples=15)
@given(onnx_graphs())
def test_the_vendor_takes_every_region_of_a_generated_graph(model):
    handed_over(model)


def test_a_batch_stays_on_the_host():
    net = Net()
    assert "batch of 1" in str(
        compiler.check(net.model(net.conv(net.input(2, 3, 8, 8), 3, 8)), METIS)
    )


ONE_REGION = "yolov8n yolo11n yolov8n-seg yolov5n yolox_nano fastestdet yunet_n ppocr_cls"
SEGMENTS = dict.fromkeys((*ONE_REGION.split(), "deeplab_mnv2", "mlsd_tiny", "espcn"), 1)
SEGMENTS |= {"sinet": 4, "silero_vad": 2}
SHAPES = {"ppocr_cls": [(1, 3, 48, 192)], "silero_vad": [(1, 576), (2, 1, 128)]}
BRIGHTEST = {"sinet": 0.01, "mlsd_tiny": 255}
SELECTED = {"mlsd_tiny": 2}
"""How many of the first outputs come from a TopK, whose choices rounding changes."""


@pytest.mark.parametrize("name", SEGMENTS)
def test_real_models_go_through_the_fake(name, shared):
    model, random = load_onnx(shared / f"models/{name}.onnx"), np.random.default_rng(0)
    if name == "silero_vad":  # It branches on its sample rate.
        model.graph.initializer.append(numpy_helper.from_array(np.array(16000), "sr"))
    inputs = [x for _, x in inputs_of(model)]
    shapes = SHAPES.get(name) or [[size or 1 for size in x.shape] for x in inputs]
    sample = [BRIGHTEST.get(name, 1) * random.random(shape, np.float32) for shape in shapes]
    with voyager.installed(cuts=True), scheduler.create(devices="metis-0:3:0"):
        compiled = compiler.quantize(model, [sample], METIS)
        results = outputs_of(compiled, sample)
    assert compiled.placement.segments == SEGMENTS[name], compiled.placement
    expected = run_source(model, list(map(np.asarray, sample, (x.dtype for x in inputs))))
    for ours, theirs in [*zip(results, expected, strict=True)][SELECTED.get(name, 0) :]:
        assert np.linalg.norm(ours - theirs) <= 0.1 * np.linalg.norm(theirs.astype(np.float32))
