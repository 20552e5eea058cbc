"""Ultralytics' `data.yaml`, as its users and their tools write it."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from axfuse import compiler
from axfuse.cli.demo.command import MODEL
from axfuse.cli.demo.scenes import draw_scene
from axfuse.compiler.calibration.samples import list_samples
from axfuse.runtime.datasets.dataset import Dataset
from axfuse.runtime.datasets.labels import Classes
from support.commands import axfuse

CLASSES = Classes(3, {0: "no", 1: "traffic light", 2: "007"})
POSE = "1 0.5 0.5 0.4 0.4 0.4 0.4 0.4 0.6"  # It would pass for a polygon.


def write(path, text=""):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


@pytest.fixture(autouse=True)
def _data_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path / "settings"))
    write("settings/settings.json", json.dumps({"datasets_dir": str(tmp_path / "sets")}))
    for split, name in (("train", "t"), ("val", "a"), ("val", "b.1")):
        write(f"sets/pets/images/{split}/{name}.jpg")
        write(f"sets/pets/labels/{split}/{name}.txt", "1 0.5 0.5 0.4 0.4")
    write(
        "sets/pets/val.txt", "./images/val/a.jpg\r\nsets/pets/images/val/b.1.jpg\r\n\r\n./gone.jpg"
    )


def labels_of(text, classes=CLASSES):
    file = write("sets/pets/data.yaml", f"val: images/val\n{text}")
    return Dataset.open(file).objects(None, classes, 0)


@pytest.mark.parametrize(
    ("place", "text"),
    [
        ("sets/pets/data.yaml", "train: images/train\nval: images/val\ntest:"),
        ("sets/pets/data.yml", "validation: images\\val"),
        ("sets/pets/data.yaml", "val: ../images/val"),
        ("sets/pets/data.yaml", "val: val.txt"),
        ("sets/pets/data.yaml", "val: [images/val, val.txt]"),
        ("sets/pets/data.yaml", "path: /content/pets\nval: images/val"),
        ("elsewhere/data.yaml", "path: sets/pets\nval: images/val"),
        ("elsewhere/data.yaml", "path: pets\nval: images/val"),
        ("elsewhere/data.yaml", "path: ../sets/pets\nval: images/val"),
        ("elsewhere/data.yaml", "val: {root}/sets/pets/images/val\ndownload: exit(1)"),
    ],
)
def test_paths(place, text, tmp_path):
    dataset = Dataset.open(write(place, text.format(root=tmp_path)))
    assert dataset.files == [tmp_path / "sets/pets/images/val" / x for x in ("a.jpg", "b.1.jpg")]
    assert [len(x) for x in dataset.objects(None, CLASSES, 0).truth.values()] == [1, 1]
    assert ("gone.jpg" in "".join(dataset.notes)) == ("val.txt" in text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("val: images/test", "is not at .*images.test; correct"),
        ("train: images/train", "no split 'val'; it has train"),
        ("val: {a: b}", "must be a path"),
        ("val: [", "not YAML"),
        ("", "needs Ultralytics' keys"),
    ],
)
def test_bad_files_name_the_cause(text, cause):
    with pytest.raises((OSError, ValueError), match=cause):
        Dataset.open(write("sets/pets/data.yaml", text))


@pytest.mark.parametrize(
    ("names", "label"),
    [
        ("nc: 3", 1),
        ("names: [no, Traffic_Light, 007]", 1),
        ("names: [no, Ampel, 007]", 1),
        ("names: [traffic light, no, 007]", 0),
        ("names:\n  1: 007\n  0: cat", 2),
    ],
)
def test_names(names, label):
    labels = labels_of(names)
    assert [x.label for photo in labels.truth.values() for x in photo] == [label] * 2
    assert ("Ampel" in labels.notes[0]) == ("Ampel" in names)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nc: 2\nnames: [a]", "nc is 2"),
        ("names: {1: a}", "numbered from 0"),
        ("names: [cat, dog]", "no class named 'dog'"),
        ("kpt_shape: [17]", "kpt_shape must be"),
    ],
)
def test_bad_keys_name_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        labels_of(text)


@pytest.mark.parametrize(
    ("names", "label"), [("[007, no]", 0), ("[cat, dog]", 1), ("[no, 007]\nnc: 5", 1)]
)
def test_a_file_near_the_photos_gives_names_only_if_they_fit(names, label):
    write("sets/pets/data.yaml", f"val: images/val\nnames: {names}")
    labels = Dataset.open(Path("sets/pets/images/val")).objects(None, CLASSES, 0)
    assert [x.label for photo in labels.truth.values() for x in photo] == [label] * 2


def test_the_trainers_cached_arrays_are_no_samples():
    write("sets/pets/images/train/t.npy")
    assert [x.name for x in list_samples(Path("sets/pets/images/train"))] == ["t.jpg"]


def test_kpt_shape_tells_keypoints_from_a_polygon():
    write("sets/pets/labels/val/a.txt", POSE)
    named = labels_of("kpt_shape: [2, 2]")
    nearby = Dataset.open(Path("sets/pets/images/val")).objects(None, CLASSES, 0)
    for labels in (named, nearby):
        (found,), _ = labels.truth.values()
        assert found.box == pytest.approx((0.3, 0.3, 0.7, 0.7))
    with pytest.raises(ValueError, match=r"a\.txt, line 1: .* make 56 numbers, not 9"):
        labels_of("kpt_shape: [17, 3]")


@pytest.mark.parametrize("corners", [3, 4, 7, 19])
def test_the_lines_themselves_tell_too(corners):
    rng = np.random.default_rng(corners)
    centres, sizes = rng.uniform(0.3, 0.7, (20, 1, 2)), rng.uniform(0.05, 0.5, (20, 1, 2))
    angles = np.sort(rng.uniform(0, 2 * np.pi, (20, corners)))
    outlines = centres + sizes / 2 * np.stack([np.cos(angles), np.sin(angles)], -1)
    points = centres + sizes * rng.uniform(-0.5, 0.5, (20, corners - 2, 2))
    for rows, are_poses in ((outlines, False), (np.hstack([centres, sizes, points]), True)):
        text = "\n".join(" ".join(map(str, [0, *row.ravel()])) for row in rows)
        write("sets/pets/labels/val/a.txt", text)
        found, _ = labels_of("").truth.values()
        expected = (centres - sizes / 2)[:, 0] if are_poses else outlines.min(axis=1)
        np.testing.assert_allclose([x.box[:2] for x in found], expected)


def test_calibration_takes_the_training_split_if_it_is_there():
    file = write("sets/pets/data.yaml", "train: images/train\nval: images/val")
    assert [x.name for x in list_samples(file)] == ["t.jpg"]
    write(file, "train: images/gone\nval: images/val")
    assert [x.name for x in list_samples(file)] == ["a.jpg", "b.1.jpg"]
    with pytest.raises(compiler.CompileError, match="no split"):
        compiler.build(MODEL, "m.axm", calibration=write(file, "nc: 1"))


def test_from_compile_to_eval(capsys):
    for seed, photo in enumerate(sorted(Path("sets").rglob("*.jpg"))):
        cv2.imwrite(str(photo), (scene := draw_scene(seed, 320, 240)).image)
        low, high = np.split(scene.boxes / (320, 240, 320, 240), 2, axis=1)
        rows = np.column_stack([scene.classes, (low + high) / 2, high - low])
        np.savetxt(str(photo.with_suffix(".txt")).replace("images", "labels"), rows)
    file = write("sets/pets/data.yaml", "train: images/train\nval: val.txt\nnc: 3")
    assert axfuse("compile", MODEL, "--images", file, "-o", "m.axe") == 0
    for split, count in (("val", 2), ("train", 1)):
        capsys.readouterr()
        assert axfuse("eval", "m.axe", "--images", file, "--split", split, "--json") == 0
        report = json.loads(capsys.readouterr().out)
        assert report["images"] == count and report["scores"]["model"]["mAP50"] > 90
