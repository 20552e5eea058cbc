"""Oriented boxes, held to OpenCV's geometry."""

import math

import cv2
import numpy as np
import pytest

from axfuse.ir.dialects.vision.overlap import oriented_iou, probiou
from axfuse.runtime import op
from axfuse.runtime.results.drawing import draw_results
from support.pipelines import noise


def random_boxes(count, seed, field=100):
    low, high = (0, 0, 5, 5, -4), (field, field, 60, 60, 4)
    return np.random.default_rng(seed).uniform(low, high, (count, 5))


def rectangle(cx, cy, w, h, angle):
    return (cx, cy), (w, h), math.degrees(angle)


def opencv_iou(a, b):
    _, points = cv2.rotatedRectangleIntersection(rectangle(*a), rectangle(*b))
    shared = 0 if points is None else cv2.contourArea(cv2.convexHull(points))
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


def gaussian_overlap(a, b):
    def covariance(box):
        cos, sin = math.cos(box[4]), math.sin(box[4])
        turn = np.array([[cos, -sin], [sin, cos]])
        return turn @ np.diag(box[2:4] ** 2 / 12) @ turn.T

    mean, apart = (covariance(a) + covariance(b)) / 2, a[:2] - b[:2]
    own = math.sqrt(np.linalg.det(covariance(a) @ covariance(b)))
    distance = apart @ np.linalg.solve(mean, apart) / 8 + math.log(np.linalg.det(mean) / own) / 2
    return 1 - math.sqrt(max(1 - math.exp(-distance), 0))


@pytest.mark.parametrize(
    ("ours", "theirs"), [(oriented_iou, opencv_iou), (probiou, gaussian_overlap)]
)
def test_overlap(ours, theirs):
    first, second = random_boxes(500, 0), random_boxes(500, 1)
    expected = list(map(theirs, first, second))
    assert np.mean(np.array(expected) > 0.05) > 0.1
    np.testing.assert_allclose(ours(first, second), expected, atol=1e-4)  # OpenCV has float32.


@pytest.mark.parametrize("angle", [0, 0.3, math.pi / 2])
def test_edges_that_touch_or_coincide(angle):
    box, cos, sin = (0, 0, 4, 2, angle), math.cos(angle), math.sin(angle)
    others = {
        box: 1,
        (0, 0, 2, 4, angle + math.pi / 2): 1,
        (2 * cos, 2 * sin, 4, 2, angle): 1 / 3,
        (4 * cos, 4 * sin, 4, 2, angle): 0,
        (0, 0, 0, 0, angle): 0,
    }
    found = oriented_iou(np.array([box] * len(others), float), np.array(list(others), float))
    np.testing.assert_allclose(found, list(others.values()), rtol=1e-12)


@pytest.mark.parametrize("algo", ["greedy", "fast"])
@pytest.mark.parametrize(
    ("metric", "overlap"), [("iou", opencv_iou), ("probiou", gaussian_overlap)]
)
def test_suppression(algo, metric, overlap):
    boxes, random = random_boxes(150, 2, field=300).astype(np.float32), np.random.default_rng(3)
    scores, classes = np.linspace(1, 0.1, 150), random.integers(0, 3, 150)
    rows = np.float32(np.column_stack([boxes[:, :4], scores, classes, boxes[:, 4]]))
    kept = []
    for i, box in enumerate(boxes.astype(float)):
        rivals = [j for j in (kept if algo == "greedy" else range(i)) if classes[j] == classes[i]]
        if not any(overlap(box, boxes[j].astype(float)) > 0.1 for j in rivals):
            kept.append(i)
    nms = op.seq(op.nms(0.1, algo=algo, box_format="xywhr", iou_metric=metric))
    assert 30 < len(kept) < 130
    np.testing.assert_array_equal(nms(random.permutation(rows)), rows[kept])
    assert nms(rows[:0]).shape == (0, 7)


def test_only_probiou_suppresses_an_overlap_equal_to_the_threshold():
    twins = np.float32([[9, 9, 4, 2, 0.9, 0, 0]] * 2)
    assert len(op.nms(1, box_format="xywhr")(twins)) == 2
    apart = twins + np.float32([[0] * 7, [999, 0, 0, 0, 0, 0, 0]])
    assert len(op.nms(0, box_format="xywhr")(apart)) == 2
    assert len(op.nms(0, box_format="xywhr", iou_metric="probiou")(apart)) == 1


def finding(box, fit=None, *after):
    """A detector that sees this box, of the second of two classes, in its 64x64 input."""
    anchors = np.zeros((1, 7, 20), np.float32)
    anchors[0, :, 3] = (*box[:4], 0.1, 0.9, box[4])
    return op.seq(
        fit or op.letterbox(64, 64),
        op.constant(anchors),
        op.decode_obb(2),
        op.nms(box_format="xywhr"),
        op.to_image_space(box_format="xywhr"),
        op.ax_obb(op.DotaClasses),
        *after,
    )


def test_boxes_map_back_to_a_wide_frame_without_shearing():
    (ship,) = finding((32, 36, 20, 8, 0.5))(noise(320, 640))
    expected = cv2.boxPoints(rectangle(320, 200, 200, 80, 0.5))[[1, 2, 3, 0]]
    assert (ship.class_id.name, ship.angle) == ("ship", 0.5)
    np.testing.assert_allclose(np.multiply(ship.corners, (640, 320)), expected, atol=1e-3)
    assert ship.to_corners_pixels(640, 320) == [tuple(x) for x in np.rint(expected)]
    assert ship.frame_corners(640, 320) == ship.to_corners_pixels(640, 320)
    assert ship.bbox.to_pixels(640, 320) == (*np.rint(expected.min(0)), *np.rint(expected.max(0)))
    assert ship.to_dict()["xywhr"] == pytest.approx([0.5, 0.625, 0.3125, 0.25, 0.5])


@pytest.mark.parametrize(
    "box", [(32, 32, 40, 4, 0.7), (32, 32, 4, 40, 0.7), (32, 32, 30, 10, math.pi / 2)]
)
def test_a_stretching_resize_turns_the_box(box):
    (found,) = finding(box, op.resize(64, 64))(noise(320, 640))
    truth = cv2.boxPoints(rectangle(*box)) * np.float32([10, 5])
    corners = np.float32(np.multiply(found.corners, (640, 320)))
    assert cv2.contourArea(corners) == pytest.approx(cv2.contourArea(truth), rel=1e-4)
    assert cv2.intersectConvexConvex(corners, truth)[0] > 0.95 * cv2.contourArea(truth)


def test_the_outline_is_drawn_and_no_upright_box():
    picture = np.zeros((320, 640, 3), np.uint8)
    (ship,) = finding((32, 36, 20, 8, 0.5))(picture)
    draw_results(picture, [ship], label_format="")
    ys, xs = np.nonzero(picture.any(axis=2))
    outline = cv2.boxPoints(rectangle(320, 200, 200, 80, 0.5))
    points = zip(xs.tolist(), ys.tolist(), strict=True)
    assert len(xs) > 560
    assert max(abs(cv2.pointPolygonTest(outline, point, True)) for point in points) < 4


def test_a_rotated_crop_is_upright_and_its_results_know_their_place():
    picture = np.zeros((320, 640, 3), np.uint8)
    outline = cv2.boxPoints(rectangle(320, 200, 200, 80, 0.5))
    cv2.fillConvexPoly(picture, np.rint(outline).astype(np.int32), (255, 255, 255))
    crops = op.for_each("crops", op.crop_rotated_roi())
    (crop,) = finding((32, 36, 20, 8, 0.5), None, crops)(picture).crops
    assert crop.shape == (80, 200, 3)
    assert crop[2:-2, 2:-2].all()

    inner = op.for_each("inner", op.crop_rotated_roi(), finding((32, 32, 64, 25.6, 0)))
    results = finding((32, 36, 20, 8, 0.5), None, inner)(picture)
    corners = results.inner[0][0].frame_corners(640, 320)
    np.testing.assert_allclose(corners, results.input[0].to_corners_pixels(640, 320), atol=3)
    alone = draw_results(np.zeros_like(picture), results.input, label_format="").any(axis=2)
    both = draw_results(np.zeros_like(picture), results, label_format="").any(axis=2)
    assert not (both & ~cv2.dilate(np.uint8(alone), np.ones((7, 7))).astype(bool)).any()


@pytest.mark.parametrize("step", [op.nms(), op.to_image_space(), op.ax_detection()], ids=repr)
def test_a_step_that_would_misread_the_rows_is_refused(step):
    with pytest.raises(ValueError, match="reads xyxy boxes, but its decoder gives xywhr"):
        op.seq(op.decode_obb(2), step).optimized()
    op.seq(op.decode_obb(2), op.operator(lambda rows: rows[:, :6]), step).optimized()
