import pickle
import time

import cv2
import numpy as np
import pytest

from axfuse.runtime import op
from support.pipelines import noise, prepare
from support.tracks import ALGOS, crowd, detected, mota, read_mot, run


def at(x, score=0.9, number=0):
    return op.DetectedObject(0, number, score, op.BBox(x, 0.4, x + 0.1, 0.6))


def step(tracker, *found):
    with op.frame_context(np.zeros((480, 640), np.uint8)):
        return tracker(list(found))


@pytest.mark.parametrize("algo", ALGOS)
def test_accuracy_on_mot15(algo, shared):
    pytest.importorskip("motmetrics")
    detections, truth = (read_mot(shared / f"tracks/TUD-Campus.{x}.txt") for x in ("det", "gt"))
    assert mota(truth, run(op.tracker(algo), detections)) >= 58
    if algo == "sort":
        assert mota(truth, run(op.tracker(algo, max_age=1), detections)) == pytest.approx(
            62.7, abs=1
        )


@pytest.mark.parametrize("algo", ALGOS)
def test_accuracy_on_a_generated_crowd(algo):
    pytest.importorskip("motmetrics")
    truth = crowd(12, 80)
    assert mota(truth, run(op.tracker(algo), detected(truth))) >= 80


@pytest.mark.parametrize(
    "tracker",
    [
        op.tracker("sort", max_age=4, return_all_states=True),
        op.tracker("oc-sort", max_age=4, return_all_states=True),
        op.tracker("bytetrack", track_buffer=4, return_all_states=True),
        op.tracker("tracktrack", max_time_lost=4, return_all_states=True),
    ],
    ids=ALGOS,
)
def test_the_life_of_a_track(tracker):
    seen = [0] * 3 + [1] * 8 + [0] * 2 + [1] + [0] * 6
    frames = [step(tracker, *[at(0.02 * i)] * count) for i, count in enumerate(seen)]
    tracks = [track for frame in frames for track in frame]
    states = "".join(x.state.name[0] for x in tracks)
    assert states in ("nntttttt" + "llt" + "llllr", "nttttttt" + "llt" + "llllr")
    assert {x.track_id for x in tracks} == {1}
    assert [x.latest_det_id for x in tracks[7:11]] == [0, -1, -1, 0]
    assert tracks[9].bbox == pytest.approx(at(0.24).bbox, abs=0.005)
    assert tracks[9].tracked == at(0.2)


def test_a_faint_detection_continues_a_byte_track_but_starts_none():
    tracker = op.tracker()
    step(tracker, at(0.1))
    assert [(x.track_id, x.latest_det_id) for x in step(tracker, at(0.7, 0.3), at(0.1, 0.3))] == [
        (1, 1)
    ]


def test_ids_wrap_only_to_free_ones():
    tracker = op.tracker("oc-sort", max_age=0, max_id=3)
    ids = [[x.track_id for x in step(tracker, at(0), at(x))] for x in (0.2, 0.4, 0.6, 0.8)]
    assert ids == [[1, 2], [1, 3], [1, 2], [1, 3]]


@pytest.mark.parametrize(("follows", "ids"), [(True, 1), (False, 4)])
def test_a_track_outlives_a_shaking_camera(follows, ids):
    scene = cv2.resize(noise(30, 60), (480, 240), interpolation=cv2.INTER_CUBIC)
    tracker, seen = op.tracker("oc-sort", cmc_enabled=follows, max_age=0), set()
    for left in (40, 52, 40, 28):
        box = op.BBox.from_ltwh((200 - left) / 320, 0.4, 12 / 320, 0.1)
        with op.frame_context(scene[:, left : left + 320]):
            seen |= {x.track_id for x in tracker([op.DetectedObject(0, 0, 0.9, box)])}
    assert len(seen) == ids


@pytest.mark.parametrize("algo", ALGOS)
def test_nothing_is_kept_of_objects_that_have_gone(algo):
    tracker, sizes = op.tracker(algo), []
    for frame in range(210):
        step(tracker, at(frame // 5 % 7 / 7), *[at(0.9)] * (frame % 35 == 0))
        if frame in (104, 209):
            sizes.append(len(pickle.dumps(tracker)))
    assert sizes[1] <= sizes[0] + 16


def following(algo="sort"):
    """It finds one box, where the frame's grey level says. Early frames take the longest."""

    def find(x):
        level = float(x[0, 4, 4])
        time.sleep(0.004 * (round(255 * level) % 12 == 0))
        return np.float32([[8 * level, 2, 8 * level + 2, 6, 0.9, 0]])

    steps = op.operator(find), op.to_image_space(), op.ax_detection(), op.tracker(algo)
    return op.seq(prepare(8), *steps).optimized()


FRAMES = [np.full((64, 64, 3), 6 * i, np.uint8) for i in range(24)]


@pytest.mark.parametrize("algo", ALGOS)
def test_streams_batches_and_copies_see_their_own_frames_in_order(algo):
    pipeline = following(algo)
    expected = list(map(pipeline.copy(), FRAMES))
    assert {x.track_id for frame in expected for x in frame} == {1}
    with pipeline.stream(FRAMES) as one, pipeline.stream(FRAMES[::-1]) as other:
        assert [found for (_, found), _ in zip(one, other, strict=True)] == expected
    assert [found for _, found in pipeline.stream(FRAMES, max_in_flight=1)] == expected
    assert pipeline.batch(FRAMES[:9]) + list(map(pipeline, FRAMES[9:])) == expected


def test_retuning_keeps_the_tracks_and_a_package_only_the_settings(tmp_path):
    pipeline = op.seq(op.tracker("sort", min_hits=1))
    pipeline([at(0.1)]), pipeline([at(0.5)])
    pipeline.node(cls=op.tracker).return_all_states = True
    assert [x.track_id for x in pipeline([at(0.5)])] == [1, 2]
    loaded = op.load(pipeline.save_axe(tmp_path / "a.axe"))
    assert loaded.steps == pipeline.steps
    assert [x.track_id for x in loaded([at(0.5)])] == [1]


def test_tracks_are_sorted_cropped_and_drawn():
    pipeline = op.seq(
        following(), op.sort_by("center_distance"), op.for_each("crops", op.crop_roi())
    )
    (track,), (crop,) = pipeline(FRAMES[0])
    assert (crop.shape, track.summary().split()[0]) == ((32, 16, 3), "#1")
    tracked = track.draw(np.zeros((64, 64, 3), np.uint8))
    track.state = op.TrackedObjectState.lost
    np.testing.assert_allclose(track.draw(np.zeros_like(tracked)), 0.4 * tracked, atol=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: op.tracker("deepsort"), "must be one of bytetrack"),
        (lambda: op.tracker("oc-sort", reid="osnet.onnx"), "reid needs a learned model"),
        (lambda: op.tracker("tracktrack", use_aflink=True), "use_aflink needs"),
        (lambda: op.tracker("bytetrack", max_age=5), "bytetrack has no max_age"),
        (lambda: op.tracker("tracktrack")([]), "needs the frame"),
        (lambda: op.tracker()(np.ones((1, 6))), "put ax_detection"),
        (
            lambda: op.tracker()([op.DetectedObject(0, 0, 0.9, op.BBox(50, 9, 80, 40))]),
            "put to_image_space",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_box_may_reach_far_past_a_thin_image():
    tracker, box = op.tracker(), op.BBox(0.2, -4.5, 0.6, 5.5)
    assert [len(tracker([op.DetectedObject(0, 0, 0.9, box)])) for _ in range(4)][-1] == 1
