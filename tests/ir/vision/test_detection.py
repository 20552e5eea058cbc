import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from axfuse.runtime import op


def rows(*lines):
    return np.array(lines, np.float32)


def test_algo_decides_the_meaning_of_six_columns():
    anchor = rows([10, 20, 4, 8, 0.5, 1.0])[None]
    assert op.decode_detections("yolov8", 2)(anchor).tolist() == [[8, 16, 12, 24, 1.0, 1]]
    assert op.decode_detections("yolov5", 1)(anchor).tolist() == [[8, 16, 12, 24, 0.5, 0]]
    assert op.decode_detections("yolov10", 2)(anchor).tolist() == [[10, 20, 4, 8, 0.5, 1]]


def test_a_contradicting_class_count_is_refused():
    with pytest.raises(ValueError, match=r"num_classes=20 means 24 .* shape \(1, 84, 8400\)"):
        op.decode_detections("yolov8", 20)(np.zeros((1, 84, 8400), np.float32))
    with pytest.raises(ValueError, match=r"a class below 2 in column 5, but found 0\.7"):
        op.decode_detections("yolo26", 2)(rows([0, 0, 1, 1, 0.5, 0.7]))


def test_multi_label_and_the_limit_keep_anchor_order():
    raw = rows([0, 0, 2, 2, 0.3, 0.9], [0, 0, 2, 2, 0.1, 0.2], [0, 0, 2, 2, 0.95, 0.25]).T
    decode = op.decode_detections("yolov8", 2, use_multi_label=True)
    np.testing.assert_allclose(decode(raw)[:, 4:], [[0.3, 0], [0.9, 1], [0.95, 0], [0.25, 1]])
    decode.max_boxes_pre_nms = 2
    np.testing.assert_allclose(decode(raw)[:, 4:], [[0.9, 1], [0.95, 0]])


def test_yolox_raw_decodes_its_grid():
    raw = np.zeros((1, 8 * 4 + 4 * 2 + 2, 6), np.float32)
    raw[0, 32 + 4 + 2] = [0.5, 0.25, np.log(2), 0, 0.5, 1]  # Stride 16, row 1, column 2.
    found = op.decode_detections("yolox_raw", 1, input_size=(64, 32))(raw)
    np.testing.assert_allclose(found, [[24, 12, 56, 28, 0.5, 0]], atol=1e-5)
    with pytest.raises(ValueError, match="pass input_size"):
        op.decode_detections("yolox_raw", 1)(raw)


@pytest.fixture(params=["meaning", "kernel"], scope="module")
def nms(request):
    return op.nms if request.param == "meaning" else lambda *a, **k: op.seq(op.nms(*a, **k))


def test_an_overlap_equal_to_the_threshold_survives_and_ties_keep_order(nms):
    boxes = rows([0, 0, 10, 10, 0.5, 0, 7], [0, 0, 9, 5, 0.5, 0, 8], [0, 0, 10, 9, 0.5, 0, 9])
    assert nms(0.45)(boxes)[:, 6].tolist() == [7, 8]
    assert nms(0.449)(boxes)[:, 6].tolist() == [7]
    assert nms()(boxes[:0]).shape == (0, 7)


@given(st.integers(0, 99), st.booleans(), st.integers(1, 80))
def test_nms_equals_opencv(nms, seed, agnostic, limit):
    rng = np.random.default_rng(seed)
    corners, sizes = rng.uniform(0, 60, (2, 100, 2)).astype(np.float32)
    scores, classes = rng.uniform(0.1, 1, 100).astype(np.float32), rng.integers(0, 3, 100)
    boxes = np.column_stack([corners, corners + sizes, scores, classes]).astype(np.float32)
    groups = (classes * (not agnostic)).tolist()
    kept = cv2.dnn.NMSBoxesBatched(np.hstack([corners, sizes]).tolist(), scores, groups, 0, 0.3)
    np.testing.assert_array_equal(nms(0.3, agnostic, limit)(boxes), boxes[kept[:limit]])


def test_results_have_named_classes_and_boxes():
    (found,) = op.ax_detection(op.CocoClasses)(rows([0.25, 0.5, 0.75, 1, 0.5, 9]))
    assert (found.index, found.class_id, found.score) == (0, op.CocoClasses.traffic_light, 0.5)
    assert (found.bbox.area, found.bbox.xywh()) == (0.25, (0.5, 0.75, 0.5, 0.5))
    assert found.bbox.ltwh() == (0.25, 0.5, 0.5, 0.5)
    assert found.bbox.to_pixels(40, 10) == (10, 5, 30, 10)
    with pytest.raises(ValueError, match="class 80, which CocoClasses lacks"):
        op.ax_detection(op.CocoClasses)(rows([0, 0, 1, 1, 1, 80]))
