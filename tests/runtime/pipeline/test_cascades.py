"""crop_roi cuts from the right image, in the right colours."""

import pickle

import cv2
import numpy as np
import pytest

from axfuse import compiler
from axfuse.cli.demo.scenes import draw_scene
from axfuse.runtime import Image, op
from support.onnx_models import Net
from support.pipelines import detector, kinds, noise, prepare

FRAME = noise(100, 200)
BOX = [16, 24, 32, 40, 0.9, 0]
INSIDE = np.s_[25:75, 50:100]


def finding(*rows):
    rows = np.array(rows, np.float32).reshape(-1, 6)
    return op.constant(rows), op.to_image_space(), op.ax_detection()


def crops(*after):
    return op.for_each("crops", op.crop_roi(), *after)


@pytest.mark.parametrize("policy", ["none", "cpu"])
@pytest.mark.parametrize("inner", [None, "RGB", "BGR"])
@pytest.mark.parametrize("color", ["BGR", "NV12"])
def test_a_crop_has_the_outer_colours_unless_converted(color, inner, policy):
    nv12 = noise(150, 200, 1)[..., 0]
    given = Image.from_array(nv12, "NV12") if color == "NV12" else FRAME
    bgr = cv2.cvtColor(nv12, cv2.COLOR_YUV2BGR_NV12) if color == "NV12" else FRAME
    convert = [op.color_convert(inner, src="BGR")] if inner else []
    steps = prepare(64).optimized(policy), *finding(BOX), crops(*convert)
    with op.frame_context(given):
        split = op.seq(*steps[1:])(steps[0](given))
    for (crop,) in op.seq(*steps).optimized(policy)(given).crops, split.crops:
        np.testing.assert_array_equal(crop, bgr[INSIDE][..., :: 1 if inner == "BGR" else -1])


def test_a_conversion_after_the_resize_counts_and_your_operator_before_it_makes_the_frame():
    head = op.operator(np.flipud), op.letterbox(64, 64), op.color_convert("RGB", "BGR")
    (crop,) = op.seq(op.seq(*head).optimized(), *finding(BOX), crops())(FRAME).crops
    np.testing.assert_array_equal(crop, FRAME[::-1, :, ::-1][INSIDE])


def test_empty_boxes_and_no_boxes():
    empty = [64, 60, 64, 64, 0.9, 0], [20, 30, 20, 30, 0.8, 0]
    assert [x.shape for x in op.seq(prepare(64), *finding(*empty), crops())(FRAME).crops] == [
        (1, 1, 3)
    ] * 2
    assert op.seq(prepare(64), *finding(), crops())(FRAME) == ([], [])


def test_a_nested_cascade_cuts_from_the_enclosing_crop():
    inner = op.resize(width=10, height=10), *finding([2, 4, 6, 10, 0.9, 0]), crops()
    (nested,) = op.seq(prepare(64), *finding(BOX), crops(*inner)).optimized()(FRAME).crops
    np.testing.assert_array_equal(nested.crops[0], FRAME[INSIDE][20:, 10:30, ::-1])


def test_one_at_a_time_every_crop_comes_from_the_frame():
    found = op.DetectedObject(0, 0, 0.9, op.BBox(0.25, 0.25, 0.5, 0.75))
    with op.frame_context(FRAME):
        op.color_convert("RGB", "BGR")(FRAME)
        for _ in range(2):
            crop = op.crop_roi()(found)
            np.testing.assert_array_equal(crop, FRAME[INSIDE][..., ::-1])
            op.color_convert("GRAY")(crop)
    with pytest.raises(ValueError, match="frame_context"):
        op.crop_roi()(found)


def test_boxes_in_the_models_pixels_are_refused():
    with pytest.raises(ValueError, match="put to_image_space before it"):
        op.seq(prepare(64), op.constant(np.array([BOX])), op.ax_detection(), crops())(FRAME)


def test_both_stages_fuse_save_and_pickle(demo_axm, tmp_path):
    net, image = Net(), draw_scene(seed=4).image
    scores = net.Flatten(net.GlobalAveragePool(net.conv(net.input(1, 3, 16, 16), 3, 4, 3)))
    fit = op.seq(op.resize(width=16, height=16), op.to_tensor())
    path = compiler.build(
        net.model(scores), tmp_path / "labels.axm", calibration=[image, FRAME], preprocess=fit
    )
    classify = op.seq(fit, op.load(path), op.top_k(2), op.ax_classification())
    detect = detector(op.load(demo_axm))
    cascade = op.seq(detect, op.to_image_space(), op.ax_detection(), crops(classify))
    expected = cascade(image)
    assert len(expected.input) > 1
    for found, labels in zip(*expected, strict=True):
        left, top, right, bottom = found.bbox.to_pixels(640, 480)
        assert labels == classify(image[top:bottom, left:right, ::-1])

    fused = op.load(cascade.save_axe(tmp_path / "cascade.axe")).optimized()
    assert set(kinds(detect.optimized())) <= set(kinds(fused))
    assert "image_to_device" in [node.operator.kind() for node in fused.operators[-1].body.nodes]
    assert fused(image).crops == pickle.loads(pickle.dumps(fused))(image).crops == expected.crops
    assert pickle.loads(pickle.dumps(expected)) == expected
