import json

import cv2
import numpy as np
import pytest

from axfuse.cli.demo.scenes import Shape, draw_scene
from axfuse.runtime import cv, op
from support.commands import axfuse
from support.pipelines import detector, prepare
from support.videos import drifting, encode, serving

SEED = 2
IDS = list(range(1, len(draw_scene(SEED, 320, 240).boxes) + 1))


@pytest.fixture
def shapes(demo_axm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode("a.mp4", drifting(SEED, 6))
    steps = detector(op.load(demo_axm)), op.to_image_space(), op.ax_detection(Shape)
    (pipeline := op.seq(*steps)).save_axe("shapes.axe")
    return pipeline


def ids(capsys):
    frames = map(json.loads, capsys.readouterr().out.splitlines())
    return [sorted(x["track_id"] for x in frame["detections"]) for frame in frames]


@pytest.mark.parametrize("option", [["--track"], ["--tracker", "sort"]])
def test_each_video_and_each_folder_has_its_own_ids(shapes, tmp_path, capsys, option):
    for folder, seed in (("first", 0), ("second", SEED)):
        (tmp_path / folder).mkdir()
        for number, frame in enumerate(drifting(seed, 2)):
            cv2.imwrite(f"{folder}/{number}.png", frame)
    assert axfuse("run", "shapes.axe", "first", "a.mp4", "a.mp4", "second", "--json", *option) == 0
    assert ids(capsys)[2:] == [IDS] * 14


def test_ids_are_printed_and_drawn(shapes, capsys):
    assert axfuse("run", "shapes.axe", "a.mp4", "--track", "--save", "out") == 0
    assert capsys.readouterr().out.count("  #1 ") == 6
    *_, (frame, tracks) = op.seq(shapes, op.tracker()).stream("a.mp4")
    *_, saved = cv.create_source("out/a.mp4")
    errors = []
    for results in (tracks, [x.tracked for x in tracks]):
        drawn = np.array(frame)
        for result in results:
            result.draw(drawn)
        errors.append(cv2.absdiff(drawn, saved.convert("BGR")).mean())
    assert errors[0] < 0.7 * errors[1]


def test_a_package_that_tracks_is_not_tracked_again(shapes, capsys):
    op.seq(shapes, op.tracker("sort")).save_axe("sort.axe")
    assert axfuse("run", "sort.axe", "a.mp4", "--track", "--json") == 0
    assert ids(capsys) == [IDS] * 6
    assert "tracks with sort" in axfuse("run", "sort.axe", "a.mp4", "--tracker", "bytetrack")


def test_what_cannot_be_tracked_is_refused(shapes, demo_axm):
    op.seq(prepare(160), op.load(demo_axm)).save_axe("raw.axe")
    assert "gives none" in axfuse("run", "raw.axe", "a.mp4", "--track")
    assert "must be one of" in axfuse("run", "shapes.axe", "a.mp4", "--tracker", "deepsort")


def test_a_camera_that_goes_away_is_an_error_and_its_recording_is_kept(shapes, tmp_path, capsys):
    with serving(encode(tmp_path / "a.ts", drifting(SEED, 40)).read_bytes()) as address:
        status = axfuse("run", "shapes.axe", address, "--json", "--save", "out")
    assert "the live stream has ended" in status
    lines, (saved,) = capsys.readouterr().out.splitlines(), (tmp_path / "out").iterdir()
    assert json.loads(lines[0])["video"] == address and saved.name.startswith("tcp-127-0-0-1-")
    assert cv.frame_count(saved) == len(lines)


def test_a_file_that_plays_like_a_camera_is_not_overwritten(shapes, tmp_path):
    before = (tmp_path / "a.mp4").read_bytes()
    assert axfuse("run", "shapes.axe", "a.mp4@100", "--save", ".") == 0
    assert (tmp_path / "a.mp4").read_bytes() == before and cv.frame_count("a-2.mp4")
