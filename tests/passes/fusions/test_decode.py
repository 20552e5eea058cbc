"""Detectors written as ONNX and compiled: their tails fuse, and no detection changes."""

import itertools
import re

import numpy as np
import pytest

from axfuse import compiler
from axfuse.passes.testing.comparing import difference
from axfuse.passes.testing.yolo import EXPECTATIONS, Yolo, backbone
from axfuse.runtime import op
from support.onnx_models import Net
from support.pipelines import kinds

FLAGS = (True, False)
FORMS = [
    *(
        Yolo(per_level=a, split=b, transposed=c, bins=4)
        for a, b, c in itertools.product(FLAGS, FLAGS, FLAGS)
        if a ^ b ^ c  # These four hold every pair of choices.
    ),
    *(Yolo(expectation=how, classes=n) for n, how in enumerate(EXPECTATIONS, 1)),
    Yolo(width=64, height=96, classes=80),
    Yolo(width=32, height=32, classes=17),  # As many columns as anchors.
    *(Yolo(task=task, per_level=x, split=x) for task in ("pose", "segment", "obb") for x in FLAGS),
    *(
        Yolo(algo, **settings)
        for algo in ("yolox_raw", "yolox", "yolov5")
        for settings in ({"classes": 1}, {"classes": 2, "height": 96, "split": False})
    ),
    Yolo("yolov5", classes=80),
]


def described(form):
    changed = [f"{k}={v}" for k, v in vars(form).items() if v != getattr(Yolo, k)]
    return ",".join(changed) or "default"


def scrambled(model):
    """Every node and tensor renamed, in an order that says nothing."""
    graph, random = model.graph, np.random.default_rng(0)
    names = {}
    for entry in (*graph.input, *graph.output, *graph.initializer, *graph.node):
        entry.name = names.setdefault(entry.name, random.bytes(6).hex())
    for node in graph.node:
        for side in (node.input, node.output):
            side[:] = [names.setdefault(name, random.bytes(6).hex()) for name in side]
    return model


def frames(form, count=2):
    return np.random.default_rng(1).random((count, 1, 3, form.height, form.width), np.float32)


def built(model, form, folder):
    return op.load(compiler.build(scrambled(model), folder / "m.axm", calibration=frames(form)))


def rows_of(result):
    return result[0] if isinstance(result, tuple) else result


def assert_same_at_every_threshold(unfused, fused, x, atol=0):
    def both(**fields):
        for pipeline, (key, value) in itertools.product((unfused, fused), fields.items()):
            setattr(pipeline.node("decode"), key, value)
        expected = unfused(x)
        actual = fused(x)
        assert difference(expected, actual, atol) is None
        assert difference(rows_of(expected)[:, 4:], rows_of(actual)[:, 4:]) is None
        return rows_of(expected)[:, 4]

    scores = both(confidence_threshold=0)
    on_a_score = np.sort(scores)[len(scores) * 3 // 4]
    assert len(both(confidence_threshold=float(on_a_score))) == (scores >= on_a_score).sum()
    above = float(np.nextafter(on_a_score, np.float32(1)))
    assert len(both(confidence_threshold=above)) == (scores > on_a_score).sum()
    assert len(both(confidence_threshold=1)) == (scores == 1).sum()
    if isinstance(fused.node("decode"), op.DecodeDetections):
        assert len(both(confidence_threshold=float(on_a_score), use_multi_label=True))


@pytest.mark.parametrize("form", FORMS, ids=described)
def test_every_form_fuses(form, tmp_path):
    unfused = op.seq(built(form.whole(), form, tmp_path), form.decoder(name="decode"))
    fused = unfused.optimized()
    assert kinds(fused)[-1] == "decode_survivors", fused.explain()
    assert "host_segment" not in kinds(fused)
    # The order in which onnxruntime adds along an axis depends on the tensor's shape,
    # and the last bit of its sine on the element's place.
    atol = 1e-3 if form.expectation == "sum" or form.task == "obb" else 0
    assert_same_at_every_threshold(unfused, fused, frames(form)[0], atol)
    assert kinds(fused)[-1] == "decode_survivors"


MIXERS = {
    "softmax over anchors": lambda n, x: n.Softmax(x, axis=2),
    "less the mean anchor": lambda n, x: n.Sub(x, n.ReduceMean(x, axes=[2])),
    "running sum": lambda n, x: n.CumSum(x, 2),
    "product with a matrix": lambda n, x: n.MatMul(n.Softmax(x, axis=1), n.weights(42, 42)),
    "mean with the neighbour": lambda n, x: n.Div(
        n.Add(x, n.Gather(x, np.roll(np.arange(42), 1), axis=2)), 2.0
    ),
}


@pytest.mark.parametrize("case", MIXERS)
def test_a_tail_that_mixes_anchors_declines_and_still_runs(case, tmp_path):
    net, form = Net(), Yolo(bins=4)
    (rows,) = form.write(net, backbone(net, form.width, form.height))
    boxes, scores = net.Split(rows, [4, form.classes], axis=1, results=2)
    model = net.model(
        net.Concat(boxes, net.Sigmoid(net.Div(MIXERS[case](net, scores), 16.0)), axis=1)
    )
    unfused = op.seq(built(model, form, tmp_path), form.decoder(name="decode"))
    fused = unfused.optimized()
    assert "decode_survivors" not in kinds(fused)
    assert re.search(r"fuse_tail declined .*: \w+", fused.explain())
    assert_same_at_every_threshold(unfused, fused, frames(form)[0])


@pytest.mark.parametrize("softmax", ["in the model", "in the pipeline", "nowhere"])
def test_a_classifier_fuses(softmax, tmp_path):
    net, form = Net(), Yolo()
    features = net.Flatten(net.GlobalAveragePool(backbone(net, form.width, form.height)(8, 16)))
    logits = net.Gemm(features, net.weights(16, 300), net.weights(300))
    model = net.model(net.Softmax(logits) if softmax == "in the model" else logits)
    steps = [op.softmax()] if softmax == "in the pipeline" else []
    unfused = op.seq(built(model, form, tmp_path), *steps, op.top_k(50))
    fused = unfused.optimized()
    assert kinds(fused)[-2:] == ["device_segment", "rank_codes"], fused.explain()
    for x in frames(form):
        assert difference(unfused(x), fused(x)) is None
