"""The OAAX toolchain checks that need no Docker. Test names carry the standard's ids."""

import io
import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from axfuse.cli.main import main
from axfuse.cli.presets import whole_pipeline
from axfuse.runtime import op
from support.compiling import assert_near, outputs_of, samples_for
from support.onnx_models import run_source

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "oaax/Dockerfile").read_text()
LOG = "conversion-log.json"
RESULTS = {"model.oaax", "oaax-manifest.json", LOG}


def network(inputs=("image",), batch=1, dtype=np.float32, qdq=False, **metadata):
    weight = np.random.default_rng(0).normal(0, 0.2, (8, 3, 3, 3)).astype(dtype)
    weights = {"w": weight}
    nodes = [helper.make_node("Sub" if inputs[1:] else "Identity", inputs, ["x"])]
    nodes.append(helper.make_node("Conv", ["xq" if qdq else "x", "w"], ["y" if qdq else "out"]))
    if qdq:
        weights |= {"scale": np.float32(0.05), "zero": np.int8(0)}
        for at, real, rounded in ((1, "x", "xq"), (4, "y", "out")):
            nodes[at:at] = [
                helper.make_node("QuantizeLinear", [real, "scale", "zero"], [f"{real}8"]),
                helper.make_node("DequantizeLinear", [f"{real}8", "scale", "zero"], [rounded]),
            ]
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info(x, element, [batch, 3, 16, 16]) for x in inputs],
        [helper.make_tensor_value_info("out", element, [batch, 8, 14, 14])],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, metadata)
    return model


def saved(save, *arrays, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


MODEL = network().SerializeToString()
ARRAYS = {f"data/{i}.npy": saved(np.save, x) for i, (x,) in enumerate(samples_for(network()))}
PIXELS = np.random.default_rng(2).integers(0, 256, (16, 16, 3), np.uint8)
PHOTOS = {"photos/a.PNG": cv2.imencode(".png", PIXELS)[1].tobytes()}


def write(folder, content, name="net"):
    """An .onnx from bytes, or a .zip from members."""
    folder.mkdir(exist_ok=True)
    if isinstance(content, bytes):
        (path := folder / f"{name}.onnx").write_bytes(content)
        return path
    with zipfile.ZipFile(path := folder / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in content.items():
            archive.writestr(member, data)
    return path


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["oaax", "convert", *map(str, arguments)])
    return stop.value.code


def converted(folder, content):
    out = folder / "out"
    assert run(write(folder / "in", content), out) == 0
    manifest = json.loads((out / "oaax-manifest.json").read_text())
    return op.load(out / manifest["model_file"]), manifest, (out / LOG).read_text()


def assert_matches(loaded, model, share):
    sample = samples_for(model)[0]
    assert_near(outputs_of(loaded, sample), run_source(model, sample), share)


def test_tc_23_to_25_and_e2e_04_without_data_the_model_stays_in_float(tmp_path):
    loaded, manifest, log = converted(tmp_path, MODEL)
    assert_matches(loaded, network(), 1e-5)
    image = {"dtype": "FLOAT", "shape": [1, 3, 16, 16], "layout": "NCHW"}
    out = {"dtype": "FLOAT", "shape": [1, 8, 14, 14], "layout": "NCHW"}
    assert manifest.pop("toolchain").keys() == {"name", "version"}
    assert manifest == {
        "schema": "oaax-manifest/1",
        "oaax_version": "2.0",
        "model_file": "model.oaax",
        "precision": "FP32",
        "equivalent": True,
        "inputs": [{"name": "image", "onnx": image, "native": image}],
        "outputs": [{"name": "out", "onnx": out, "native": out}],
        "extra": {"scales": "none", "input_shapes": {"image": [1, 3, 16, 16]}},
    }
    assert "stays in float on the host" in log
    assert json.loads(log)[-1]["Data"] == {
        "MIME type": "application/zip",
        "Output file name": "model.oaax",
        "Logs file name": LOG,
    }


def test_e2e_03_the_manifest_keeps_dynamic_sizes_and_has_both_float_types(tmp_path):
    _, manifest, _ = converted(tmp_path, network(batch="n", dtype=np.float16).SerializeToString())
    for entry in manifest["inputs"] + manifest["outputs"]:
        assert (entry["onnx"]["dtype"], entry["native"]["dtype"]) == ("FLOAT16", "FLOAT")
        assert entry["onnx"]["shape"][0] == entry["native"]["shape"][0] == -1
    assert manifest["extra"]["input_shapes"] == {"image": [1, 3, 16, 16]}


def test_qdq_scales_need_no_data(tmp_path):
    loaded, manifest, _ = converted(tmp_path, network(qdq=True).SerializeToString())
    assert (manifest["precision"], manifest["extra"]["scales"]) == ("INT8", "model")
    assert_matches(loaded, network(qdq=True), 0.03)


def test_a_zipped_folder_with_side_file_weights_and_clutter(tmp_path):
    onnx.save(network(), tmp_path / "n.onnx", save_as_external_data=True, size_threshold=0)
    members = {path.name: path.read_bytes() for path in tmp_path.iterdir()} | ARRAYS
    members = {f"my model\\{name}": data for name, data in members.items()}
    loaded, manifest, log = converted(tmp_path, members | {"__MACOSX/._n.onnx": b"x"})
    assert manifest["precision"] == "INT8"
    assert "Calibrated on 4 sample(s)" in log
    assert "Warning" not in log
    assert_matches(loaded, network(), 0.03)


@pytest.mark.parametrize("form", ["npy", "npz"])
def test_several_inputs_go_by_name(tmp_path, form):
    model = network(["z/a", "a"])
    members = {"net.onnx": model.SerializeToString()}
    for i, (x, y) in enumerate(samples_for(model)):
        arrays = {"a": y.clip(0, 1), "z/a": x.clip(-1, 0)}
        if form == "npz":
            members[f"{i}.npz"] = saved(np.savez, **arrays)
        else:
            members |= {f"data/{name}/{i}.npy": saved(np.save, x) for name, x in arrays.items()}
    loaded, _, _ = converted(tmp_path, members)
    ranges = loaded.model.compilation["input_ranges"]
    assert {name: list(ends) for name, ends in ranges.items()} == {"z/a": [-1, 0], "a": [0, 1]}


STEPS = '[[steps]]\nop = "letterbox"\nwidth = 16\nheight = 16\n[[steps]]\nop = "to_tensor"\n'


@pytest.mark.parametrize(
    ("metadata", "config", "top"),
    [
        ({"task": "detect", "imgsz": "[16, 16]"}, "", 1),
        ({"task": "detect", "imgsz": "[16, 16]"}, '\ufeffpreset = "yolox"\r\n', 255),
        ({}, STEPS, 1),
    ],
)
def test_images_are_prepared_as_the_config_or_the_metadata_says(tmp_path, metadata, config, top):
    members = {"net.onnx": network(**metadata).SerializeToString(), "config.toml": config}
    loaded, _, _ = converted(tmp_path, members | PHOTOS)
    ends = np.array([PIXELS.min(), PIXELS.max()]) * (top / 255)
    assert list(loaded.model.compilation["input_ranges"]["image"]) == pytest.approx(ends)


@pytest.mark.parametrize("ending", ["", '[[steps]]\nop = "load"\n[[steps]]\nop = "softmax"\n'])
def test_photos_later_go_through_the_config_s_steps_and_not_the_metadata_s(tmp_path, ending):
    model = network(task="detect", imgsz="[16, 16]").SerializeToString()
    loaded, _, _ = converted(tmp_path, {"net.onnx": model, "c.toml": STEPS + ending} | PHOTOS)
    in_bgr = loaded(op.to_tensor()(PIXELS))
    expected = op.softmax()(in_bgr) if ending else in_bgr
    assert np.array_equal(whole_pipeline(loaded)(PIXELS), expected)


def test_settings_apply_and_warnings_reach_the_log(tmp_path):
    members = {"net.onnx": MODEL, "config.toml": 'keep_on_host = ["*"]', "config.yaml": ""}
    _, manifest, log = converted(tmp_path, members | ARRAYS)
    assert manifest["precision"] == "FP32"
    assert "Warning: nothing in this model runs on the device" in log
    assert "config.yaml" in log


def test_tc_04_to_09_and_20_to_22_places_reruns_and_permissions(tmp_path):
    source, out = write(tmp_path / "in", MODEL, "modèle (v 2)"), tmp_path / "a b" / "é (1)"
    source.chmod(0o444)
    before = os.umask(0o077)
    try:
        assert [run(source, out), run(source, out)] == [0, 0]
    finally:
        os.umask(before)
    assert {path.name for path in out.iterdir()} == RESULTS
    assert all(path.stat().st_mode & 0o004 for path in out.iterdir())
    assert all(folder.stat().st_mode & 0o005 == 0o005 for folder in (out, out.parent))
    assert [path.read_bytes() for path in source.parent.iterdir()] == [MODEL]


@pytest.mark.parametrize("count", [0, 1, 3])
def test_tc_10_takes_exactly_two_arguments(tmp_path, count):
    assert run(*[write(tmp_path, MODEL), tmp_path / "out", "more"][:count]) == 2


def image_instruction(name):
    """The argument that holds in the Dockerfile's last stage."""
    return re.findall(rf"^{name} (.*)", DOCKERFILE.rpartition("\nFROM ")[2], re.MULTILINE)[-1]


def test_tc_50_and_52_the_image_has_a_standard_name_and_is_not_root():
    names = re.findall(r" -t (\S+)", DOCKERFILE + (ROOT / "docs/oaax.md").read_text("utf-8"))
    assert len(names) == 2
    assert all(re.fullmatch(r"oaax-[a-z0-9]+-toolchain(-[\w.]+)?:[\w.-]+", x) for x in names)
    assert int(image_instruction("USER")) > 0


# Exiting cannot be caught, so even an attempt whose failure would be ignored shows.
OFFLINE = "import os, sys; sys.addaudithook(lambda x, _: x.startswith('socket.') and os._exit(9))"


def test_tc_03_11_and_51_the_image_s_entry_point_runs_twice_at_once_offline_with_no_home(tmp_path):
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    (script,) = json.loads(image_instruction("ENTRYPOINT"))
    module, function = scripts[script].split(":")
    source = write(tmp_path, {"net.onnx": MODEL} | ARRAYS)
    command = [sys.executable, "-c", f"{OFFLINE}; import {module}; {module}.{function}()", source]
    homeless = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(source / "home"))
    runs = [subprocess.Popen([*command, tmp_path / "out"], env=homeless) for _ in range(2)]
    assert [process.wait(120) for process in runs] == [0, 0]
    assert {path.name for path in (tmp_path / "out").iterdir()} == RESULTS
    assert_matches(op.load(tmp_path / "out/model.oaax"), network(), 0.03)


def with_text_output():
    model = network()
    model.graph.node.append(helper.make_node("Cast", ["out"], ["text"], to=TensorProto.STRING))
    model.graph.output.append(helper.make_tensor_value_info("text", TensorProto.STRING, None))
    return model.SerializeToString()


NET = {"net.onnx": MODEL}
PAIR = {"net.onnx": network(["a", "b"]).SerializeToString()}
FAILURES = {
    "it is empty": b"",
    "not an ONNX model": b"some text",
    "cut short": MODEL[:200],
    "no model file": lambda folder: folder / "absent.onnx",
    "absent.zip": lambda folder: folder / "absent.zip",
    "is a folder": lambda folder: folder,
    "'text' is not one": with_text_output(),
    "leaves the archive": NET | {"../escaped": b"x"},
    "needs one .onnx": NET | {"other.onnx": MODEL},
    "doesn't say how to prepare": NET | PHOTOS,
    "mixes samples": NET | PHOTOS | ARRAYS,
    "did you mean 'effort'": NET | {"c.toml": 'efort = "high"'},
    "did you mean 'width'": NET | PHOTOS | {"c.toml": STEPS.replace("width", "widht")},
    "no preset is called 'yolo'": NET | PHOTOS | {"c.toml": 'preset = "yolo"'},
    "both preset and steps": NET | PHOTOS | {"c.toml": f'preset = "yolox"\n{STEPS}'},
    "has no images": NET | ARRAYS | {"c.toml": STEPS},
    f"net.zip{os.sep}bad.npy": NET | {"bad.npy": saved(np.save, np.zeros(3))},
    "belongs to no input": PAIR | ARRAYS,
    "lacks the input 'b'": PAIR | {"a/0.npy": ARRAYS["data/0.npy"]},
}


@pytest.mark.parametrize("cause", FAILURES)
def test_tc_30_to_39_a_failure_is_logged_and_leaves_no_model(tmp_path, cause):
    (out := tmp_path / "out").mkdir()
    for name in RESULTS:
        (out / name).write_text("from an earlier run")
    content = FAILURES[cause]
    source = content(tmp_path) if callable(content) else write(tmp_path, content)
    assert cause in run(source, out)
    assert [path.name for path in out.iterdir()] == [LOG]
    assert cause in json.loads((out / LOG).read_text())[-1]["Data"]["Error"]


def test_tc_38_an_unwritable_output_fails(tmp_path):
    source = write(tmp_path, MODEL)
    assert "cannot write to" in run(source, source / "out")


def test_the_input_is_never_overwritten(tmp_path):
    (source := tmp_path / "model.oaax").write_bytes(MODEL)
    assert "would be overwritten" in run(source, tmp_path)
    assert source.read_bytes() == MODEL
