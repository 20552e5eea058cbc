import json

import cv2
import numpy as np
import pytest

from axfuse.runtime import op
from axfuse.runtime.results.drawing import draw_results
from support.pipelines import noise


def test_classes_are_the_best_scores_or_a_finished_map():
    scores = np.random.default_rng(0).normal(size=(1, 19, 4, 6)).astype(np.float32)
    pipeline = op.seq(op.decode_semantic_segmentation(19), op.ax_semantic_segmentation())
    best = scores[0].argmax(axis=0)
    for given in (scores, scores[0], np.uint8(best[None]), best[None, None]):
        np.testing.assert_array_equal(pipeline(given).class_map, np.uint8(best), strict=True)
    assert json.loads(pipeline(scores).to_json())["class_map"] == best.tolist()
    with pytest.warns(UserWarning, match="every pixel is class 0"):
        assert not op.decode_semantic_segmentation(1)(scores[0, :1] + 9).any()


@pytest.mark.parametrize(
    ("step", "given", "message"),
    [
        (op.decode_semantic_segmentation(19), np.zeros((1, 4, 6)), "correct num_classes"),
        (op.decode_semantic_segmentation(2), np.full((2, 4, 6), np.nan), "NaN"),
        (op.ax_semantic_segmentation(), np.full((4, 6), 256), "0 to 255, not 256"),
        (op.ax_semantic_segmentation(), np.full((4, 6), 0.5), "0 to 255, not 0.5"),
        (op.ax_depth_map(), np.zeros((1, 2, 4, 6)), "one value for each pixel"),
    ],
)
def test_bad_tensors(step, given, message):
    with pytest.raises(ValueError, match=message):
        step(given)


def test_depth_is_drawn_in_inferno_over_the_frame_and_under_boxes():
    depth = op.ax_depth_map()(np.array([[[[1, 3], [np.nan, 1]]]]))
    assert (depth.depth.dtype, depth.depth.shape) == (np.float32, (2, 2))
    (near,), (far,) = cv2.applyColorMap(np.uint8([[0], [255]]), cv2.COLORMAP_INFERNO)
    box = op.DetectedObject(0, 0, 0.9, op.BBox(0.1, 0.6, 0.4, 0.9))
    picture = draw_results(noise(100, 200), ([box], depth), label_format="")
    assert (picture[:50, :100] == near).all()
    assert (picture[:50, 100:] == far).all()
    assert (picture[60, 30] != near).any()


@pytest.mark.parametrize("fit", [op.letterbox(20, 20), op.resize(20, 20)], ids=repr)
def test_a_map_is_drawn_where_the_model_looked(fit):
    frame = np.zeros((40, 80, 3), np.uint8)
    frame[8:24, 16:48] = 200
    bright = op.operator(lambda x: np.uint8(x[None, ..., 0] > 150))
    found = op.seq(fit, bright, op.ax_semantic_segmentation()).optimized()(frame)
    picture = found.draw(np.zeros_like(frame))
    np.testing.assert_array_equal((picture != picture[0, 0]).any(axis=2), frame[..., 0] > 0)
