"""The main job, on real models and photos."""

import numpy as np
import pytest

from axfuse import compiler
from axfuse.runtime import Postamble, op
from axfuse.runtime.image_files import find_images
from support.networks import segments_of
from support.pipelines import assert_same_rows, kinds, prepare

BGR_BYTES = op.seq(op.letterbox(416, 416), op.to_image_tensor(), op.to_dtype())
DETECTORS = {
    "yolov8n": (prepare(640), "yolov8"),
    "yolo11n": (prepare(320), "yolov8"),
    "yolox_nano": (BGR_BYTES, "yolox_raw"),
}


@pytest.fixture(scope="module", params=DETECTORS)
def case(request, shared, tmp_path_factory):
    images, algo = DETECTORS[request.param]
    source = shared / f"models/{request.param}.onnx"
    photos = find_images(shared / "images/coco/calibration")[:8]
    output = tmp_path_factory.mktemp("real") / "model.axm"
    compiler.build(source, output, calibration=photos, preprocess=images)
    return images, op.load(output), op.onnx_model(source), algo


@pytest.fixture(scope="module")
def photos(shared):
    return find_images(shared / "images/coco/val")[:6]


def test_the_compiled_model_keeps_its_signature(case, photos):
    images, compiled, source, _ = case
    x = images(photos[0])
    assert (compiled(x).shape, compiled(x).dtype) == (source(x).shape, np.float32)


def test_it_stays_int8(case):
    (segment,) = segments_of(case[1])
    assert {x.type.dtype.name for x in segment.program.producers} == {"int8"}


@pytest.mark.parametrize("threshold", [0.25, 0.001])
def test_fusion_changes_no_detection(case, photos, threshold):
    images, compiled, _, algo = case
    unfused = op.seq(images, compiled, op.decode_detections(algo, 80, threshold), op.nms())
    fused = unfused.optimized()
    assert kinds(fused) == ["image_to_device", "device_segment", "decode_survivors", "nms"]
    for photo in photos:
        assert_same_rows(fused(photo), unfused(photo))


@pytest.mark.parametrize("case", ["yolov8n"], indirect=True)
def test_the_built_in_kernel_equals_the_default_postamble(case, photos):
    images, compiled, _, _ = case
    postamble = Postamble(fused_kernel="UltralyticsYoloPostamble", num_classes=80)
    x = images(photos[0])
    ours, theirs = op.load(compiled.file, using_postamble=postamble)(x), compiled(x)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-3, strict=True)
    np.testing.assert_allclose(ours[:, 4:], theirs[:, 4:], rtol=1e-5, atol=1e-5)


def test_confident_float_detections_are_found(case, photos):
    images, compiled, source, algo = case
    sure = op.seq(images, source, op.decode_detections(algo, 80, 0.7), op.nms())
    likely = op.seq(images, compiled, op.decode_detections(algo, 80, 0.4)).optimized()
    pairs = [(row, likely(photo)) for photo in photos for row in sure(photo)]
    assert len(pairs) >= 4
    for row, found in pairs:
        error = np.abs(found[found[:, 5] == row[5], :4] - row[:4]).max(axis=1).min()
        assert error < 0.1 * max(row[2:4] - row[:2])
