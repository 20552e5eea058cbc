"""A script for each kind that Voyager ships, on a photo and on a video.

The demo's detector is the one trained model. The other tasks' outputs are derived from its boxes,
or come from a layer whose result is known, so that each script has a truth to meet.
"""

from collections import Counter
from itertools import islice

import cv2
import numpy as np
import pytest
from onnx import TensorProto

from axfuse import compiler
from axfuse.cli.demo.scenes import Shape, draw_scene
from axfuse.ir.dialects.vision.overlap import box_iou
from axfuse.passes.testing.network import Network
from axfuse.runtime import cv, display, op, scheduler
from support.screens import Recorder
from support.videos import drifting, encode

SEED, FRAMES, WIDTH, HEIGHT = 2, 4, 336, 240
SCENE, PICTURES = draw_scene(SEED, 320, HEIGHT), drifting(SEED, FRAMES + 4)[:FRAMES]


@pytest.fixture(params=["a.png", "a.mp4"])
def path(request, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), PICTURES[0])
    encode(tmp_path / "a.mp4", PICTURES)
    return str(tmp_path / request.param)


@pytest.fixture
def window():
    return display.Window(Recorder(), (WIDTH, HEIGHT))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Compiles a model of 32x32 pixels, which `last` makes of their three colours."""

    def load(last):
        net = Network()
        colours = net.Conv(net.input(1, 3, 32, 32), np.eye(3, dtype=np.float32)[..., None, None])
        samples = list(np.random.default_rng(0).random((4, 3, 32, 32), np.float32))
        file = tmp_path_factory.mktemp("small") / "model.axm"
        return op.load(compiler.build(net.model(last(net, colours)), file, calibration=samples))

    return load


@pytest.fixture(scope="module")
def classifier(small):
    """Its classes are red, green and blue, judged at the middle."""
    model = small(lambda net, x: net.Flatten(net.Slice(x, [16, 16], [17, 17], [2, 3])))
    crop = op.resize(size=36, half_pixel_centers=True), op.center_crop((32, 32)), op.to_tensor()
    return op.seq(*crop, model, op.softmax(), op.ax_classification(), op.top_k(k=2))


@pytest.fixture
def head(demo_axm):
    """The steps from an RGB image to the demo's anchors, and then to `change` of them."""

    def steps(change=lambda x: x):
        return op.letterbox(160, 160), op.to_tensor(), op.load(demo_axm), op.operator(change)

    return steps


@pytest.fixture
def detecting(head):
    decode = op.decode_detections(algo="yolov8", num_classes=3, confidence_threshold=0.25)
    return *head()[:-1], decode, op.nms(name="nms"), op.to_image_space(), op.ax_detection(Shape)


@pytest.fixture
def detector(detecting):
    return op.seq(op.color_convert("RGB"), *detecting)


@pytest.fixture
def posing(head):
    """Each of 17 keypoints is the box's centre."""

    def poses(x):
        point = np.concatenate([x[:, :2], np.ones_like(x[:, :1])], 1)
        return np.concatenate([x[:, :4], x[:, 4:].max(1, keepdims=True), *[point] * 17], 1)

    decode = op.decode_pose(algo="yolov8", num_keypoints=17)
    mapped = op.to_image_space(keypoint_cols=range(6, 57, 3))
    return *head(poses), decode, op.nms(), mapped, op.ax_pose()


def segmenting(head):
    """Each mask fills its box."""

    def segments(x):
        ones = np.ones((1, 32, x.shape[2]), np.float32)
        return np.concatenate([x, ones], 1), np.ones((1, 32, 40, 40), np.float32)

    return (
        *head(segments),
        op.decode_segmentation(algo="yolov8", num_classes=3),
        op.par(op.seq(op.itemgetter(0), op.nms()), op.itemgetter(1)),
        op.par(op.seq(op.pack(), op.itemgetter(0), op.to_image_space()), op.proto_to_mask()),
        op.ax_segmentation(class_id_type=Shape),
    )


def true_boxes(image):
    shift = 2 * round(image.presentation_timestamp / 40_000)
    return (SCENE.boxes + np.array([shift, 0] * 2)) / ((WIDTH, HEIGHT) * 2)


def assert_found(image, found, truth=None):
    truth = true_boxes(image) if truth is None else truth
    overlaps = box_iou(truth, np.array([x.bbox for x in found]))
    assert len(found) == len(truth) and overlaps.max(1).min() > 0.7


def shown(window, pairs):
    """Each frame and its result, once the window has drawn something on it."""
    seen = 0
    for seen, (image, result) in enumerate(pairs, 1):  # noqa: B007
        before = image.copy()
        window(image, result)
        assert (image == before).all() and (window._screen.picture != image.convert("BGR")).any()
        yield image, result
    assert seen == cv.frame_count(image.source)


def called(pipeline, path):
    return ((image, pipeline(image)) for image in cv.create_source(path))


def test_detection_by_frame_by_batch_and_by_stream(detector, path, window):
    pairs = list(shown(window, called(detector, path)))
    images, results = zip(*pairs, strict=True)
    for pair in pairs:
        assert_found(*pair)
    assert detector.optimized().batch(images) == list(results)
    with cv.create_source(path, backend="ffmpeg") as source:
        assert [x for _, x in detector.stream(source)] == list(results)


def test_a_threshold_that_doubles(detector, path):
    decoder, (image, *_) = detector.node(cls=op.decode_detections), cv.create_source(path)
    counts = []
    for _ in range(2):
        decoder.confidence_threshold *= 2
        counts.append(len(detector(image)))
    assert counts == [len(SCENE.boxes), 0]


def test_a_package(detector, path, tmp_path):
    loaded = op.load(detector.save_axe(tmp_path / "a.axe", task="detection")).optimized()
    loaded.node(name="nms").max_boxes = 1
    assert {"task", "schema_version", "input_shape", "input_format"} <= set(loaded.info())
    for image, found in called(loaded, path):
        assert image.source == path and found == detector(image)[:1]


def test_a_detector_with_no_nms(head, path, window):
    def best(x):
        rows = op.nms()(op.decode_detections("yolov8", 3, 0.01)(x))
        return np.pad(rows, [(0, 300 - len(rows)), (0, 0)])[None]

    decode = op.decode_detections(algo="yolo26", num_classes=3, confidence_threshold=0.4)
    steps = op.color_convert("RGB"), *head(best), decode, op.to_image_space(), op.ax_detection()
    for pair in shown(window, called(op.seq(*steps), path)):
        assert_found(*pair)


def test_poses_and_masks(posing, head, path, window):
    for image, poses in shown(window, called(op.seq(op.color_convert("RGB"), *posing), path)):
        assert_found(image, poses)
        assert poses[0].keypoints[16][:2] == pytest.approx(poses[0].bbox.xywh()[:2], abs=1e-5)
    segmenter = op.seq(op.color_convert("RGB"), *segmenting(head))
    for image, segments in shown(window, called(segmenter, path)):
        assert_found(image, segments)
        assert segments[0].full_mask().mean() == pytest.approx(segments[0].bbox.area, rel=0.1)


def test_a_classification_as_text(classifier, path, window):
    layer = None
    for image, best in called(op.seq(op.color_convert("RGB"), classifier), path):
        assert best[0].class_id == image.convert("RGB")[HEIGHT // 2, WIDTH // 2].argmax()
        text = "\n".join(f"{x.class_id} {x.score:.1%}" for x in best)
        layer = window.text("2%, 8%", text, anchor_x="left", font_size=24, existing=layer)
        window(image, None)
        assert (window._screen.picture != image.convert("BGR")).any()


def test_a_cascade_of_poses_and_masks_beside_a_detector(posing, detecting, head, path, window):
    in_crops = op.for_each("masks", op.crop_roi(property="bbox"), *segmenting(head))
    cascade = op.seq(*posing[2:], op.sort_by(by="area", top=2), in_crops)
    one_class = op.seq(*detecting[2:], op.filter(class_ids=[Shape(SCENE.classes[0])]))
    pipeline = op.seq(op.color_convert("RGB"), *posing[:2], op.par(cascade, one_class))
    for image, (nested, chosen) in shown(window, pipeline.stream(cv.create_source(path))):
        assert_found(image, chosen, true_boxes(image)[SCENE.classes[0] == SCENE.classes])
        assert len(nested.input) == len(nested.masks) == 2
        for pose, masks in zip(nested.input, nested.masks, strict=True):
            for mask in masks:
                expected = mask.bbox.in_frame_of(pose.bbox).to_pixels(WIDTH, HEIGHT)
                assert mask.bbox.frame_pixels(WIDTH, HEIGHT) == pytest.approx(expected, abs=1)


def test_depth_and_classes(small, path, window):
    def class_map(net, x):
        return net.Cast(net.ArgMax(x, axis=1, keepdims=0), to=TensorProto.UINT8)

    fit = op.color_convert("RGB"), op.resize(width=32, height=32), op.to_tensor()
    depth = op.seq(*fit, small(lambda net, x: net.Slice(x, [0], [1], [1])), op.ax_depth_map())
    decode = op.decode_semantic_segmentation(num_classes=3)
    classes = op.seq(*fit, small(class_map), decode, op.ax_semantic_segmentation())
    for image, (red, strongest) in shown(window, called(op.par(depth, classes), path)):
        pixels = cv2.resize(image.convert("RGB"), (32, 32)) / 255
        np.testing.assert_allclose(red.depth, pixels[..., 0], atol=0.02)
        chosen = np.take_along_axis(pixels, strongest.class_map[..., None], 2)
        np.testing.assert_allclose(chosen[..., 0], pixels.max(2), atol=0.02)


def test_oriented_boxes(head, path, window):
    def turned(x):
        """The same boxes, as their height and width and a quarter turn."""
        return np.concatenate([x[:, [0, 1, 3, 2, 4, 5, 6]], x[:, :1] * 0 + np.pi / 2], 1)

    pipeline = op.seq(
        op.color_convert("RGB", "I420"),
        *head(turned),
        op.decode_obb(num_classes=3),
        op.nms(box_format="xywhr", iou_metric="probiou"),
        op.to_image_space(box_format="xywhr"),
        op.ax_obb(class_id_type=op.DotaClasses),
    )
    for pair in shown(window, called(pipeline, path)):
        assert_found(*pair)


def test_a_tracker_on_its_own(detector, path):
    tracker, ids = op.tracker(algo="bytetrack", return_all_states=True), set()
    for image in cv.create_source(path):
        with op.frame_context(image):
            tracks = tracker(found := detector(image))
        assert Counter(x.state.name for x in tracks) == {"tracked": len(SCENE.boxes)}
        assert all(found[x.latest_det_id] is x.tracked for x in tracks)
        ids |= {x.track_id for x in tracks}
    assert len(ids) == len(SCENE.boxes)


def test_the_most_central_tracks_are_classified(detector, classifier, path, window):
    pipeline = op.seq(
        detector,
        op.tracker(algo="oc-sort"),
        op.sort_by(by="center_distance", descending=False, top=2),
        op.for_each("colours", op.crop_roi(property="bbox"), classifier),
    )
    for image, result in shown(window, pipeline.stream(cv.create_source(path))):
        frame = image.convert("BGR").to_numpy().copy()
        assert len(result.input) == 2
        for track, colours in zip(result.input, result.colours, strict=True):
            x0, y0, x1, y1 = track.predicted_bbox.frame_pixels(WIDTH, HEIGHT)
            assert colours[0].class_id == frame[(y0 + y1) // 2, (x0 + x1) // 2, ::-1].argmax()
        window(frame, [])
        assert (window._screen.picture == frame).all()


@pytest.mark.parametrize("lens", [False, True])
def test_a_warp_with_a_preview(detecting, path, window, lens):
    """One warp turns the picture over, and the other moves its centre to the right."""
    if lens:
        old, new = ((300, 300, x, 120) for x in (168, 172))
        warp = op.barrel_correct(old, [-0.01, 0, 0, 0, 0], new, WIDTH, HEIGHT, name="warp")
    else:
        matrix = [-1, 0, WIDTH - 1, 0, -1, HEIGHT - 1, 0, 0, 1]
        warp = op.perspective(matrix=matrix, width=WIDTH, height=HEIGHT, name="warp")
    pipeline = op.seq(op.color_convert("RGB"), warp, *detecting)
    for image, found in shown(
        window, pipeline.stream(path, split_at="warp", frame_callback=window)
    ):
        boxes = true_boxes(image)
        moved = boxes + np.array([4 / WIDTH, 0] * 2) if lens else 1 - boxes[:, [2, 3, 0, 1]]
        assert_found(image, found, moved)


def test_a_copy_for_each_source_with_an_early_preview(detecting, path):
    warp = op.perspective(width=WIDTH, height=HEIGHT, name="warp")
    pipeline, previews, ended = op.seq(op.color_convert("RGB"), warp, *detecting), ([], []), []
    with display.App(renderer="none") as app:
        windows = [app.create_window("a", (80, 50)) for _ in previews]
        sources = [cv.create_source(path, backend="ffmpeg") for _ in previews]
        streams = [
            pipeline.copy().stream(source, frame_callback=seen.append, split_at="warp")
            for source, seen in zip(sources, previews, strict=True)
        ]
        for index, image, found in scheduler.current().as_available(streams):
            if image is None:
                windows[index].close(), sources[index].close(), ended.append(index)
                continue
            assert previews[index][-1].presentation_timestamp >= image.presentation_timestamp
            assert not windows[index].is_closed
            assert_found(image, found)
    assert sorted(ended) == [0, 1] and len(previews[0]) == len(previews[1]) == cv.frame_count(path)


def test_five_models_on_five_sources(detecting, posing, head, classifier, path, window):
    tasks = detecting, detecting, posing, segmenting(head), [classifier]
    pipelines = [op.seq(op.color_convert("RGB"), *steps) for steps in tasks]
    window.options(0, title="a", title_anchor_x="center", bbox_label_format="")
    streams = [x.stream(islice(cv.create_source(path), 2)) for x in pipelines]
    counts = Counter()
    for index, image, result in scheduler.current().as_available(streams):
        if image is not None:
            counts[index] += 1
            window(image, result)
            assert result == pipelines[index](image)
    assert counts == dict.fromkeys(range(5), min(cv.frame_count(path), 2))
