import gc
import http.server
import itertools
import threading
import time

import cv2
import numpy as np
import PIL.Image
import pytest

from axfuse import runtime
from axfuse.runtime import op
from axfuse.runtime.pipeline import streams
from support.pipelines import detector, noise

WAIT = 30
same = op.seq(op.identity())


def running():
    return [x for x in threading.enumerate() if x.name.startswith(("axfuse-fr", "axfuse-so"))]


@pytest.fixture(autouse=True)
def _three_threads_and_none_left(monkeypatch):
    monkeypatch.setenv("AXFUSE_THREADS", "3")
    yield
    assert not running()


def results(stream):
    return [result for _, result in stream]


def write_video(path, codec="MJPG", count=40):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, (64, 48))
    for index in range(count):
        writer.write(noise(48, 64, seed=index))
    writer.release()
    return path


def test_results_are_those_of_single_calls(demo_axm):
    pipeline = detector(op.load(demo_axm), confidence_threshold=0.001).optimized("cpu")
    images = [noise(90 + i, 200 - i, seed=i) for i in range(12)]
    np.testing.assert_equal(list(pipeline.stream(iter(images))), [(x, pipeline(x)) for x in images])
    assert list(pipeline.stream([])) == []


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "MJPG"), ("a.mp4", "mp4v"), ("a.mkv", "FFV1")]
)
def test_a_video_loses_no_frame_and_carries_bgr(tmp_path, name, codec):
    stream = op.seq(op.color_convert("RGB", "RGB")).stream(write_video(tmp_path / name, codec))
    capture = cv2.VideoCapture(str(tmp_path / name))
    np.testing.assert_equal(results(stream), [capture.read()[1][..., ::-1] for _ in range(40)])
    assert stream.dropped == 0


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "MJPG"), ("a.mkv", "FFV1")])
def test_a_video_that_breaks_off_is_an_error_after_its_frames(tmp_path, name, codec):
    video, seen = write_video(tmp_path / name, codec), []
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    with pytest.raises(OSError, match=rf"(?s)breaks off.*in frame \d+.*{name}"):
        seen.extend(same.stream(video))
    assert 10 < len(seen) < 30


def test_bad_sources_are_errors(tmp_path):
    (tmp_path / "bad.mp4").write_text("no video")
    for source, error, message in [
        (tmp_path / "bad.mp4", OSError, r"(?s)cannot open the video.*bad\.mp4"),
        (tmp_path / "absent.mp4", FileNotFoundError, "no video, image or folder"),
        (tmp_path, ValueError, "has no images"),
        (None, TypeError, "not NoneType"),
    ]:
        with pytest.raises(error, match=message):
            list(same.stream(source))
    with pytest.raises(ValueError, match="max_in_flight"):
        same.stream([], max_in_flight=0)


def test_a_folder_is_read_in_order_and_names_a_damaged_file(tmp_path):
    images, seen = [noise(8, 8, seed=i) for i in range(5)], []
    for index, image in enumerate(images):
        cv2.imwrite(str(tmp_path / f"{index}.png"), image)
    (tmp_path / "5.png").write_text("no image")
    with pytest.raises(ValueError, match=r"in frame 5,.*5\.png"):
        seen.extend(image for image, _ in same.stream(tmp_path))
    np.testing.assert_equal(seen, images)
    assert {image.color for image in seen} == {"BGR"}


def test_one_image_is_one_frame(tmp_path):
    image, pipeline = noise(8, 8), op.seq(op.color_convert("BGR", "BGR"))
    cv2.imwrite(str(tmp_path / "a.png"), image)
    for source in (image, tmp_path / "a.png", PIL.Image.fromarray(image[..., ::-1])):
        np.testing.assert_equal(results(pipeline.stream(source)), [image])


@pytest.mark.parametrize("device", [0, "/dev/video2"])
def test_a_camera_is_live_and_released(monkeypatch, device):
    events, unplugged = [], threading.Event()

    class Capture:
        def __init__(self, which):
            events.append(which)
            self.frames = (np.full((4, 4, 3), i, np.uint8) for i in range(50))

        def isOpened(self):
            return True

        def read(self):
            frame = next(self.frames, None)
            return frame is not None, frame

        def release(self):
            events.append("released")
            unplugged.set()

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    stream, seen = op.seq(op.operator(lambda x: unplugged.wait(WAIT))).stream(device), []
    with pytest.raises(OSError, match="camera has stopped"):
        seen.extend((image[0, 0, 0], image.color) for image, _ in stream)
    assert seen == [(i, "BGR") for i in (0, 1, 2, 49)]
    assert (stream.dropped, events) == (46, [device, "released"])


def test_an_address_is_live_and_its_errors_hide_the_password(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    video = write_video(tmp_path / "a.mkv").read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/a":
                return self.send_error(404)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(video)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            stream = same.stream(f"http://127.0.0.1:{server.server_port}/a")
            assert len(list(stream)) + stream.dropped == 40
            with pytest.raises(OSError, match=r"cannot open http://127") as caught:
                list(same.stream(f"http://me:secret@127.0.0.1:{server.server_port}/b"))
            assert "secret" not in str(caught.value)
        finally:
            server.shutdown()


def test_a_live_iterable_skips_to_its_newest_frame():
    over = threading.Event()

    def frames():
        yield from range(100)
        over.set()

    stream = op.seq(op.operator(lambda x: over.wait(WAIT))).stream(runtime.live(frames()), 1)
    assert [image for image, _ in stream] == [0, 99]
    assert stream.dropped == 98


@pytest.mark.parametrize("limit", [1, 2, 9])
def test_an_endless_source_is_read_only_so_far_ahead(limit):
    read = []
    for index, _ in same.stream((read.append(i) or i for i in itertools.count()), limit):
        time.sleep(0.001)
        assert len(read) <= index + 1 + limit
        if index == 30:
            break


@pytest.mark.parametrize("mark", [iter, runtime.live])
def test_a_result_does_not_wait_for_the_next_frame(mark):
    answered = threading.Semaphore(0)

    def frames():
        for index in range(5):
            yield index
            assert answered.acquire(timeout=WAIT)

    assert [answered.release() or x for _, x in same.stream(mark(frames()))] == list(range(5))


def test_an_error_follows_the_earlier_results_and_names_its_frame():
    def step(x):
        if x >= 4:
            raise KeyError(x)
        time.sleep(0.005)
        return x

    seen = []
    with pytest.raises(KeyError, match="in frame 4,") as caught:
        seen.extend(x for _, x in op.seq(op.operator(step)).stream(itertools.count()))
    assert seen == [0, 1, 2, 3]
    assert caught.value.args == (4,)


def test_stop_iteration_in_a_step_is_no_end():
    with pytest.raises(RuntimeError, match="in frame 0,"):
        next(op.seq(op.operator(next)).stream([iter(())]))


@pytest.mark.parametrize("mark", [iter, runtime.live])
@pytest.mark.parametrize("way", ["break", "raise", "close", "with", "collect"])
def test_leaving_early_leaves_nothing(way, mark):
    closed = []

    def frames():
        try:
            yield from itertools.count()
        finally:
            closed.append(True)

    source = frames()
    stream = same.stream(mark(source))
    next(stream)
    if way == "break":
        for _ in stream:
            break
        with pytest.raises(ValueError, match="closed when a loop"):
            next(stream)
    elif way == "raise":
        with pytest.raises(ZeroDivisionError):
            [1 / 0 for _ in stream]
    elif way == "close":
        stream.close()
        assert list(stream) == []
    elif way == "with":
        with stream:
            next(stream)
    else:
        stream.cycle = stream
        del stream
        gc.collect()
    assert closed and not running()


def test_closing_does_not_hang_on_a_blocked_iterator(monkeypatch):
    monkeypatch.setattr(streams, "_CLOSE_TIMEOUT_SECONDS", 0.01)
    blocked, freed = threading.Event(), threading.Event()

    def frames():
        yield 0
        blocked.set()
        yield freed.wait(WAIT)

    with same.stream(frames()) as stream:
        next(stream)
        assert blocked.wait(WAIT)
    (reader,) = running()
    freed.set()
    reader.join(WAIT)


class Remember(op.Operator):
    stateful = True

    def __post_init__(self):
        self.seen = []

    def __call__(self, x):
        self.seen.append(x)
        time.sleep(0.0005)
        self.seen.append(x)
        return x


def jitter():
    return op.operator(lambda x: time.sleep(0.001 * (2 - x % 3)) or x)


def calling_twice(tracker):
    inner = op.seq(tracker, jitter())
    return op.operator(lambda x: inner(inner(x)))


@pytest.fixture(params=["batch", "stream"])
def run_all(request):
    return lambda p, frames: (
        p.batch(frames) if request.param == "batch" else results(p.stream(frames))
    )


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x,
        lambda x: op.seq(x, jitter(), x),
        lambda x: op.seq(op.operator(lambda i: [i] * (i % 3)), op.for_each("each", jitter(), x)),
        calling_twice,
    ],
    ids=["once", "twice", "in a loop", "in a function"],
)
def test_a_stateful_step_sees_what_it_would_in_serial_calls(run_all, arrange):
    serial, tracker = Remember(), Remember()
    expected = list(map(op.seq(jitter(), arrange(serial)), range(15)))
    assert run_all(op.seq(jitter(), arrange(tracker)).optimized("cpu"), range(15)) == expected
    assert tracker.seen == serial.seen


def test_the_scheduler_sets_the_number_of_workers(run_all):
    together = threading.Barrier(5, timeout=WAIT)
    meet = op.operator(lambda _: (together.wait(), threading.get_ident())[1])
    with runtime.scheduler.create(num_workers=5):
        assert len(set(run_all(op.seq(meet), range(20)))) == 5


def test_the_steps_around_a_stateful_one_overlap(run_all):
    together = threading.Barrier(3, timeout=WAIT)
    meet = op.operator(lambda x: (together.wait(), x)[1])
    assert run_all(op.seq(meet, Remember(), meet), range(9)) == list(range(9))


def test_a_stateful_step_sees_nothing_after_a_frame_that_never_reached_it(run_all):
    tracker = Remember()
    with pytest.raises(ZeroDivisionError, match="in frame 2,"):
        run_all(op.seq(op.operator(lambda x: x // x * x), tracker), [1, 2, 0, 4, 5, 6])
    assert tracker.seen == [1, 1, 2, 2]


def refilled(buffers):
    ring = np.zeros((buffers, 48, 64, 3), np.uint8)
    for index in range(20):
        ring[index % buffers] = index
        yield ring[index % buffers]


@pytest.mark.parametrize("buffers", [1, 5])
def test_overwriting_a_frame_in_use_is_an_error(run_all, buffers):
    with pytest.raises(ValueError, match=r"frame\.copy"):
        run_all(same, refilled(buffers))


def test_a_single_changed_value_shows_that_a_buffer_is_reused(run_all):
    def counting():
        frame = np.zeros((48, 64, 3), np.uint8)
        for frame[0, 0, 1] in range(20):
            yield frame

    with pytest.raises(ValueError, match=r"frame\.copy"):
        run_all(same, counting())


def test_a_buffer_may_come_again_unchanged_or_once_it_is_free(run_all):
    peak = op.seq(op.operator(np.max))
    assert run_all(peak, itertools.repeat(np.ones(3), 20)) == [1] * 20
    assert run_all(peak, refilled(6)) == list(range(20))
    assert results(peak.stream(refilled(1), max_in_flight=1)) == list(range(20))
