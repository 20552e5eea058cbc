import gc
import os
import shutil
import subprocess
import sys
import weakref
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import replace

import numpy as np
import pytest

from axfuse.cli.demo.command import MODEL
from axfuse.runtime import FormatError, op
from axfuse.runtime.formats import axm
from support.files import AXM, forged, parts_of, zipped

X = np.random.default_rng(0).random((3, 160, 160), np.float32)


def test_a_loaded_model_writes_the_same_bytes(demo_axm, tmp_path):
    axm.write(op.load(demo_axm).model, tmp_path / "again.axm")
    assert (tmp_path / "again.axm").read_bytes() == demo_axm.read_bytes()


def test_a_folder_loads_like_an_archive(demo_axm, tmp_path):
    model = op.load(demo_axm)
    for _ in range(2):
        axm.write(model.model, tmp_path / "folder", directory=True)
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]
    np.testing.assert_array_equal(op.load(tmp_path / "folder")(X), model(X))


def test_a_folder_of_other_files_is_never_replaced(demo_axm, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(FileExistsError, match="holds more than a compiled model"):
        axm.write(op.load(demo_axm).model, tmp_path, directory=True)


def test_a_failed_write_leaves_the_old_file_whole(demo_axm, tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    (path := tmp_path / "model.axm").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        axm.write(op.load(demo_axm).model, path)
    assert [(x.name, x.read_bytes()) for x in tmp_path.iterdir()] == [("model.axm", b"old")]


def test_foreign_and_damaged_files_are_named_for_what_they_are(demo_axm, tmp_path):
    cases = {
        "it is empty": b"",
        "op.onnx_model": MODEL.read_bytes(),
        "not an .axm": b"<html>",
        "damaged": demo_axm.read_bytes()[:-100],
    }
    for message, content in cases.items():
        (tmp_path / "model.axm").write_bytes(content)
        with pytest.raises(FormatError, match=message):
            op.load(tmp_path / "model.axm")
    with pytest.raises(FileNotFoundError, match=r"absent\.axm does not exist"):
        op.load(tmp_path / "absent.axm")


def test_a_changed_member_fails_its_checksum(demo_axm, tmp_path):
    zipfile.ZipFile(demo_axm).extractall(tmp_path)
    (weights,) = tmp_path.glob("*.bin")
    weights.write_bytes(weights.read_bytes()[::-1])
    with pytest.raises(FormatError, match=f"{weights.name} does not match its checksum"):
        op.load(tmp_path)


def test_the_vendors_model_is_named_for_what_it_is(tmp_path):
    names = ("model.json", "manifest.json", "kernel_function.elf")
    (tmp_path / "theirs.axm").write_bytes(zipped((name, b"{}") for name in names))
    zipfile.ZipFile(tmp_path / "theirs.axm").extractall(tmp_path / "theirs")
    for path in tmp_path.iterdir():
        with pytest.raises(FormatError, match="compiled by Axelera's Voyager SDK"):
            op.load(path)


def test_equal_files_share_one_model_while_it_is_in_use(tmp_path):
    parts = parts_of(AXM)
    parts["manifest.toml"]["name"] = "shared"
    for path in (paths := [tmp_path / f"{number}.axm" for number in range(8)]):
        path.write_bytes(forged(parts))
    with ThreadPoolExecutor(4) as pool:
        (model,) = {loaded.model for loaded in pool.map(op.load, paths)}
    assert model is not op.load(AXM).model
    model = weakref.ref(model)
    gc.collect()
    assert model() is None


def test_a_model_past_a_limit_is_not_written(tmp_path):
    model = replace(op.load(AXM).model, metadata={"notes": "x" * 5_000_000})
    with pytest.raises(FormatError, match="bytes of manifest, and the limit is 4,194,304"):
        axm.write(model, tmp_path / "model.axm")
    assert not any(tmp_path.iterdir())


def test_equal_compilations_give_equal_bytes_in_any_folder_and_process(tmp_path):
    code = (
        "import numpy, pathlib; from axfuse import compiler\n"
        "x = numpy.random.default_rng(0).random((1, 3, 160, 160), numpy.float32)\n"
        "compiler.build(pathlib.Path('m.onnx').absolute(), 'm.axm', calibration=[x])"
    )
    for name in ("here", "elsewhere"):
        (tmp_path / name).mkdir()
        shutil.copy(MODEL, tmp_path / name / "m.onnx")
    with chdir(tmp_path / "here"):
        exec(code, {})
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    command = [sys.executable, "-c", code]
    subprocess.run(command, cwd=tmp_path / "elsewhere", env=environment, check=True)
    assert (tmp_path / "here/m.axm").read_bytes() == (tmp_path / "elsewhere/m.axm").read_bytes()
