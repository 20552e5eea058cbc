import cv2
import numpy as np
import pytest

from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.runtime import heads, op
from support.heads import FORMS, HEIGHT, WIDTH
from support.onnx_models import run_source, sample_inputs


@pytest.mark.parametrize("form", FORMS, ids=lambda x: x.name)
def test_each_family_equals_its_formulas_also_from_a_package(form, tmp_path):
    tail = form.tail()
    outputs = run_source(tail, sample_inputs(from_onnx(tail).graph))
    decoder = form.decoder(input_size=(WIDTH, HEIGHT), confidence_threshold=0.4)
    expected = form.expected(outputs, 0.4)
    assert 0 < len(expected) < len(form.expected(outputs, 0))
    np.testing.assert_allclose(decoder(*outputs), expected, rtol=1e-5, atol=1e-3)
    loaded = op.load(op.seq(decoder).save_axe(tmp_path / "head.axe"))
    np.testing.assert_array_equal(loaded(*outputs), decoder(*outputs))


def test_yunet_finds_the_faces_that_opencv_finds(shared):
    path = shared / "models/yunet_n.onnx"
    theirs = cv2.FaceDetectorYN.create(str(path), "", (320, 320), 0.5, 0.3)
    prepare = op.to_image_tensor(), op.to_dtype()
    decode = op.decode_head.of("yunet", confidence_threshold=0.5)
    ours, count = op.seq(*prepare, op.onnx_model(path), decode, op.nms(0.3)), 0
    for photo in sorted((shared / "images/coco/val").iterdir())[:24]:
        image = cv2.resize(cv2.imread(str(photo)), (320, 320))
        faces, rows = theirs.detect(image)[1], ours(image)
        faces = np.zeros((0, 15)) if faces is None else faces
        points = np.delete(rows[:, 6:], np.s_[2::3], axis=1)
        found = np.column_stack([rows[:, :2], rows[:, 2:4] - rows[:, :2], points, rows[:, 4]])
        np.testing.assert_allclose(found, faces, atol=1e-2)
        count += len(faces)
    assert count > 10


@pytest.mark.parametrize("strides", [(8, 16, 32, 64), (4, 8, 16), (16,), (8, 32)])
def test_yolox_raw_finds_its_strides(strides):
    raw = np.zeros((1, sum((128 // x) * (192 // x) for x in strides), 6), np.float32)
    raw[0, -1] = [0.5, 0.5, 0, 0, 1, 1]
    found = op.decode_detections("yolox_raw", 1, input_size=(192, 128))(raw)
    assert found.tolist() == [[192 - strides[-1], 128 - strides[-1], 192, 128, 1, 0]]


def test_yolox_raw_warns_of_rows_that_are_decoded_already():
    raw = np.zeros((1, 84, 6), np.float32)
    raw[0, 5] = [30, 20, 31, 14, 1, 1]
    with pytest.warns(UserWarning, match="algo='yolox'"):
        op.decode_detections("yolox_raw", 1)(raw)


def test_keypoints_with_no_confidence_get_one():
    raw = np.array([[10, 20, 4, 8, 0.5, 1, 2, 3, 4]], np.float32).T[None]
    found = op.decode_pose("yolov8", 2, keypoint_values=2)(raw)
    assert found.tolist() == [[8, 16, 12, 24, 0.5, 0, 1, 2, 1, 3, 4, 1]]


@pytest.mark.parametrize("count", [0, 1, 4])
def test_boxes_that_the_model_has_chosen(count):
    """As TensorFlow's detectors give them: y first, and with their number."""
    boxes = np.tile(np.float32([0.1, 0.2, 0.5, 0.6]), (1, count, 1))
    outputs = boxes, np.full((1, count), 7), np.full((1, count), 0.5), np.array([count])
    parts = "box", "label", "score", "unused"
    decode = op.decode_head(parts, 90, normalized=True, y_first=True, input_size=(100, 10))
    np.testing.assert_allclose(decode(*outputs), np.tile([20, 1, 60, 5, 0.5, 7], (count, 1)), 1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: op.decode_head("boxes classes", 1), "no part 'boxes'"),
        (lambda: op.decode_head("box objectness", 1), "must name classes"),
        (lambda: op.decode_head("box classes", 1, activation="softmax"), "and a background"),
        (lambda: op.decode_head.of("detr"), "needs num_classes"),
        (lambda: op.decode_head.of("ssd", 1, priors=[[150, 150, 30, 30]]), r"in 0\.\.1"),
        (lambda: op.decode_head.of("yolov5_raw", 1, anchor_sizes=[[1, 2, 3]]), "width and height"),
        (lambda: op.decode_head.of("rt_detr", 2)(np.zeros((1, 9, 7))), r"gives \(1, 9, 7\)"),
        (lambda: op.decode_head.of("rt_detr", 3)(np.zeros((1, 9, 7))), "pass input_size"),
        (
            lambda: op.decode_head.of("yolox_raw", 2, input_size=(64, 64))(np.zeros((1, 11, 7))),
            "11 anchors don't fill",
        ),
    ],
)
def test_a_wrong_description_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_grid_covers_an_input_that_its_stride_does_not_divide():
    anchors = heads.grid((20, 8), (8,), offset=0.5)
    assert anchors.centres.tolist() == [[4, 4], [12, 4], [20, 4]]
    assert heads.find_strides((416, 416), 3598) == (8, 16, 32, 64)
