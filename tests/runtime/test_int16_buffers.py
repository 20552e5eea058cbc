"""A segment's int16 inputs and outputs are fused or declined, and never misread."""

import numpy as np
import pytest

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.fused.transfers import DepadDequantize, QuantizePad
from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.passes import Decline
from axfuse.passes.fusions.transfers import fuse_repad
from axfuse.passes.testing.models import with_postamble
from axfuse.passes.testing.yolo import Yolo
from axfuse.runtime import Postamble, op
from axfuse.runtime.formats import axm
from support.onnx_models import Net
from support.programs import NO_PADDING


def logits(model):
    rng = np.random.default_rng(0)
    return [rng.normal(0, 2, x.type.dims).astype(np.float32) for x in model.model.graph.inputs]


def classifier():
    net = Net()
    graph = net.read(net.Softmax(net.Flatten(net.input(1, 10, 1, 1)), axis=1))
    return with_postamble(graph, dtype=np.int16)


def detector():
    return with_postamble(from_onnx(Yolo(classes=3).tail()).graph, dtype=np.int16)


@pytest.mark.parametrize(
    ("make", "last"), [(detector, op.decode_detections("yolov8", 3)), (classifier, op.top_k(3))]
)
def test_the_decode_fusions_decline(make, last):
    model = make()
    plain, inputs = op.seq(model, last), logits(model)
    fused = plain.optimized()
    assert "the device gives int16" in fused.explain()
    assert len(plain(*inputs))
    np.testing.assert_equal(fused(*inputs), plain(*inputs))


def test_a_built_in_postamble_kernel_reads_them(tmp_path):
    model = classifier()
    axm.write(model.model, tmp_path / "model.axm")
    kernel = Postamble(fused_kernel="ClassificationPostamble", num_classes=10)
    (x,) = logits(model)
    result = op.load(tmp_path / "model.axm", using_postamble=kernel)(x)
    np.testing.assert_allclose(result.ravel(), np.exp(x.ravel()) / np.exp(x).sum(), rtol=1e-3)


@pytest.mark.parametrize(
    ("source", "target", "scale", "fuses"),
    [
        (np.int16, np.int16, 1.0, True),
        (np.int8, np.int16, 1.0, True),
        (np.int16, np.int8, 1.0, False),
        (np.int16, np.int16, 1.001, False),  # This changes no code that int8 has.
    ],
)
def test_codes_pass_between_segments_only_if_all_of_them_survive(source, target, scale, fuses):
    leaving = DepadDequantize(TensorInfo("x", (1, 1, 1, 1), NO_PADDING, 1.0, 0, source))
    entering = QuantizePad(TensorInfo("x", (1, 1, 1, 1), NO_PADDING, scale, 0, target))
    repad = fuse_repad.function(leaving, entering)
    assert isinstance(repad, Decline) != fuses
    if fuses:
        buffer = np.full((1, 1, 1, 1), np.iinfo(source).min, source)
        np.testing.assert_array_equal(repad(buffer), entering(leaving(buffer)), strict=True)
