import gc
import threading
import time

import cv2
import numpy as np
import pytest

from axfuse.runtime import cv, op
from axfuse.runtime.video import decoding, sources
from support.pipelines import noise
from support.videos import encode, serving


def decoders():
    return [x for x in threading.enumerate() if x.name == "axfuse-decoder"]


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    yield
    gc.collect()
    assert not decoders()


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("video") / "a.mp4", 40)


@pytest.fixture(scope="module")
def broadcast(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("video") / "a.ts", 40).read_bytes()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def numbers(images):
    return [image.presentation_timestamp // 40_000 for image in images]


def test_a_file_waits_for_its_reader(video):
    with cv.create_source(video) as source:
        until(lambda: source.queue_depth() == 30)
        assert (source.fps, source.frame_count, source.buffer_size) == (25, 40, 30)
        assert isinstance(source, cv.Source) and not (source.is_live or source.may_drop)
        first = next(iter(source))
        assert numbers([first, *source]) == list(range(40)) and not source.dropped
        assert abs(first.decoded_timestamp / 1e6 - time.time()) < 60
    source.close()
    assert list(source) == []


def test_a_forgotten_source_stops(video):
    for _ in cv.create_source(video, buffer_size=1):
        break
    assert not decoders()


def test_a_live_queue_keeps_the_newest_frames(video):
    source = cv.create_source(video, live_source=True)
    until(lambda: not decoders())
    stream = op.seq(op.identity()).stream(source)
    assert numbers(image for image, _ in stream) == [38, 39]
    assert (source.dropped, stream.dropped) == (38, 38)


@pytest.mark.parametrize(("pace", "fps"), [("200", 200), ("auto", 25)])
def test_a_file_can_play_like_a_camera(tmp_path, pace, fps):
    name, start = f"{encode(tmp_path / 'a.mp4', 6)}@{pace}", time.monotonic()
    with cv.create_source(name, buffer_size=6) as source:
        assert (source.is_live, source.fps, len(list(source))) == (True, fps, 6)
    assert time.monotonic() - start >= 5 / fps
    stream = op.seq(op.identity()).stream(name)
    assert len(list(stream)) + stream.dropped == 6


def test_a_live_input_that_must_wait_drops_in_the_end(video, monkeypatch):
    monkeypatch.setattr(sources, "_PATIENCE_SECONDS", 0.01)
    with cv.create_source(f"{video}@1000", buffer_size=2, live_source=False) as source:
        assert source.may_drop and not source.is_live
        until(lambda: source.dropped)


@pytest.mark.parametrize(("stall", "error"), [(True, TimeoutError), (False, ConnectionError)])
def test_a_camera_that_stalls_or_goes_away(broadcast, monkeypatch, stall, error):
    monkeypatch.setattr(decoding, "NETWORK_SECONDS", 1)
    seen, events = [], []
    with serving(broadcast, stall=stall) as address, pytest.raises(error):
        seen.extend(cv.create_source(address, lambda *x: events.append(x), buffer_size=40))
    assert len(seen) >= 30 and {image.source for image in seen} == {address}
    assert len(events) == 1 and "connection" in events[0][1]


def test_a_server_that_never_answers(monkeypatch):
    monkeypatch.setattr(decoding, "NETWORK_SECONDS", 0.2)
    with serving(b"", stall=True) as address, pytest.raises(RuntimeError) as caught:
        cv.create_source(address.replace("tcp://", "rtsp://me:secret@"))
    assert "cannot open rtsp://127.0.0.1" in str(caught.value)
    assert caught.value.__cause__.__context__ is None


def test_photos_and_folders(tmp_path):
    (tmp_path / "b").mkdir()
    cv2.imwrite(photo := str(tmp_path / "a.png"), noise(8, 8))
    source = cv.create_source(photo)
    assert cv.is_single_image(source) and (source.buffer_size, source.queue_depth()) == (0, None)
    (image,) = source
    np.testing.assert_equal(image, noise(8, 8))
    assert (image.source, image.presentation_timestamp) == (photo, 0)
    assert cv.get_media_files(tmp_path) == ([photo], True)
    clip = str(encode(tmp_path / "b/c.MP4", 2, format="mp4"))
    assert cv.get_media_files(tmp_path) == ([photo, clip], False)
    assert [x.source for x in cv.create_source(tmp_path)] == [photo, clip, clip]
    assert [cv.frame_count(x) for x in (photo, clip, tmp_path, [])] == [1, 2, None, None]
    assert {x.color for x in cv.create_source(clip, backend="opencv")} == {"BGR"}


def test_what_cannot_be_opened_says_so_at_once(tmp_path):
    for name in ("bad.mp4", "bad.png", "empty/bad.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("no picture")
    for name in ("bad.mp4", "bad.png", "empty", "absent.mp4", "bad.mp4@0"):
        with pytest.raises(RuntimeError, match=name):
            cv.create_source(tmp_path / name)
    with pytest.raises(ValueError, match="backend must be one of"):
        cv.create_source(tmp_path, backend="gstreamer")


def test_iter_results_reads_no_further_than_asked(video):
    assert numbers(x for x, _ in cv.iter_results(len, video, max_frames=3)) == [0, 1, 2]
    with cv.create_source(video) as source:
        assert [size for _, size in cv.iter_results(len, source, max_frames=2)] == [72, 72]
        assert numbers(source) == list(range(2, 40))
