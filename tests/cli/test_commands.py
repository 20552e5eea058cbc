import json

import cv2
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from axfuse import compiler
from axfuse.cli.demo.command import MODEL
from axfuse.cli.demo.scenes import Shape, draw_scene
from support.commands import axfuse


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


def test_saving_among_the_inputs_overwrites_nothing(demo_axm, photos):
    (photos / "a-2.png").write_text("another photo")
    before = {path: path.read_bytes() for path in photos.glob("*.*")}
    assert axfuse("run", demo_axm, photos / "a.png", "--save", photos) == 0
    assert {path: path.read_bytes() for path in before} == before
    assert (photos / "a-3.png").exists()


def test_a_second_run_replaces_the_first_one_s_results_and_does_not_read_them(demo_axm, photos):
    for _ in range(2):
        assert axfuse("run", demo_axm, photos / "more", "--save", photos / "more/out") == 0
    assert sorted(path.name for path in (photos / "more/out").iterdir()) == ["a.png", "c.png"]


def test_bad_input_is_one_line(demo_axm, photos, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    output = tmp_path / "m.axm"
    cases = {
        "absent.onnx": ("compile", "absent.onnx", "--images", photos, "-o", output),
        "empty": ("compile", MODEL, "--images", empty, "-o", output),
        "op.onnx_model": ("run", MODEL, photos),
        "error: absent.png: No such file": ("bench", demo_axm, "--image", "absent.png"),
        "no image at absent.jpg": ("run", demo_axm, "absent.jpg"),
    }
    for cause, arguments in cases.items():
        (line,) = axfuse(*arguments).splitlines()
        assert cause in line
    assert not output.exists()


def test_preprocessing_is_never_guessed(shared, photos, tmp_path):
    model = shared / "models/yolox_nano.onnx"
    assert "--preset" in axfuse("compile", model, "--images", photos, "-o", tmp_path / "m.axm")


def test_a_preset_that_contradicts_the_calibration_is_refused(demo_axm, photos, tmp_path):
    model = compile_fixed_rows(tmp_path / "m.axm", [[0]], 255, task="detect", imgsz="[32, 32]")
    assert "ultralytics preset gives 0..1;" in axfuse("run", model, photos)
    assert "yolox preset gives 0..255" in axfuse("run", demo_axm, photos, "--preset", "yolox")


def compile_fixed_rows(path, rows, level=1, **metadata):
    rows = np.array([rows], np.float32)
    graph = helper.make_graph(
        [helper.make_node("Identity", ["rows"], ["y"])],
        "fixed",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, 3, 32, 32))],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, rows.shape)],
        [numpy_helper.from_array(rows, "rows")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata)
    with pytest.warns(UserWarning, match="nothing in this model runs on the device"):
        return compiler.build(model, path, calibration=[np.full((3, 32, 32), level, np.float32)])


def test_rows_of_another_family_are_not_read_as_classes(photos, tmp_path):
    model = compile_fixed_rows(tmp_path / "m.axm", [[8, 8, 4, 4, 0.9, 0.9, 0.1]] * 100)
    assert "gives (1, 100, 7)" in axfuse("run", model, photos, "--preset", "ultralytics")


def test_an_end_to_end_model_keeps_its_overlapping_boxes(photos, tmp_path, capsys):
    rows = [[8, 8, 20, 20, 0.9, 0], [9, 9, 21, 21, 0.8, 0]]
    model = compile_fixed_rows(tmp_path / "m.axm", rows, end2end="True", names="['dot']")
    assert axfuse("run", model, photos / "a.png", "--preset", "ultralytics") == 0
    assert "2 found" in capsys.readouterr().out
