import os
import resource
import threading
from contextlib import contextmanager

import av
import cv2
import numpy as np
import pytest

from axfuse.cli.demo.scenes import draw_scene
from axfuse.runtime import cv, op
from support.commands import axfuse
from support.pipelines import detector, noise, prepare
from support.videos import encode


@pytest.fixture
def package(demo_axm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("a.png", draw_scene(0).image)
    steps = detector(op.load(demo_axm)), op.to_image_space(), op.ax_detection()
    return op.seq(*steps).save_axe("shapes.axe")


@contextmanager
def full_after(size):
    """Writing past this size fails, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def seconds(path):
    with av.open(path) as container:
        return container.duration / av.time_base


def test_a_saved_video_keeps_each_frames_time_and_colours(package):
    times = [0, 0.04, 0.08, 1.0, 1.04, 2.96]
    frames = [np.full((33, 47, 3), (30, 60, 200), np.uint8)] * 6
    encode("a.mkv", frames, "ffv1", times=times)
    assert axfuse("run", package, "a.mkv", "--confidence", 1, "--save", "out") == 0
    saved = list(cv.create_source("out/a.mp4"))
    assert [x.presentation_timestamp / 1e6 for x in saved] == times
    assert seconds("out/a.mp4") == pytest.approx(3, abs=0.01)
    np.testing.assert_allclose(saved[-1].convert("BGR")[:33, :47], frames[0], atol=6)


@pytest.mark.parametrize(("name", "length"), [("variable_rate.webm", 4), ("remuxed.avi", 2)])
def test_the_shared_videos_keep_their_length(shared, package, name, length, request):
    video = request.config.invocation_params.dir / shared / "inputs" / name
    assert axfuse("run", package, video, "--save", "out") == 0
    assert seconds(f"out/{video.stem}.mp4") == pytest.approx(length, abs=0.01)


def test_the_frames_before_a_cut_are_kept(package, tmp_path):
    video = encode(tmp_path / "a.avi", 10, "mjpeg")
    video.write_bytes(video.read_bytes()[:-3000])
    assert "breaks off" in axfuse("run", package, video, "--save", "out")
    assert 3 < len(list(cv.create_source("out/a.mp4"))) < 10


def test_raw_outputs_are_saved_as_arrays(package, demo_axm, tmp_path):
    raw = op.seq(prepare(160), op.load(demo_axm))
    long = (tmp_path / "a.png").rename(f"{'é' * 125}.png")
    inputs = long, encode("b.mp4", 2)
    assert axfuse("run", raw.save_axe("raw.axe"), *inputs, "--save", "out") == 0
    *frames, photo = sorted((tmp_path / "out").iterdir())
    assert [x.name for x in frames] == ["b-frame0-output0.npy", "b-frame1-output0.npy"]
    assert photo.name.endswith("é-output0.npy")
    np.testing.assert_equal(np.load(photo), raw(long))


def test_what_is_neither_an_object_nor_an_array_is_saved_as_json(package, tmp_path):
    reader = op.par(op.load(package), op.constant("AB 12"))
    assert axfuse("run", reader.save_axe("plates.axe"), "a.png", "--save", "out") == 0
    assert sorted(x.name for x in (tmp_path / "out").iterdir()) == ["a-output0.json", "a.png"]
    assert (tmp_path / "out/a-output0.json").read_text() == '"AB 12"'


@pytest.mark.parametrize(("name", "count"), [("b.mp4", 3), ("b.mp4", 120), ("b.png", 0)])
def test_a_failed_write_names_its_file_and_leaves_nothing(package, tmp_path, capsys, name, count):
    cv2.imwrite(name, noise(48, 64)) if name == "b.png" else encode(name, count)
    with full_after(1000):
        status = axfuse("run", package, name, "--save", "out")
    assert status == f"axfuse: error: {os.path.join('out', name)}: File too large"  # noqa: PTH118
    assert not list((tmp_path / "out").iterdir())
    assert not capsys.readouterr().err


def test_a_failed_save_keeps_the_old_package(package):
    pipeline, before = op.load(package), package.read_bytes()
    with full_after(1000), pytest.raises(OSError, match=r"shapes\.axe"):
        pipeline.save_axe(package)
    assert package.read_bytes() == before


def test_a_pipe_is_written_to_and_not_replaced(package, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.axe")
    writer = threading.Thread(target=op.load(package).save_axe, args=(pipe,))
    writer.start()
    assert pipe.read_bytes()[:2] == b"PK"
    writer.join()
    assert pipe.is_fifo()
