import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from axfuse.cli.demo.command import MODEL
from axfuse.cli.demo.scenes import draw_scene
from axfuse.runtime import op, profile
from support.pipelines import assert_same_rows, detector, kinds, prepare

FUSED = ["image_to_device", "device_segment", "decode_survivors", "nms"]
FRAME = draw_scene(4).image


class Tally(op.Operator):
    stateful = True
    frames: int = 0

    def __call__(self, x):
        self.frames += 1
        return x


class Both(op.Operator):
    def __call__(self, x):
        return x, x + 1


class Product(op.Operator):
    def __call__(self, a, b):
        return a * b


@pytest.fixture
def unfused(demo_axm):
    return detector(op.load(demo_axm))


@pytest.mark.parametrize("size", [(640, 480), (160, 160), (97, 333), (1920, 1080)])
def test_the_fused_detector_finds_the_shapes(unfused, size):
    scene = draw_scene(7, *size)
    fused = unfused.optimized()
    assert kinds(fused) == FUSED
    assert_same_rows(fused(scene.image), unfused(scene.image))
    found = op.seq(fused, op.to_image_space(), op.ax_detection())(scene.image)
    found.sort(key=lambda x: x.bbox.x0 + x.bbox.x1)
    truth = np.argsort(scene.boxes[:, 0] + scene.boxes[:, 2])
    assert [x.class_id for x in found] == scene.classes[truth].tolist()
    boxes = [x.bbox.to_pixels(*size) for x in found]
    np.testing.assert_allclose(boxes, scene.boxes[truth], atol=0.02 * max(size))


def test_the_numpy_reference_gives_the_same(unfused, monkeypatch):
    expected = unfused.optimized()(FRAME)
    monkeypatch.setenv("AXFUSE_ISA", "reference")
    np.testing.assert_array_equal(unfused.optimized()(FRAME), expected)


def test_optimizing_leaves_the_original_alone(unfused):
    before = str(unfused.graph)
    unfused.optimized().node(name="nms").max_boxes = 1
    assert str(unfused.graph) == before
    assert len(unfused(FRAME)) > 1
    assert kinds(unfused.optimized("none")) == kinds(unfused)


def test_nesting_makes_no_difference(unfused):
    images, model, decode, nms = unfused.steps
    nested = op.seq(images.optimized(), op.seq(op.seq(model).optimized(), op.seq(decode, nms)))
    assert str(nested.optimized().graph) == str(unfused.optimized().graph)
    assert_same_rows(nested(FRAME), unfused(FRAME))


def test_a_fused_away_operator_can_be_retuned(unfused):
    fused = unfused.optimized()
    few = len(fused(FRAME))
    for pipeline in (fused, unfused):
        pipeline.node(name="decode").confidence_threshold = 1e-5
    assert len(fused(FRAME)) > few
    assert kinds(fused) == FUSED
    assert_same_rows(fused(FRAME), unfused(FRAME))


def test_node_says_which_names_exist(unfused):
    with pytest.raises(KeyError, match="'decode', 'nms'"):
        unfused.node(name="NMS")
    with pytest.raises(ValueError, match="2 operators are named 'nms'"):
        op.seq(unfused, op.nms(name="nms")).node(name="nms")


def test_threads_get_their_own_frames_results(unfused):
    frames = [draw_scene(seed, 200 + 17 * seed, 300).image for seed in range(12)] * 4
    pipeline = op.seq(unfused, op.to_image_space()).optimized()
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(pipeline, frames))
    for frame, result in zip(frames, results, strict=True):
        np.testing.assert_array_equal(result, pipeline(frame))


def test_copies_and_pickles_have_their_own_parameters(unfused):
    fused = unfused.optimized()
    expected = fused(FRAME)
    for other in (fused.copy(), pickle.loads(pickle.dumps(fused))):
        assert kinds(other) == FUSED
        other.node(name="nms").max_boxes = 1
        np.testing.assert_array_equal(other(FRAME), expected[:1])
    np.testing.assert_array_equal(fused(FRAME), expected)


def test_an_unknown_operator_stops_fusion_only_across_itself(unfused):
    images, *rest = unfused.steps
    pipeline = op.seq(images, tally := Tally(), *rest).optimized()
    assert_same_rows(pipeline(FRAME), unfused(FRAME))
    assert kinds(pipeline)[:2] == ["image_chain", "tally"]
    assert kinds(pipeline)[-3:] == FUSED[1:]
    pipeline.copy()(FRAME)
    assert tally.frames == 1


def test_several_results_arrive_as_arguments():
    assert op.seq(Both(), Product())(3) == 12
    assert op.seq(Both())(3) == (3, 4)


def test_the_profile_splits_host_from_device(unfused):
    with profile() as times:
        unfused.optimized()(FRAME)
    unfused(FRAME)
    assert times.host_seconds > 0
    assert times.device_seconds > 0
    table = [line.split() for line in str(times).splitlines()[1:-1]]
    assert [line[0] for line in table] == FUSED
    assert [line[-4] for line in table] == ["host", "device", "host", "host"]


@pytest.mark.parametrize("fuse", ["none", "auto"])
def test_contradictions_get_the_same_error_fused_or_not(demo_axm, fuse):
    model = op.load(demo_axm)
    with pytest.raises(ValueError, match="num_classes=80 means 84"):
        detector(model, classes=80).optimized(fuse)(FRAME)
    with pytest.raises(ValueError, match=r"is float32\[3,128,128\], but .* float32\[1,3,160,160\]"):
        detector(model, size=128).optimized(fuse)(FRAME)
    with pytest.raises(ValueError, match="takes uint8 pixels, not float32"):
        detector(model).optimized(fuse)(FRAME.astype(np.float32))
    with pytest.raises(ValueError, match="holds NaN"):
        model.optimized(fuse)(np.full((3, 160, 160), np.nan, np.float32))


@pytest.mark.parametrize("source", ["axm", "onnx"])
def test_both_kinds_of_model_have_the_source_signature(demo_axm, source):
    model = op.load(demo_axm) if source == "axm" else op.onnx_model(MODEL, provider="cpu")
    x = np.asarray(prepare(160)(FRAME))
    first = model(x[None])
    assert (first.shape, first.dtype) == ((1, 7, 500), np.float32)
    kept = first.copy()
    model(np.zeros_like(x))
    for again in (first, model(x), model(images=x), model(np.asfortranarray(x))):
        np.testing.assert_array_equal(again, kept)
    with pytest.raises(ValueError, match=r"astype\('float32'\)"):
        model(x.astype(np.float64))
    with pytest.raises(ValueError, match="and 'image', but the model takes 0: 'images'"):
        model(image=x)


def test_misuse_is_explained():
    with pytest.raises(ValueError, match=r"call to_tensor\(\)"):
        op.seq(op.to_tensor)
    with pytest.raises(ValueError, match="policy must be one of"):
        op.seq().optimized("fast")
