import dataclasses
import enum
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from axfuse.cli.demo.command import MODEL
from axfuse.cli.demo.scenes import Shape, draw_scene
from axfuse.runtime import (
    BoardConfig,
    DeviceConfig,
    FormatError,
    IncompatibleAxeError,
    Postamble,
    op,
)
from axfuse.runtime.formats.axe import reader
from support.pipelines import detector, kinds, prepare

FRAME = draw_scene(4).image
pytestmark = pytest.mark.filterwarnings("ignore:whoever loads")


class Carry(op.Operator):
    op: Any = 0
    items: list = dataclasses.field(default_factory=list)

    def __call__(self, x):
        return x


@pytest.fixture
def pipeline(demo_axm):
    return op.seq(detector(op.load(demo_axm)), op.to_image_space(), op.ax_detection(Shape))


@pytest.fixture
def package(pipeline, tmp_path):
    return pipeline.save_axe(tmp_path / "shapes.axe", name="Shapes")


def edited(package, *changes, encoding="utf-8", newline="\n"):
    """Unzipped, changed, and zipped again with its folder, as a file manager does."""
    zipfile.ZipFile(package).extractall(folder := package.with_name("unzipped"))
    text = (folder / "pipeline.toml").read_text("utf-8")
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (folder / "pipeline.toml").write_text(text, encoding, newline=newline)
    return shutil.make_archive(folder, "zip", folder.parent, folder.name)


def python(code, cwd, **environment):
    command, environment = [sys.executable, "-c", code], os.environ | environment
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_a_package_runs_the_pipeline_that_was_saved(pipeline, package):
    loaded = op.load(package)
    assert kinds(loaded) == kinds(pipeline)
    assert loaded(FRAME) == loaded.optimized()(FRAME) == pipeline(FRAME)
    assert type(loaded(FRAME)[0].class_id) is Shape
    for each in (loaded.optimized(), loaded):
        each.node(name="nms").max_boxes = 2
        assert each(FRAME) == pipeline(FRAME)[:2]


def test_info_invents_nothing(package, tmp_path):
    assert op.load(package).optimized().info() == {
        "name": "Shapes",
        "description": "",
        "task": "detection",
        "schema_version": "1.0",
        "input_shape": [1, 3, 160, 160],
        "input_format": "NCHW",
    }
    bare = op.load(prepare(8).save_axe(tmp_path / "bare.axe")).info()
    assert [key for key, value in bare.items() if value] == ["schema_version"]


@settings(max_examples=30)
@given(st.text(), st.text())
def test_text_comes_back_unchanged(name, description):
    with tempfile.TemporaryDirectory() as folder:
        steps = op.seq(op.nms(name=name), op.constant({name: description}))
        loaded = op.load(steps.save_axe(f"{folder}/a.axe", name=name, description=description))
    assert (loaded.info()["name"], loaded.info()["description"]) == (name, description)
    assert loaded.steps == steps.steps


@pytest.mark.parametrize(
    "value",
    [None, 2**62, float("inf"), (1, [2.5, ("a",)]), {"a": {1: None}}, {3, 1}, range(6, 57, 3),
     b"\0", Path("a/b"), np.float32(0.1), np.dtype("uint8"), np.float16, int, Shape, Shape.square,
     op.CocoClasses.car, np.eye(2, dtype="f"), np.arange(999), np.zeros((0, 3), bool)],
    ids=repr,
)  # fmt: skip
def test_parameters_keep_their_types(value, tmp_path):
    (loaded,) = op.load(op.seq(Carry(value, [value])).save_axe(tmp_path / "a.axe")).steps
    assert repr(loaded.parameters()) == repr({"op": value, "items": [value]})


def test_nesting_several_models_and_load_options_are_kept(demo_axm, tmp_path):
    options = {
        "core_allocation": "50%",
        "using_postamble": Postamble(
            fused_kernel="UltralyticsYoloPostamble", num_classes=3, dfl_bins=8
        ),
        "device_config": DeviceConfig({"110m": BoardConfig(mvm_limitation=40)}),
    }
    models = op.load(demo_axm, name="int8", **options), op.onnx_model(MODEL, name="float")
    loop = op.for_each("raw", prepare(160), op.par(*models), iter="frames")
    loaded = op.load(op.seq(loop, name="outer").save_axe(tmp_path / "a.axe"))
    assert {key: getattr(loaded.node(name="int8"), key) for key in options} == options
    np.testing.assert_array_equal(loaded([FRAME]).raw, loop([FRAME]).raw)
    assert loaded([FRAME]).raw[0]._fields == ("int8", "float")
    assert op.load(tmp_path / "a.axe", core_allocation=2).node(name="int8").core_allocation == 2


def test_equal_pipelines_give_equal_bytes_in_any_folder_and_process(package, demo_axm, tmp_path):
    again = op.load(package).save_axe(tmp_path / "again.axe")
    assert again.read_bytes() == package.read_bytes()
    code = f"from axfuse.runtime import op; op.load({str(package)!r}).save_axe('other.axe')"
    (elsewhere := tmp_path / "elsewhere").mkdir()
    assert python(code, elsewhere, PYTHONHASHSEED="7").stderr == ""
    assert (elsewhere / "other.axe").read_bytes() == package.read_bytes()
    assert zipfile.ZipFile(package).read("shapes.axm") == demo_axm.read_bytes()


def test_only_source_date_epoch_gives_a_time(tmp_path, monkeypatch):
    def manifest():
        path = op.seq().save_axe(tmp_path / "a.axe")
        return tomllib.loads(zipfile.Path(path, "pipeline.toml").read_text())

    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)
    assert "created" not in manifest()
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    assert manifest()["created"].isoformat() == "1970-01-02T00:00:00+00:00"


def test_loads_share_weights_and_need_neither_the_file_nor_a_temporary_one(package, monkeypatch):
    (scratch := package.with_name("scratch")).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    first, second = op.load(package), op.load(package)
    op.seq().save_axe(package)
    assert first.steps[0].steps[1].model is second.steps[0].steps[1].model
    assert len(first(FRAME)) == 6
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_person_can_edit_a_threshold(package, encoding):
    change = "max_boxes = 300\n", "max_boxes = 2  # fewer\n"
    assert len(op.load(edited(package, change, encoding=encoding, newline="\r\n"))(FRAME)) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_boxes = 300", "max_box = 300", "max_box'"),
        ("description", "descripton", "descripton"),
        ('op = "nms"', 'opp = "nms"', "opp"),
        ('op = "nms"', 'op = "nsm"', "no operator is called 'nsm'; did you mean 'nms'"),
        (
            "iou_threshold = 0.45",
            "iou_threshold = 45",
            "iou_threshold must be a number from 0 to 1",
        ),
        ("iou_threshold = 0.45", "iou_threshold = 0,45", "not valid TOML"),
        ("num_classes = 3\n", "", "lacks the key 'num_classes'"),
        ('file = "shapes.axm"', 'file = "../shapes.axm"', "is missing"),
        ('op = "nms"', 'op = "blur"\ndefined-in = "this"', "defined in 'this'; import that first"),
        ('op = "load"', 'op = "load"\nusing_postamble = {kernel = "this:K"}', "module 'this'"),
        ('op = "load"', 'op = "load"\nusing_postamble = {kernel = "functools:partial"}', "trust="),
    ],
)
def test_a_wrong_edit_is_named(package, old, new, message):
    with pytest.raises(FormatError, match=message):
        op.load(edited(package, (old, new)))
    assert "this" not in sys.modules


def test_only_a_higher_major_version_blocks_loading(package):
    later = ('"1.0"', '"1.7"'), ('op = "nms"', 'op = "nms"\nsoft = false')
    with pytest.warns(UserWarning, match=r"1\.7|soft"):
        assert op.load(edited(package, *later)).info()["schema_version"] == "1.7"
    with pytest.raises(IncompatibleAxeError) as caught:
        op.load(edited(package, ('"1.0"', '"2.0"')))
    assert (caught.value.file_version, caught.value.supported_version) == ("2.0", "1.0")


def test_an_unknown_board_only_warns(package):
    boards = 'op = "load"\ndevice_config = {z9 = {mvm_limitation = 5}}'
    with pytest.warns(UserWarning, match="no board is called 'z9'"):
        assert len(op.load(edited(package, ('op = "load"', boards)))(FRAME)) == 6


def test_a_users_operator_is_named_on_both_sides(tmp_path, monkeypatch):
    with pytest.warns(UserWarning, match=f"must first import {__name__}, for the operator carry"):
        op.seq(Carry()).save_axe(tmp_path / "a.axe")
    monkeypatch.setattr(reader, "OPERATORS", {})  # As if this module had not been imported.
    with pytest.raises(FormatError, match=f"'carry' is defined in '{__name__}'; import that first"):
        op.load(tmp_path / "a.axe")


def test_class_names_travel_without_their_module(tmp_path):
    names = enum.IntEnum("Pets", {"cat": 0, "hot dog": 1}, module="nowhere")
    loaded = op.load(op.seq(op.ax_detection(names)).save_axe(tmp_path / "a.axe"))
    (found,) = pickle.loads(pickle.dumps(loaded(np.float32([[0, 0, 1, 1, 1, 1]]))))
    assert (found.class_id.name, found.class_id) == ("hot dog", 1)


def test_what_cannot_be_saved_is_refused_and_harms_nothing(pipeline, package, demo_axm, tmp_path):
    class Hidden(op.Operator):
        def __init__(self, gain=1):
            self.gain = gain

        def __call__(self, x):
            return x

    before, twin = package.read_bytes(), shutil.copy(demo_axm, tmp_path)
    cases = {
        "optimized": op.seq(pipeline.optimized()),
        "anonymous": op.seq(op.operator(abs)),
        f"{demo_axm} and {twin}": op.par(op.load(demo_axm), op.load(twin)),
        "carry's op: a builtin_function_or_method cannot be stored": op.seq(Carry(abs)),
        "Hidden takes gain": op.seq(Hidden()),
    }
    for message, unsaveable in cases.items():
        with pytest.raises(ValueError, match=message):
            unsaveable.save_axe(package)
    with pytest.raises(ValueError, match=r"must end in \.axe"):
        pipeline.save_axe(tmp_path / "a.zip")
    assert package.read_bytes() == before


def test_a_pt2_is_embedded_and_needs_trust(tmp_path):
    torch = pytest.importorskip("torch", reason="needs the torch extra")

    class Net(torch.nn.Module):
        def forward(self, x, times, *, y):
            return {"a": x * times + y, "b": x.sum()}

    x, y, source = torch.rand(1, 3), torch.rand(3), tmp_path / "net.pt2"
    torch.export.save(torch.export.export(Net(), (x, 2), {"y": y}), source)
    with pytest.raises(FormatError, match=r"op\.pt2_model"):
        op.load(source)
    with pytest.warns(UserWarning, match="trust=True"):
        package = op.pt2_model(source).save_axe(tmp_path / "a.axe")
    source.unlink()
    with pytest.raises(FormatError, match=r"net\.pt2 .* trust=True"):
        op.load(package)
    a, b = op.load(package, trust=True)(x[0].numpy(), y=y)
    np.testing.assert_allclose([*a[0], b], [*(2 * x + y)[0], x.sum()], rtol=1e-6)
