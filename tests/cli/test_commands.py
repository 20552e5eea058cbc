import json

import cv2
import pytest

from axfuse.cli.demo.command import MODEL
from axfuse.cli.demo.scenes import Shape, draw_scene
from axfuse.cli.main import main


def axfuse(*arguments):
    with pytest.raises(SystemExit) as exit:
        main([str(argument) for argument in arguments])
    return exit.value.code


@pytest.fixture
def photos(tmp_path):
    for seed, name in enumerate(["a.png", "b.jpg", "more/a.png", "more/c.png"]):
        (path := tmp_path / "photos" / name).parent.mkdir(exist_ok=True)
        cv2.imwrite(str(path), draw_scene(seed).image)
    return tmp_path / "photos"


def test_the_demo_runs_in_an_empty_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert axfuse("demo") == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("preamble", "postamble", "fuse_tail fired", " ms"))
    assert cv2.imread("axfuse-demo/detections.png").shape == (720, 1280, 3)


def test_compile_and_run(photos, tmp_path, capsys):
    assert axfuse("compile", MODEL, "--images", photos, "-o", tmp_path / "m.axm") == 0
    capsys.readouterr()
    assert axfuse("run", tmp_path / "m.axm", photos, "--json", "--save", tmp_path / "out") == 0
    for seed, line in enumerate(capsys.readouterr().out.splitlines()):
        labels = sorted(found["label"] for found in json.loads(line)["detections"])
        assert labels == sorted(Shape(number).name for number in draw_scene(seed).classes)
    saved = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert saved == ["a-2.png", "a.png", "b.jpg", "c.png"]


def test_saving_never_overwrites_an_input(demo_axm, photos):
    before = (photos / "a.png").read_bytes()
    assert axfuse("run", demo_axm, photos / "a.png", "--save", photos) == 0
    assert (photos / "a.png").read_bytes() == before
    assert (photos / "a-2.png").exists()


def test_bad_input_is_one_line(demo_axm, photos, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    output = tmp_path / "m.axm"
    cases = {
        "absent.onnx": ("compile", "absent.onnx", "--images", photos, "-o", output),
        "empty": ("compile", MODEL, "--images", empty, "-o", output),
        "op.onnx_model": ("run", MODEL, photos),
        "no image at absent.jpg": ("run", demo_axm, "absent.jpg"),
    }
    for cause, arguments in cases.items():
        (line,) = axfuse(*arguments).splitlines()
        assert cause in line
    assert not output.exists()


def test_preprocessing_is_never_guessed(shared, photos, tmp_path):
    model = shared / "models/yolox_nano.onnx"
    assert "--preset" in axfuse("compile", model, "--images", photos, "-o", tmp_path / "m.axm")
