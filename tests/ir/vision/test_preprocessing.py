import cv2
import numpy as np
import pytest

from axfuse.runtime import op
from support.pipelines import noise


class FindWhite(op.Operator):
    """A perfect detector of one white rectangle."""

    def __call__(self, image):
        rows, columns = np.nonzero(image[..., 0] > 180)
        return np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1, 1, 0]], "f")


class Halve(op.Operator):
    def __call__(self, image):
        return image[::2, ::2]


def white_box(width, height):
    frame = np.zeros((height, width, 3), np.uint8)
    frame[round(0.4 * height) : round(0.6 * height), round(0.45 * width) : round(0.6 * width)] = 255
    return frame


def test_letterbox_equals_opencv_by_hand():
    frame = noise(1571, 3775)
    expected = np.full((1280, 1280, 3), (1, 2, 3), np.uint8)
    expected[373 : 373 + 533] = cv2.resize(frame, (1280, 533))
    np.testing.assert_array_equal(op.letterbox(1280, 1280, (1, 2, 3))(frame), expected)


@pytest.mark.parametrize(("margin", "start"), [(1, 0), (3, 2), (5, 2), (7, 4), (8, 4)])
def test_a_crop_starts_where_torchvisions_does(margin, start):
    frame = noise(4 + margin, 6 + margin)
    for policy in ("none", "cpu"):
        cropped = op.seq(op.center_crop((4, 6)), op.to_dtype()).optimized(policy)(frame)
        np.testing.assert_array_equal(cropped, frame[start : start + 4, start : start + 6])


def test_no_side_rounds_to_zero():
    result = op.letterbox(640, 640)(np.zeros((2, 4000, 3), np.uint8))
    assert np.flatnonzero(result[:, 0, 0] == 0).tolist() == [319]


def test_boxes_map_back_with_the_border_and_scales_actually_applied():
    corners = np.array([[0, 373, 1280, 373 + 533, 1, 0]], np.float32)
    with op.frame_context(frame := noise(1571, 3775)):
        op.letterbox(1280, 1280)(frame)
        inner = op.to_image_space()(corners + np.float32([1, 1, -1, -1, 0, 0]))
    np.testing.assert_allclose(inner[0, :4], [1 / 1280, 1 / 533, 1279 / 1280, 532 / 533], atol=1e-6)


@pytest.mark.parametrize("size", [(1920, 1080), (333, 777)])
@pytest.mark.parametrize(
    "steps",
    [
        [op.letterbox(640, 480)],
        [op.letterbox(640, 480, align="top_left")],
        [op.resize(500, 400)],
        [op.resize(500, 400, interpolation="antialias", fit="cover"), op.center_crop((400, 500))],
        [op.resize(500, 400, half_pixel_centers=False)],
        [op.resize(size=512), op.center_crop((448, 400))],
        [op.letterbox(900, 900), op.center_crop(700), op.resize(size=512, interpolation="area")],
        [op.to_dtype()],
    ],
)
def test_geometry_is_undone_in_a_pipeline_and_one_at_a_time(size, steps):
    x = frame = white_box(*size)
    steps = [*steps, FindWhite(), op.to_image_space()]
    with op.frame_context(frame):
        for step in steps:
            x = step(x)
    np.testing.assert_allclose(x[0, :4], [0.45, 0.4, 0.6, 0.6], atol=0.005)
    for pipeline in (op.seq(*steps), op.seq(*steps).optimized()):
        np.testing.assert_array_equal(pipeline(frame), x)


def test_a_pipeline_split_in_two_shares_a_frame_context():
    frame, before = white_box(900, 300), op.seq(op.resize(size=200), op.letterbox(640, 640))
    after = op.seq(op.to_dtype(), FindWhite(), op.to_image_space())
    with op.frame_context(frame):
        split = after(before.optimized()(frame))
    np.testing.assert_array_equal(split, op.seq(before, after)(frame))


def test_unknown_geometry_is_an_error_and_never_a_guess():
    with pytest.raises(ValueError, match="frame_context"):
        op.seq(Halve(), FindWhite(), op.to_image_space())(white_box(64, 64))
    steps = op.letterbox(64, 64), Halve(), op.resize(48, 48), FindWhite(), op.to_image_space()
    with pytest.raises(ValueError, match="has changed the image's size"):
        op.seq(*steps)(white_box(64, 64))


def test_resizing_follows_the_layout():
    frame = noise(9, 3)
    planes = op.seq(op.to_tensor(), op.resize(4, 6), op.center_crop(2))(frame)
    expected = cv2.resize(frame / np.float32(255), (4, 6))[2:4, 1:3].transpose(2, 0, 1)
    np.testing.assert_array_equal(planes, expected)


def test_arithmetic_has_its_written_meaning():
    frame, mean, std = noise(5, 6), np.float32([0.1, 0.2, 0.3]), np.float32([0.5, 1, 2])
    planes = op.seq(op.to_tensor(), op.normalize(mean, std))(frame)
    np.testing.assert_array_equal(planes.transpose(1, 2, 0), (frame / np.float32(255) - mean) / std)
    np.testing.assert_array_equal(op.linear_scaling(std, mean, "HWC")(frame), frame / std + mean)
    there_and_back = op.seq(op.to_dtype(scale=True), op.to_dtype(np.uint8, scale=True))
    np.testing.assert_array_equal(there_and_back(frame), frame)


@pytest.mark.parametrize(
    ("step", "image", "message"),
    [
        (op.to_tensor(), np.zeros((8, 8, 3), "f"), "takes uint8 pixels, not float32"),
        (op.normalize([0] * 3, 1), noise(3, 8), "pass layout='HWC'"),
        (op.normalize([0] * 3, 1, "HWC"), noise(8, 8, 4), "for 3 channels, but the image has 4"),
        (op.center_crop(9), noise(8, 8), "cannot take 9x9 from an image of 8x8"),
        (op.resize(2, 2), np.zeros((8, 8, 3), int), "int64 cannot be resized"),
    ],
)
def test_input_that_cannot_work_is_refused(step, image, message):
    with pytest.raises(ValueError, match=message):
        step(image)
