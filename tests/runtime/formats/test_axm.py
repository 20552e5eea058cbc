import os
import zipfile

import numpy as np
import pytest

from axfuse.cli.demo.command import MODEL
from axfuse.runtime import FormatError, op
from axfuse.runtime.formats import axm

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
