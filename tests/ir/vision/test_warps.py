import cv2
import numpy as np
import pytest

from axfuse.runtime import Image, op
from support.pipelines import kinds, noise, prepare

MATRIX = np.array([[0.9, 0.2, -5], [-0.1, 1.1, 3], [0.001, 0, 1]])
LENS = (-0.3, 0.1, 0.002, -0.001, 0.01)


def camera(fx, fy, cx, cy):
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


@pytest.mark.parametrize("matrix", [MATRIX, MATRIX.tolist(), MATRIX.ravel().tolist()])
def test_perspective_equals_opencv(matrix):
    frame, flags = noise(48, 64), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    expected = cv2.warpPerspective(frame, MATRIX, (70, 50), flags=flags)
    np.testing.assert_array_equal(op.perspective(matrix, 70, 50)(frame), expected)


@pytest.mark.parametrize(("new", "size"), [(None, (0, 0)), ((40, 42, 35, 20), (70, 40))])
def test_barrel_correct_equals_opencv(new, size):
    frame, old = noise(48, 64), (60, 58, 31, 25)
    cameras = camera(*old), np.array(LENS), None, camera(*(new or old))
    maps = cv2.initUndistortRectifyMap(*cameras, size if new else (64, 48), cv2.CV_32FC1)
    expected = cv2.remap(frame, *maps, cv2.INTER_LINEAR)
    np.testing.assert_array_equal(op.barrel_correct(old, LENS, new, *size)(frame), expected)


@pytest.mark.parametrize(("given", "color"), [(None, "BGR"), ("rgb", "RGB"), ("GRAY", "GRAY")])
def test_a_video_frame_is_converted_and_keeps_its_time(given, color):
    frame = Image.from_array(noise(72, 64)[..., 0], "NV12", "door")
    frame.presentation_timestamp = 40
    expected = op.seq(op.color_convert(color), op.perspective(MATRIX), op.resize(9, 9))(frame)
    pipeline = op.seq(op.perspective(MATRIX, dst_format=given), op.resize(9, 9))
    for warped in (pipeline(frame), pipeline.optimized()(frame)):
        np.testing.assert_array_equal(warped, expected)
        assert (warped.color, warped.source, warped.presentation_timestamp) == (color, "door", 40)


def test_a_warp_folds_into_the_fused_head_and_retunes(demo_axm):
    lens = op.barrel_correct((60, 58, 31, 25), LENS, dst_format="RGB")
    plain = op.seq(lens, op.letterbox(160, 160), op.to_tensor(), op.load(demo_axm))
    fused, frame = plain.optimized(), Image.from_array(noise(48, 64), "BGR")
    assert kinds(fused)[:2] == ["image_to_device", "device_segment"]
    np.testing.assert_array_equal(before := fused(frame), plain(frame))
    lens.distort_coefs = fused.node(cls=op.barrel_correct).distort_coefs = (0.4, 0, 0, 0)
    np.testing.assert_array_equal(fused(frame), plain(frame))
    assert not np.array_equal(fused(frame), before)


@pytest.mark.parametrize("policy", ["none", "auto"])
def test_boxes_and_crops_refer_to_the_warped_image(policy):
    frame, warp = noise(48, 64), op.perspective(MATRIX, 80, 40)
    pipeline = op.seq(
        warp,
        prepare(40),
        op.constant(np.float32([[10, 15, 30, 25, 0.9, 0]])),
        op.to_image_space(),
        op.ax_detection(),
        op.for_each("crops", op.crop_roi()),
    )
    (found,), (crop,) = pipeline.optimized(policy)(frame)
    assert found.bbox == (0.25, 0.25, 0.75, 0.75)
    np.testing.assert_array_equal(crop, warp(frame)[10:30, 20:60, ::-1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: op.perspective([1, 0, 0, 0, 1, 0]), "9 entries"),
        (lambda: op.perspective([1] * 9), "invertible"),
        (lambda: op.perspective("1,0,0,0,1,0,0,0,1"), "finite number"),
        (lambda: op.perspective(dst_format="NV12"), "one of RGB"),
        (lambda: op.barrel_correct(camera(9, 9, 4, 4), LENS), "fx, fy, cx and cy"),
        (lambda: op.barrel_correct((9, 9, 4, 4), LENS[:2]), "4 or 5"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()
