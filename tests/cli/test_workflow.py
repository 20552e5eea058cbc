"""From a model and photos to results, for each task and each way to describe a pipeline."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from axfuse import compiler
from axfuse.cli.demo.command import MODEL
from axfuse.cli.demo.scenes import draw_scene
from axfuse.runtime import op
from support.commands import axfuse

DOCS = Path(__file__).parents[2] / "docs/command-line.md"
LAUNCH = [sys.executable, "-c", "from axfuse.cli.main import main; main()"]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for seed in range(2):
        cv2.imwrite(f"photos/{seed}.png", draw_scene(seed).image)
    cv2.imwrite("square.png", np.zeros((64, 64, 3), np.uint8))


@pytest.fixture
def printed(capsys):
    def run(*arguments):
        capsys.readouterr()
        assert axfuse(*arguments, "--json") == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return run


def save_model(nodes, outputs, constants, shape=(1, 3, 32, 32), **metadata):
    graph = helper.make_graph(
        nodes,
        "made",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.float32(x), name) for name, x in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(onnx.shape_inference.infer_shapes(model), "m.onnx")


def save_fixed(*outputs, **metadata):
    names = [f"y{index}" for index in range(len(outputs))]
    nodes = [helper.make_node("Identity", [f"c{name}"], [name]) for name in names]
    constants = {f"c{name}": x for name, x in zip(names, outputs, strict=True)}
    save_model(nodes, names, constants, imgsz="[32, 32]", **metadata)


def save_colour_classifier(*, softmax, **more):
    """Class i scores the mean of channel i."""
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], name="conv\x1b[2J"),
        helper.make_node("GlobalAveragePool", ["c"], ["p"]),
        helper.make_node("Flatten", ["p"], ["f"]),
        helper.make_node("Softmax" if softmax else "Identity", ["f"], ["y"]),
    ]
    save_model(nodes, ["y"], {"w": np.eye(3).reshape(3, 3, 1, 1)}, **more)
    cv2.imwrite("photos/red.png", np.full((40, 50, 3), (0, 0, 255), np.uint8))


def softmax_of(logits):
    return np.exp(logits) / np.exp(logits).sum()


@pytest.mark.parametrize("softmax", [False, True])
def test_the_imagenet_preset_normalizes_and_applies_one_softmax(softmax, printed):
    save_colour_classifier(softmax=softmax)
    printed("compile", "m.onnx", "--images", "photos", "-o", "m.axm", "--preset", "imagenet")
    (line,) = printed("run", "m.axm", "photos/red.png")
    logits = (np.array([1, 0, 0]) - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    assert line["results"][0]["score"] == pytest.approx(softmax_of(logits)[0], abs=0.005)


def test_any_class_names_travel_and_stay_text(printed, capsys):
    names = {0: "[red]\x1b[2J", 1: "__x__", 2: "x"}
    save_colour_classifier(softmax=True, task="classify", imgsz="[32, 32]", names=repr(names))
    printed("compile", "m.onnx", "--images", "photos", "-o", "m.axe")
    found = op.load("m.axe")("photos/red.png")
    assert found[0].score == pytest.approx(softmax_of([1, 0, 0])[0], abs=0.005)
    labels = {x.class_id.value: x.class_id.name for x in found}
    assert labels == {0: "[red]\x1b[2J", 1: "x", 2: "x (2)"}
    assert axfuse("run", "m.axe", "photos") == axfuse("inspect", "m.axe") == 0
    assert axfuse("check", "m.onnx", "--keep-on-host", "conv*") == 0
    text = capsys.readouterr().out
    assert "[red]" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("output", ["m.axm", "m.axe"])
def test_the_documented_pipeline_file_fixes_a_dynamic_model(output, printed):
    Path("p.toml").write_text(re.search(r"```toml\n(.*?)```", DOCS.read_text(), re.S)[1])
    save_colour_classifier(softmax=True, shape=("n", 3, "h", "w"))
    cv2.imwrite("blue.png", np.full((40, 50, 3), (255, 0, 0), np.uint8))
    cv2.imwrite("photos/0.png", cv2.imread("blue.png"))
    printed("compile", "m.onnx", "--images", "photos", "-o", output, "--pipeline", "p.toml")
    Path("p.toml").unlink()
    ((best,),) = (line["results"] for line in printed("run", output, "blue.png"))
    assert best["label"] == "upright"
    assert best["score"] == pytest.approx(softmax_of([1, -1, -1])[0], abs=0.005)
    assert printed("inspect", output)[0]["models"][0]["inputs"][0]["shape"] == [1, 3, 48, 192]


def test_pose_comes_from_the_metadata(printed):
    anchor = [16, 16, 8, 8, 0.9, 8, 24, 0.5, 16, 4, 1]
    save_fixed(np.reshape(anchor, (1, -1, 1)), task="pose", names="['cat']", kpt_shape="[2, 3]")
    printed("compile", "m.onnx", "--images", "photos", "-o", "m.axe")
    (found,) = op.load("m.axe")("square.png")
    assert np.allclose(found.keypoints, [[0.25, 0.75, 0.5], [0.5, 0.125, 1]])


def test_segmentation_comes_from_the_metadata(printed):
    anchor = np.reshape([16, 16, 16, 16, 0.9, 5], (1, -1, 1))
    save_fixed(anchor, np.ones((1, 1, 8, 8)), task="segment", names="['cat']")
    printed("compile", "m.onnx", "--images", "photos", "-o", "m.axe")
    (found,) = op.load("m.axe")("square.png")
    assert found.mask.shape == (32, 32)
    assert found.mask.mean() > 0.8


def save_pose(spread):
    anchor = [16, 16, 8, 8, 0.9, 16 - spread, 16, 1, 16, 16 + spread, 1]
    save_fixed(np.reshape(anchor, (1, -1, 1)), task="pose", names="['cat']", kpt_shape="[2, 3]")


def save_segmenter(columns):
    prototype = np.broadcast_to(np.where(np.arange(8) < columns, 1, -1), (1, 1, 8, 8))
    anchor = np.reshape([16, 16, 16, 16, 0.9, 5], (1, -1, 1))
    save_fixed(anchor, prototype, task="segment", names="['cat']")


@pytest.mark.parametrize(("part", "save"), [("keypoint", save_pose), ("mask", save_segmenter)])
def test_eval_sees_other_keypoints_or_masks_in_the_same_boxes(part, save, printed):
    save(8)
    printed("compile", "m.onnx", "--images", "photos", "-o", "m.axe")
    for size, expected in ((8, 100), (3, 0)):
        save(size)
        (report,) = printed("eval", "m.axe", "--images", "photos", "--against", "m.onnx")
        assert [report["agreement"], report[f"{part}_agreement"]] == pytest.approx([100, expected])


def test_yolov5_rows_and_the_confidence(printed):
    save_fixed([[[16, 16, 8, 8, 0.5, 0.1, 0.8]] * 10])
    printed("compile", "m.onnx", "--images", "photos", "-o", "m.axm", "--preset", "yolov5")
    (found,) = printed("run", "m.axm", "square.png")[0]["detections"]
    assert (found["class_id"], found["box"]) == (1, [24, 24, 40, 40])
    assert printed("run", "m.axm", "square.png", "--confidence", 0.5)[0]["detections"] == []


@pytest.mark.parametrize("score", [0.1, 0.9])
def test_finding_nothing_in_any_photo_warns_of_a_wrong_preset(score, capsys):
    save_fixed([[[16, 16, 8, 8, 1, score]] * 10])
    assert axfuse("compile", "m.onnx", "--images", "photos", "-o", "m.axm", "--preset=yolov5") == 0
    assert ("finds nothing in the 2 photo" in capsys.readouterr().err) == (score < 0.25)


def test_a_report_follows_the_summary_with_a_clock_on_a_terminal(capsys, monkeypatch):
    save_colour_classifier(softmax=True, task="classify", imgsz="[32, 32]")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert axfuse("compile", "m.onnx", "--images", "photos", "-o", "m.axm", "--report=r.html") == 0
    out, err = capsys.readouterr()
    assert out.endswith("wrote m.axm\nwrote r.html\n")
    assert "Measuring each layer's error for r.html" in err
    assert Path("r.html").read_text("utf-8").count("<img ") == 6


def test_arrays_calibrate_and_give_raw_outputs(printed):
    save_colour_classifier(softmax=False, shape=(1, 3, "h", "w"))
    Path("arrays").mkdir()
    np.save("arrays/a.npy", x := np.random.default_rng(0).random((1, 3, 8, 8), np.float32))
    printed("compile", "m.onnx", "--images", "arrays", "-o", "m.axm", "--input-shape", "1x3x8x8")
    (line,) = printed("run", "m.axm", "arrays", "--save", "out")
    assert np.allclose(line["outputs"][0], x.mean((2, 3)), atol=0.01)
    assert np.load("out/a-output0.npy").tolist() == line["outputs"][0]
    assert printed("bench", "m.axm", "--runs", 1)[0]["input"] == "zeros"
    assert "--preset" in axfuse("run", "m.axm", "photos")


def test_a_video_keeps_its_frames_and_rate(demo_axm, printed):
    writer = cv2.VideoWriter("v.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (640, 480))
    for seed in range(3):
        writer.write(draw_scene(seed).image)
    writer.release()
    lines = printed("run", demo_axm, "v.avi", "--save", "out")
    counts = [(x["frame"], len(x["detections"])) for x in lines]
    assert counts == [(seed, len(draw_scene(seed).boxes)) for seed in range(3)]
    saved = cv2.VideoCapture("out/v.mp4")
    assert (saved.get(cv2.CAP_PROP_FRAME_COUNT), saved.get(cv2.CAP_PROP_FPS)) == (3, 10)


def test_check_inspect_and_bench_agree(demo_axm, printed):
    (check,), (about,) = printed("check", MODEL), printed("inspect", demo_axm)
    places = [part["where"] for part in about["models"][0]["partition"]]
    assert places.count("device") == check["segments"] == compiler.check(MODEL).segments
    assert len(about["fused"]) < len(about["unfused"])
    (times,) = printed("bench", demo_axm, "--runs", 2)
    for key in ("fused", "unfused"):
        assert [x["step"] for x in times[key]["steps"]] == about[key]


@pytest.mark.parametrize(
    ("cause", "extra"),
    [
        ("must end in", ["-o", "m.bin"]),
        ("cannot write", ["-o", "square.png/m.axe"]),
        ("must end in .html", ["--report", "r.txt"]),
        ("--input-shape", ["--input-shape", "big"]),
        ("contradicts the input", ["--input-shape", "1x3x320x320"]),
        ("contradicts the input", ["--input-shape", "160x160"]),
        ("put to_image_space before", ["--pipeline", "in_pixels.toml"]),
        ("effort", ["--effort", "most"]),
        ("but the model gives (1, 7, 500)", ["--preset", "imagenet"]),
        ("steps[2]", ["--pipeline", "misspelt.toml"]),
        ("but the model takes", ["--pipeline", "unsized.toml"]),
    ],
)
def test_mistakes_show_before_the_long_work(cause, extra, monkeypatch):
    monkeypatch.delattr(compiler, "quantize")
    Path("misspelt.toml").write_text('steps = [{op="to_tensor"}, {op="load"}, {op="nmz"}]')
    Path("unsized.toml").write_text('steps = [{op="to_tensor"}, {op="load"}]')
    Path("in_pixels.toml").write_text(
        'steps = [{op="letterbox", width=160, height=160}, {op="to_tensor"}, {op="load"},'
        '{op="decode_detections", algo="yolov8", num_classes=3}, {op="ax_detection"}]'
    )
    assert cause in axfuse("compile", MODEL, "--images", "photos", "-o", "m.axe", *extra)


def test_any_failure_is_one_line_unless_a_traceback_is_asked_for(monkeypatch, capsys):
    monkeypatch.setattr(compiler, "check", lambda *_: {}["a\nb"])
    (line,) = axfuse("check", MODEL).splitlines()
    assert "KeyError" in line
    with pytest.raises(KeyError):
        axfuse("check", MODEL, "--traceback")
    assert axfuse("check", "--colour") == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_the_list_of_commands_imports_none_of_them():
    timed = [LAUNCH[0], "-X", "importtime", *LAUNCH[1:], "--help"]
    done = subprocess.run(timed, capture_output=True, text=True, check=True)
    assert "inspect" in done.stdout
    assert "numpy" not in done.stderr


def test_the_version_and_the_short_help(capsys):
    assert axfuse("--version") == axfuse("run", "-h") == 0
    assert capsys.readouterr().out.startswith(f"axfuse {version('axfuse')}\nUsage: axfuse run")


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*LAUNCH, "devices"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.stderr == b""
