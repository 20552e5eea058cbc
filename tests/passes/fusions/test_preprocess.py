"""The device gets the same bytes, and no float image is made where none is needed."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

from axfuse import compiler
from axfuse.ir import evaluate
from axfuse.ir.dialects.device.boundary import DeviceSegment
from axfuse.ir.dialects.vision.color_formats import CHANNELS
from axfuse.passes.testing import images, inputs_for
from axfuse.passes.testing.models import with_preamble
from axfuse.passes.testing.sequences import before_a_model
from axfuse.runtime import Image, op
from axfuse.runtime.pipeline.executor import Executor
from support.onnx_models import Net
from support.pipelines import kinds, noise

WIDTH, HEIGHT = 12, 8
FILL, MEAN, DEVIATION = (10, 120, 250), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FUSED = ["image_to_device", "device_segment"]
FRAMES = [
    Image.from_array(noise(37, 61), "BGR"),
    Image.from_array(noise(80, 30)[::-2, ::-1], "RGB"),
    Image.from_array(noise(1, 1), "BGR"),
    Image.from_array(noise(2, 400, 4), "RGBA"),
    Image.from_array(noise(HEIGHT, WIDTH)[..., 0], "GRAY"),
    Image.from_array(noise(33, 50)[..., 0], "NV12"),
    Image.from_array(noise(45, 18)[..., 0], "I420"),
]


def way_in(pipeline):
    """The part of its graph that makes the device's buffer."""
    graph = pipeline.graph
    device = next(x for x in graph.nodes if isinstance(x.operator, DeviceSegment))
    return graph.between(graph.inputs, device.inputs)


def assert_same_bytes(pipeline, frames=FRAMES):
    """Padding included, from the kernels and from the fused operators' own meaning."""
    fused = pipeline.optimized("cpu")
    kernels = Executor(way_in(fused))
    for frame in frames:
        (expected,) = evaluate(way_in(pipeline), frame)
        np.testing.assert_array_equal(kernels(frame), expected, strict=True)
        np.testing.assert_array_equal(evaluate(way_in(fused), frame)[0], expected, strict=True)
    return fused


def device(channels=3):
    net = Net()
    return with_preamble(net.read(net.input(1, channels, HEIGHT, WIDTH)))


def test_an_int16_buffer_gets_the_same_codes():
    net = Net()
    model = with_preamble(net.read(net.input(1, 3, HEIGHT, WIDTH)), dtype=np.int16)
    assert (
        kinds(assert_same_bytes(op.seq(op.color_convert("RGB"), fit(), op.to_tensor(), model)))[:2]
        == FUSED
    )


def fit():
    return op.letterbox(WIDTH, HEIGHT, FILL)


@settings(max_examples=30)
@given(before_a_model(), st.data())
def test_any_preprocessing_and_preamble(pipeline, data):
    assert_same_bytes(pipeline, [data.draw(inputs_for(pipeline))])


@pytest.mark.parametrize("color", ["RGB", "BGR", "GRAY", "RGBA", "BGRA"])
@settings(max_examples=8)
@given(frame=images(tuple(CHANNELS)))
def test_every_colour_format_fuses(color, frame):
    pipeline = op.seq(op.color_convert(color), fit(), op.to_tensor(), device(CHANNELS[color]))
    assert kinds(assert_same_bytes(pipeline, [frame, *FRAMES]))[:2] == FUSED


@pytest.mark.parametrize(
    ("method", "centred"),
    [
        *itertools.product(["bilinear", "nearest", "bicubic", "lanczos"], [True, False]),
        ("area", True),
    ],
)
def test_every_filter_fuses(method, centred):
    resize = op.resize(size=13, interpolation=method, half_pixel_centers=centred)
    crop = op.center_crop((HEIGHT, WIDTH))
    pipeline = op.seq(op.color_convert("RGB"), resize, crop, op.to_tensor(), device())
    assert kinds(assert_same_bytes(pipeline))[:2] == FUSED


def test_pixel_steps_fuse_in_every_order():
    model = device()
    steps = [op.color_convert("RGB"), op.letterbox(20, 16, FILL), op.resize(18, 14)]
    for order in itertools.permutations([*steps, op.center_crop(13)]):
        first = op.seq(op.color_convert("BGR"), op.resize(size=15))
        pipeline = op.seq(first, *order, fit(), op.to_tensor(), model)
        assert kinds(assert_same_bytes(pipeline, FRAMES[:3]))[:2] == FUSED, order


def test_arithmetic_and_a_crop_fuse_in_every_order():
    model = device()
    steps = [
        op.to_dtype(scale=True),
        op.normalize(MEAN, DEVIATION),
        op.linear_scaling((2, -3, 4), (0.5,)),
        op.center_crop((HEIGHT, WIDTH)),
    ]
    for order in itertools.permutations(steps):
        first = op.seq(op.color_convert("RGB"), op.letterbox(15, 13, FILL), op.to_image_tensor())
        pipeline = op.seq(first, *order, model)
        assert kinds(assert_same_bytes(pipeline, FRAMES[:2]))[:2] == FUSED, order


UNUSUAL = {
    "a letterbox of planes": lambda: [op.to_image_tensor(), fit(), op.to_dtype(scale=True)],
    "a swap of floats": lambda: [
        fit(),
        op.to_dtype(scale=True),
        op.normalize(MEAN, DEVIATION, "HWC"),
        op.color_convert("BGR"),
        op.to_image_tensor(),
    ],
    "a swap before the layout": lambda: [
        fit(),
        op.to_dtype(),
        op.color_convert("BGR"),
        op.to_image_tensor(),
        op.linear_scaling(127.5, -1),
    ],
}


@pytest.mark.parametrize("case", UNUSUAL)
def test_layout_and_colour_order_are_only_addressing(case):
    pipeline = op.seq(op.color_convert("RGB"), *UNUSUAL[case](), device())
    assert kinds(assert_same_bytes(pipeline))[:2] == FUSED


def test_a_resize_of_floats_declines_and_the_rest_still_folds():
    before = op.seq(op.color_convert("RGB"), op.to_tensor(), op.normalize(MEAN, DEVIATION))
    fused = assert_same_bytes(op.seq(before, op.resize(WIDTH, HEIGHT), device()))
    assert kinds(fused)[:2] == ["image_chain", "resize"]
    assert "quantize_pad" in kinds(fused)
    assert "could change its rounding" in fused.explain()


def test_an_unknown_operator_stops_fusion_only_across_itself():
    before = op.seq(op.color_convert("RGB"), op.resize(30, 30))
    flip = op.operator(lambda x: x[::-1])
    fused = assert_same_bytes(op.seq(before, flip, fit(), op.to_tensor(), device()))
    assert kinds(fused)[:4] == ["image_chain", "function", *FUSED]


def planes(n):
    return n.input(1, 3, HEIGHT, WIDTH)


def pixels(n, dtype=np.float32):
    x = n.input(1, HEIGHT, WIDTH, 3, dtype=dtype)
    return n.Cast(x, to=TensorProto.FLOAT) if dtype == np.uint8 else x


def nchw(n, x):
    return n.Transpose(x, perm=[0, 3, 1, 2])


def standardized(n, x, shape=(3, 1, 1)):
    mean, deviation = (np.reshape(v, shape).astype(np.float32) for v in (MEAN, DEVIATION))
    return n.Div(n.Sub(n.Div(x, 255.0), mean), deviation)


def focus(n, x):
    def every_other(x, start, axis):
        return n.Slice(x, [start], [2**62], [axis], [2])

    parts = (every_other(every_other(x, top, 2), left, 3) for left in (0, 1) for top in (0, 1))
    return n.Concat(*parts, axis=1)


def unshuffled(n, x):
    x = n.Transpose(n.Reshape(x, [1, 3, HEIGHT // 2, 2, WIDTH // 2, 2]), perm=[0, 1, 3, 5, 2, 4])
    return n.Reshape(x, [1, 12, HEIGHT // 2, WIDTH // 2])


def reordered(n, x):
    return n.Concat(*reversed(n.Split(x, axis=1, results=3)), axis=1)


def each_channel_alone(n, x):
    """As torchvision's Inception and GoogLeNet transform their input."""
    parts = (n.Unsqueeze(n.Gather(x, c, axis=1), [1]) for c in range(3))
    return n.Concat(
        *(n.Add(n.Mul(x, a), b) for x, a, b in zip(parts, DEVIATION, MEAN, strict=True)), axis=1
    )


FLOAT_PLANES, FLOAT_PIXELS = [op.to_image_tensor(), op.to_dtype()], [op.to_dtype()]
PREAMBLES = {
    "none": (planes, 3, FLOAT_PLANES),
    "mean and deviation": (lambda n: standardized(n, planes(n)), 3, FLOAT_PLANES),
    "batch norm": (lambda n: n.batch_norm(planes(n), 3), 3, FLOAT_PLANES),
    "clip": (lambda n: n.Clip(planes(n), 16.0, 235.0), 3, FLOAT_PLANES),
    "each channel alone": (lambda n: each_channel_alone(n, planes(n)), 3, FLOAT_PLANES),
    "slices": (lambda n: focus(n, planes(n)), 12, FLOAT_PLANES),
    "slices of normalized": (lambda n: focus(n, standardized(n, planes(n))), 12, FLOAT_PLANES),
    "pixel unshuffle": (lambda n: unshuffled(n, planes(n)), 12, FLOAT_PLANES),
    "SpaceToDepth": (lambda n: n.SpaceToDepth(planes(n), blocksize=2), 12, FLOAT_PLANES),
    "swap by Gather": (lambda n: n.Gather(planes(n), [2, 1, 0], axis=1), 3, FLOAT_PLANES),
    "swap by Split": (lambda n: reordered(n, planes(n)), 3, FLOAT_PLANES),
    "swap by Slice": (lambda n: n.Slice(planes(n), [-1], [-9], [1], [-1]), 3, FLOAT_PLANES),
    "NHWC": (lambda n: nchw(n, standardized(n, pixels(n), (3,))), 3, FLOAT_PIXELS),
    "uint8 NHWC": (lambda n: standardized(n, nchw(n, pixels(n, np.uint8))), 3, []),
    "uint8 NCHW": (
        lambda n: n.Cast(n.input(1, 3, HEIGHT, WIDTH, dtype=np.uint8), to=TensorProto.FLOAT),
        3,
        [op.to_image_tensor()],
    ),
}


def compiled_behind(preamble, channels, steps, folder):
    net, prepare = Net(), op.seq(op.color_convert("RGB"), fit(), *steps)
    model = net.model(net.Relu(net.conv(preamble(net), channels, 4, 3)))
    path = compiler.build(model, folder / "model.axm", calibration=FRAMES, preprocess=prepare)
    return op.seq(prepare, op.load(path))


@pytest.mark.parametrize("case", PREAMBLES)
def test_a_compiled_preamble_fuses(case, tmp_path):
    fused = assert_same_bytes(compiled_behind(*PREAMBLES[case], tmp_path))
    assert kinds(fused)[:2] == FUSED, fused.explain()


@pytest.mark.parametrize(
    "preamble",
    [
        lambda n, x: n.Sub(x, n.ReduceMean(x, axes=[0, 1])),
        lambda n, x: n.Sub(x, n.weights(3, HEIGHT, WIDTH)),
        lambda n, x: n.Add(x, n.Gather(x, [1, 2, 0], axis=1)),
        lambda n, x: n.Transpose(x, perm=[0, 1, 3, 2]),
    ],
    ids=["mean of channels", "mean image", "sum of channels", "rotation"],
)
def test_a_preamble_that_is_no_table_declines_and_still_runs(preamble, tmp_path):
    fused = assert_same_bytes(
        compiled_behind(lambda n: preamble(n, planes(n)), 3, FLOAT_PLANES, tmp_path)
    )
    assert "fuse_head_with_preamble declined" in fused.explain()
