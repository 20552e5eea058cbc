import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from axfuse.runtime import Postamble, op
from support.onnx_models import Net
from support.pipelines import assert_same_rows, detector, kinds, noise, prepare

DEMO = Postamble(fused_kernel="UltralyticsYoloPostamble", num_classes=3, dfl_bins=8)


class Calls:
    """Hands its tensors to `function`, and what it was built with to `seen`."""

    def __init__(self, infos, width, height, function, seen=None):
        self.function = function
        if seen is not None:
            seen += infos, width, height

    def __call__(self, *tensors):
        return self.function(*tensors)


class RawSine(op.Operator):
    postamble_slot = "fused_kernel"

    infos: list
    width: int
    height: int

    def __call__(self, buffer):
        (info,) = self.infos
        _, rows, columns, channels = info.unpadded_shape
        codes = buffer[:, :rows, :columns, :channels].astype(np.float32)
        return np.sin((codes - info.zero_point) * info.scale).transpose(0, 3, 1, 2)


def load(path, function, **params):
    return op.load(path, using_postamble=Postamble(Calls, function=function, **params))


@pytest.fixture
def sine(compiled):
    net = Net()
    return compiled(net, net.Sin(net.conv(net.input(1, 3, 6, 10), 3, 5)))


def test_a_kernel_gets_the_float_tensors_that_its_infos_describe(sine):
    (path, x), seen = sine, []
    model = load(path, np.sin, seen=seen)
    (info,), width, height = seen
    assert (info.shape, info.unpadded_shape) == ((1, 5, 6, 10),) * 2
    assert (info.dtype, width, height) == (np.float32, 10, 6)
    np.testing.assert_allclose(model(x), op.load(path)(x), atol=1e-6)


def test_a_fused_kernel_gets_raw_buffers(sine):
    path, x = sine
    model = op.load(path, using_postamble=Postamble(fused_kernel=RawSine))
    assert kinds(model)[-2:] == ["device_segment", "raw_sine"]
    np.testing.assert_allclose(model(x), op.load(path)(x), atol=1e-6)


@pytest.mark.parametrize(
    "function", [lambda x: (x, x), lambda x: x[0], lambda x: x.astype(float), lambda x: None]
)
def test_wrong_results_are_refused(sine, function):
    path, x = sine
    with pytest.raises(ValueError, match=r"Calls returned .* outputs: float32\[1,5,6,10\]"):
        load(path, function)(x)


def test_a_kernel_that_reuses_its_buffer_is_safe_on_many_threads(sine):
    (path, x), scratch = sine, np.empty((1, 5, 6, 10), np.float32)

    def reusing(y):
        np.sin(y, out=scratch)
        time.sleep(0.001)
        return scratch

    inputs = [x * np.float32(i / 16) for i in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(load(path, reusing), inputs))
    np.testing.assert_allclose(results, list(map(op.load(path), inputs)), atol=1e-6)


def test_a_cut_model_hands_over_its_outputs_in_order_and_the_kernel_decides(compiled):
    net = Net()
    image = net.input(1, 3, 8, 8)
    first, second = net.conv(image, 3, 4), net.conv(image, 3, 6)
    path, x = compiled(net, second, first)
    result = load(path, lambda *maps: [y.sum(axis=(0, 2, 3)) for y in maps])(x)
    for ours, y in zip(result, op.load(path)(x), strict=True):
        np.testing.assert_array_equal(ours, y.sum(axis=(0, 2, 3)))


def test_outputs_of_earlier_steps(compiled):
    net = Net()
    early = net.conv(net.input(1, 3, 8, 8), 3, 4)
    island = net.Cos(early)
    path, x = compiled(net, net.Sin(net.conv(island, 4, 6)), island, early)
    model = load(path, lambda early, late: (np.sin(late), early))
    assert kinds(model).count("device_segment") == 2
    for ours, theirs in zip(model(x), op.load(path)(x), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_tail_that_reads_the_input_takes_no_kernel(compiled):
    net = Net()
    image = net.input(1, 3, 8, 8)
    path, x = compiled(net, net.Add(net.Sin(net.conv(image, 3, 3)), image))
    with pytest.raises(ValueError, match="also reads tensors from the host"):
        load(path, np.sin)
    np.testing.assert_array_equal(op.load(path, using_postamble=Postamble())(x), op.load(path)(x))


@pytest.mark.parametrize("postamble", [Postamble(), DEMO])
def test_fusion_leaves_a_declared_tail_alone(demo_axm, postamble):
    plain = detector(op.load(demo_axm, using_postamble=postamble), confidence_threshold=0.001)
    fused, image = plain.optimized(), noise(90, 120)
    tail = kinds(plain)[kinds(plain).index("device_segment") :]
    assert kinds(fused) == ["image_to_device", *tail]
    assert f"{postamble} pins it" in fused.explain()
    assert len(plain(image))
    assert_same_rows(fused(image), plain(image))


def test_the_choice_can_be_retuned_and_pickled(demo_axm):
    fused = detector(op.load(demo_axm, name="model")).optimized()
    model, x = fused.node(name="model"), prepare(160)(noise(90, 120))
    model.using_postamble = DEMO
    assert "ultralytics_yolo_postamble" in kinds(fused)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(x), model(x))
    for wrong in (Postamble(None, "ClassificationPostamble", num_classes=3), "fast"):
        with pytest.raises(ValueError, match="using_postamble"):
            model.using_postamble = wrong
    assert model.using_postamble == DEMO
    model.using_postamble = None
    assert "decode_survivors" in kinds(fused)
