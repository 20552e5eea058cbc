import pickle

import numpy as np
import pytest

from axfuse import compiler
from axfuse.runtime import Postamble, UltralyticsYoloPostamble, op
from axfuse.runtime.image_files import find_images
from support.onnx_models import Net
from support.pipelines import noise, prepare

WIDTH, HEIGHT, STRIDES = 48, 32, (8, 16)


def yolo(**params):
    return Postamble(fused_kernel="UltralyticsYoloPostamble", **params)


def assert_matches_default_tail(path, postamble, x):
    ours, theirs = op.load(path, using_postamble=postamble)(x), op.load(path)(x)
    assert type(ours) is type(theirs)
    pairs = zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]
    for a, b in pairs:
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-3, strict=True)
        np.testing.assert_allclose(a[:, 4:7], b[:, 4:7], rtol=1e-5, atol=1e-5)


def heads(net, widths, batch=1):
    x = net.input(batch, 3, HEIGHT, WIDTH)
    levels = [net.Relu(net.conv(x, 3, 8, 3, strides=[s, s])) for s in STRIDES]
    return [[net.conv(level, 8, width) for width in widths] for level in levels]


def decoded(net, levels, classes, keypoints=(0, 3), batch=1, gain=2.0):
    """Ultralytics' tail, on each level's tensors in the order boxes, classes, keypoints."""
    count, size = keypoints
    widths = [64, classes, count * size][: 3 if count else 2]
    flat = [net.Reshape(net.Concat(*x, axis=1), [batch, sum(widths), -1]) for x in levels]
    sides, logits, *points = net.Split(
        net.Concat(*flat, axis=2), widths, axis=1, results=len(widths)
    )
    table = [(x, y, s) for s in STRIDES for y in range(HEIGHT // s) for x in range(WIDTH // s)]
    cells, strides = np.split(np.array(table, np.float32).T, [2])
    odds = net.Softmax(net.Reshape(sides, [batch, 4, 16, -1]), axis=2)
    distances = net.ReduceSum(net.Mul(odds, np.arange(16, dtype="f")[:, None]), [2], keepdims=0)
    before, after = net.Split(distances, [2, 2], axis=1, results=2)
    low, high = net.Sub(cells + 0.5, before), net.Add(cells + 0.5, after)
    boxes = net.Concat(net.Div(net.Add(low, high), 2.0), net.Sub(high, low), axis=1)
    columns = [net.Mul(boxes, strides), net.Sigmoid(logits)]
    if count:
        each = net.Reshape(points[0], [batch, count, size, -1])
        parts = [net.Mul(net.Add(net.Mul(net.Slice(each, [0], [2], [2]), gain), cells), strides)]
        parts += [net.Sigmoid(net.Slice(each, [2], [3], [2]))] if size == 3 else []
        columns.append(net.Reshape(net.Concat(*parts, axis=2), [batch, count * size, -1]))
    return net.Concat(*columns, axis=1)


def test_the_demo_model(demo_axm):
    x = prepare(160)(noise(90, 120))
    assert_matches_default_tail(demo_axm, yolo(num_classes=3, dfl_bins=8), x)


def test_a_real_segmentation_model(shared, tmp_path):
    photos = find_images(shared / "images/coco/calibration")[:2]
    source = shared / "models/yolov8n-seg.onnx"
    path = compiler.build(source, tmp_path / "m.axm", calibration=photos, preprocess=prepare(320))
    postamble = yolo(num_classes=80, num_mask_coeffs=32)
    assert_matches_default_tail(path, postamble, prepare(320)(photos[0]))


@pytest.mark.parametrize(("size", "batch", "classes"), [(3, 1, 1), (2, 2, 1), (3, 1, 15)])
def test_pose(compiled, size, batch, classes):
    net = Net()
    levels = [[b, c, k] for k, b, c in heads(net, [5 * size, 64, classes], batch)]
    path, x = compiled(net, decoded(net, levels, classes, (5, size), batch))
    assert_matches_default_tail(path, yolo(num_classes=classes, num_keypoints=5), x)


@pytest.mark.parametrize("steps", [(1, 1), (-1, -1), (1, -1)])
def test_64_classes_in_any_order(compiled, steps):
    net = Net()
    levels = [level[::step] for level, step in zip(heads(net, [64, 64]), steps, strict=True)]
    path, x = compiled(net, decoded(net, levels, 64))
    assert_matches_default_tail(path, yolo(num_classes=64), x)


@pytest.mark.parametrize("widths", [[64, 64], [128]])
def test_a_cut_model_gets_its_tail_from_the_kernel(compiled, widths):
    net = Net()
    levels = heads(net, widths)
    path, x = compiled(net, *(y for level in levels[::-1] for y in level))
    ours = op.load(path, using_postamble=yolo(num_classes=64))(x)
    maps, tail = op.load(path)(x), Net()
    names = [tail.input(*y.shape) for y in maps]
    model = tail.model(decoded(tail, [names[len(widths) :], names[: len(widths)]], 64))
    path.with_suffix(".onnx").write_bytes(model.SerializeToString())
    np.testing.assert_allclose(ours, op.onnx_model(path.with_suffix(".onnx"))(*maps), atol=1e-3)


def test_another_decoding_of_the_same_shapes_is_refused(compiled):
    net = Net()
    path, _ = compiled(net, decoded(net, heads(net, [64, 1, 6]), 1, (2, 3), gain=1.0))
    with pytest.raises(ValueError, match="computes something else"):
        op.load(path, using_postamble=yolo(num_classes=1, num_keypoints=2))


@pytest.mark.parametrize(
    "params",
    [
        {"num_classes": 4, "dfl_bins": 8},
        {"num_classes": 3},
        {"num_classes": 7, "dfl_bins": 7},
        {"num_classes": 3, "dfl_bins": 8, "num_keypoints": 17},
        {"num_classes": 3, "dfl_bins": 8, "num_mask_coeffs": 32},
        {"num_classes": 0},
        {"dfl_bins": 8},
    ],
)
def test_contradictions_raise_when_loading(demo_axm, params):
    with pytest.raises(ValueError, match="num_classes"):
        op.load(demo_axm, using_postamble=yolo(**params))


def test_called_directly_it_checks_its_buffers(demo_axm):
    model = op.load(demo_axm, using_postamble=yolo(num_classes=3, dfl_bins=8))
    kernel = pickle.loads(pickle.dumps(model.operators[-1]))
    assert isinstance(kernel, UltralyticsYoloPostamble)
    buffers = [info.blank() for info in kernel.output_infos]
    assert (kernel(*buffers)[0, 4:] == 0.5).all()
    with pytest.raises(ValueError, match="takes int8"):
        kernel(*buffers[::-1])


def test_a_classifier(compiled):
    net = Net()
    pooled = net.Flatten(net.GlobalAveragePool(net.conv(net.input(2, 3, 8, 8), 3, 16)))
    path, x = compiled(net, net.Softmax(net.Gemm(pooled, net.weights(16, 10), net.weights(10))))
    right, wrong = (Postamble(None, "ClassificationPostamble", num_classes=n) for n in (10, 11))
    assert_matches_default_tail(path, right, x)
    with pytest.raises(ValueError, match="num_classes=11"):
        op.load(path, using_postamble=wrong)
