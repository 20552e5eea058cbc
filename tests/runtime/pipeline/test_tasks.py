"""Poses and masks, from a frame to its results."""

import pickle

import cv2
import numpy as np
import pytest

from axfuse.runtime import op
from support.pipelines import noise, prepare

FRAME = noise(100, 200)
POSE = np.array([[[32], [32], [16], [16], [0.9], [16], [24], [0.8], [48], [40], [0.3]]], np.float32)


def pose_steps(**mapping):
    decode = op.decode_pose("yolov8", 2)
    return prepare(64), op.constant(POSE), decode, op.nms(), op.to_image_space(**mapping)


def one_at_a_time(steps, image):
    with op.frame_context(image):
        result = image
        for step in steps:
            result = step(*result) if type(result) is tuple else step(result)
        return result


@pytest.mark.parametrize("mapping", [{}, {"keypoint_cols": (6, 9)}])
def test_keypoints_are_mapped_with_their_box(mapping):
    steps = *pose_steps(**mapping), op.ax_pose()
    for (pose,) in op.seq(*steps).optimized()(FRAME), one_at_a_time(steps, FRAME):
        assert pose.bbox == (0.375, 0.25, 0.625, 0.75)
        np.testing.assert_allclose(pose.keypoints, [(0.25, 0.25, 0.8), (0.75, 0.75, 0.3)])


def test_a_wrong_count_of_keypoints_is_refused():
    with pytest.raises(ValueError, match="each of 17 keypoints, not 12"):
        op.seq(*pose_steps(), op.ax_pose(num_keypoints=17))(FRAME)


def red_segmenter(tensor):
    """Two boxes over the whole input. One's mask is what is red, and the other's the rest."""
    anchors = np.array([[32, 32, 64, 64, 0.9, 0, 1], [32, 32, 64, 64, 0, 0.6, -1]], np.float32)
    return anchors.T[None], tensor[:1].reshape(1, 1, 32, 2, 32, 2).mean((3, 5)) - 0.5


def plain_tail():
    return op.nms(), op.proto_to_mask(), op.to_image_space(), op.ax_segmentation()


def routed_tail():
    rows = op.seq(op.pack(), op.itemgetter(0))
    return (
        op.par(op.seq(op.itemgetter(0), op.nms()), op.itemgetter(1)),
        op.par(rows, op.proto_to_mask()),
        op.par(op.seq(rows, op.to_image_space()), op.seq(op.pack(), op.itemgetter(1))),
        op.ax_segmentation(),
    )


def red_head(*fit):
    model, decode = op.operator(red_segmenter), op.decode_segmentation("yolov8", 2, 1)
    return op.color_convert("RGB", "BGR"), *fit, op.to_tensor(), model, decode


def overlap(a, b):
    return (a & b).sum() / (a | b).sum()


DISC = cv2.circle(np.zeros((200, 300, 3), np.uint8), (170, 80), 50, (0, 0, 255), cv2.FILLED)


@pytest.mark.parametrize(
    "fit",
    [
        (op.letterbox(64, 64),),
        (op.resize(width=64, height=64),),
        (op.resize(size=80), op.center_crop(64)),
    ],
)
def test_a_mask_lies_on_its_object(fit):
    steps = *red_head(*fit), *plain_tail()
    disc, rest = found = op.seq(*steps)(DISC)
    assert overlap(disc.full_mask(), DISC[..., 2] > 0) > 0.95
    assert overlap(disc.full_mask(150, 100), DISC[::2, ::2, 2] > 0) > 0.93
    assert not (disc.full_mask() & rest.full_mask()).any()
    left, top, right, bottom = disc.bbox.to_pixels(300, 200)
    np.testing.assert_array_equal(disc.mask, disc.full_mask()[top:bottom, left:right], strict=True)
    assert found == op.seq(*red_head(*fit), *routed_tail()).optimized()(DISC)
    assert found == one_at_a_time(steps, DISC) == pickle.loads(pickle.dumps(found))


def test_masks_follow_their_rows():
    head = op.seq(*red_head(op.letterbox(64, 64)), op.proto_to_mask())
    finish = op.seq(op.to_image_space(), op.ax_segmentation())
    _, rest = op.seq(head, finish)(DISC)
    for choose in op.filter(class_ids=[1]), op.sort_by("score", descending=False, top=1):
        (kept,) = op.seq(head, choose, finish)(DISC)
        np.testing.assert_array_equal(kept.mask, rest.mask)
    assert op.seq(head, op.filter(min_score=1), finish)(DISC) == []


@pytest.mark.parametrize(
    ("tail", "remedy"),
    [
        ((op.to_image_space(), op.proto_to_mask()), "before to_image_space"),
        ((op.proto_to_mask(), op.nms()), "before proto_to_mask"),
        ((op.to_image_space(), op.ax_segmentation()), "put proto_to_mask before it"),
    ],
)
def test_a_wrong_order_is_refused(tail, remedy):
    with pytest.raises(ValueError, match=remedy):
        op.seq(*red_head(op.letterbox(64, 64)), *tail)(DISC)


def test_yolov8_masks_equal_a_plain_computation(shared, tmp_path):
    photo = cv2.imread(str(shared / "images/coco/val/000000000139.jpg"))
    model = op.onnx_model(shared / "models/yolov8n-seg.onnx")
    head = op.seq(prepare(320), model, op.decode_segmentation("yolov8", 80))
    rows, prototypes = op.seq(head, op.nms())(photo)
    found = op.load(op.seq(head, *plain_tail()).save_axe(tmp_path / "a.axe")).optimized()(photo)
    height, width = photo.shape[:2]
    assert width == 640
    assert len(found) > 3
    for row, ours in zip(rows, found, strict=True):
        top = (320 - height // 2) // 2 * 2
        logits = cv2.resize(np.tensordot(row[6:], prototypes, 1), (640, 640))
        ys, xs = np.mgrid[:640, :640] / 2 + 0.25
        inside = (xs > row[0]) & (ys > row[1]) & (xs < row[2]) & (ys < row[3])
        assert overlap(ours.full_mask(), ((logits > 0) & inside)[top : top + height]) > 0.999


def test_rows_sorted_apart_from_their_masks_are_refused():
    rows = op.seq(op.itemgetter(0), op.sort_by("score", descending=False), op.to_image_space())
    tail = op.proto_to_mask(), op.par(rows, op.itemgetter(1)), op.ax_segmentation()
    with pytest.raises(ValueError, match="another order than their masks"):
        op.seq(*red_head(op.letterbox(64, 64)), *tail)(FRAME)
