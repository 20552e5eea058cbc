import json

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image as Pillow

from axfuse.cli.demo.command import MODEL
from axfuse.cli.demo.scenes import Shape, draw_scene
from axfuse.cli.main import main
from axfuse.runtime import op
from axfuse.runtime.datasets.coco import read_coco
from axfuse.runtime.datasets.folders import read_class_folders
from axfuse.runtime.datasets.labels import Classes
from axfuse.runtime.datasets.yolo import Legend, find_yolo, read_yolo
from axfuse.runtime.evaluation.metrics import box_scores
from axfuse.runtime.image_files import find_images

SHAPES = Classes(3, {shape.value: shape.name for shape in Shape})
WIDTH, HEIGHT = 320, 240
SCENES = [draw_scene(seed, WIDTH, HEIGHT) for seed in range(4)]
CATEGORY_IDS = [7, 90, 2]


@pytest.fixture
def evaluate(capsys):
    """What `axfuse eval` prints, or its error."""

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(["eval", *map(str, arguments)])
        return exit.value.code or capsys.readouterr().out

    return run


@pytest.fixture
def images(tmp_path):
    (folder := tmp_path / "images" / "val").mkdir(parents=True)
    for number, scene in enumerate(SCENES):
        cv2.imwrite(str(folder / f"{number}.png"), scene.image)
    return folder


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_yolo(folder):
    for number, scene in enumerate(SCENES):
        low, high = np.split(scene.boxes / ((WIDTH, HEIGHT) * 2), 2, axis=1)
        rows = np.column_stack([scene.classes, (low + high) / 2, high - low])
        write(folder / f"{number}.txt", "\n".join(" ".join(map(str, row)) for row in rows))
    return folder


def as_rows(labels):
    return {
        x: np.reshape([(*y.box, 1, y.label) for y in z], (-1, 6)) for x, z in labels.truth.items()
    }


def read_boxes(file, classes, keypoints=0):
    (photo := file.with_suffix(".png")).touch()
    return as_rows(read_yolo(file.parent, file.parent, [photo], Legend(classes, keypoints)))[photo]


def coco_data():
    objects = [
        {"image_id": n, "category_id": CATEGORY_IDS[label], "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for n, scene in enumerate(SCENES)
        for label, (x0, y0, x1, y1) in zip(scene.classes, scene.boxes.tolist(), strict=True)
    ]
    size = {"width": WIDTH, "height": HEIGHT}
    return {
        "images": [{"id": n, "file_name": f"{n}.png"} | size for n in range(len(SCENES))],
        "categories": [{"id": CATEGORY_IDS[shape], "name": shape.name.title()} for shape in Shape],
        "annotations": [x | {"id": n, "iscrowd": 0, "area": 1} for n, x in enumerate(objects, 1)],
    }


def coco_labels(data, images, classes=SHAPES):
    file = write(images.parent / "labels.json", json.dumps(data))
    return read_coco(file, images, find_images(images), classes)


def test_both_formats_give_the_same_high_score(evaluate, demo_axm, images, tmp_path):
    write_yolo(tmp_path / "labels" / "val")
    file = write(tmp_path / "coco.json", json.dumps(coco_data()))
    yolo = json.loads(evaluate(demo_axm, "--images", images, "--against", MODEL, "--json"))
    coco = json.loads(evaluate(demo_axm, "--images", images, "--labels", file, "--json"))
    assert yolo["scores"]["model"] == pytest.approx(coco["scores"]["model"])
    assert min(x["mAP50"] for x in yolo["scores"].values()) > 95
    assert yolo["scores"]["float"]["mAP"] > 70 and yolo["agreement"] > 80
    assert "confidence 0.001 and NMS overlap 0.65" in yolo["notes"][0]


def test_without_labels(evaluate, demo_axm, images):
    assert "--labels" in (error := evaluate(demo_axm, "--images", images)) and "--against" in error
    assert "agreement" in evaluate(demo_axm, "--images", images, "--against", MODEL)


def test_finding_nothing_scores_zero():
    assert box_scores([np.array([[0, 0, 1, 1, 1, 0]])], [np.empty((0, 6))])["mAP"] == 0


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1 0.5 0.5 0.2 0.4\r\n\r\n",
        "1 0.5 0.5 0.2 0.4\n".encode("utf-16"),
        "1 0.5 0.5 0.2 0.4\n".encode("utf-16-be"),
        "# a comment\n 1.0\t.5\t.5\t2e-1\t0.4 ",
        "1,0.5,0.5,0.2,0.4",
        "1, 0.5, 0.5, 0.2, 0.4,",
        "1;0,5;0,5;0,2;0,4",
        "1 0.5 0.5 0.2 0.4 0.87",
        "1 0.5 0.5 0.2 0.4 17",
        "1 0.5 0.5 0.2 0.4 0.87 17",
        "1 0.5 0.5 0.2 0.4 0.4 0.4 1",
        "1 0.5 0.5 0.2 0.4 0.4 0.4 2 0 0 0",
        "1 0.5 0.5 0.2 0.4 0.45 0.4 0.9 0.55 0.6 0.8 0.45 0.6 0.7 0.55 0.4 0.95",
        "1 0.5 0.5 0.2 0.4 0.45 0.35 0.55 0.65 0.55 0.35 0.45 0.65",
        "1 0.5 0.5 0.2 0.4 0.45 0.35 -1 -1",
        "1 0.4 0.3 0.6 0.3 0.6 0.7 0.4 0.7",
        "1 0.4 0.3 0.6 0.3 0.5 0.7",
        "1 0.4 0.3 0.6 0.3 0.5 0.7 0.87",
    ],
)
def test_yolo_spellings(tmp_path, text):
    rows = read_boxes(write(tmp_path / "a.txt", text), SHAPES)
    np.testing.assert_allclose(rows, [[0.4, 0.3, 0.6, 0.7, 1, 1]])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 160 120 30 40", "not pixels"),
        ("1 nan .5 .2 .2", "outside 0..1"),
        ("3 .5 .5 .2 .2", "no class 3"),
        (".5 .5 .2 .2 1", "whole number"),
        ("1 .5 .5 .2", "4 numbers"),
        ("circle .5 .5 .2 .2", "circle"),
    ],
)
def test_bad_yolo_lines_are_located(tmp_path, line, cause):
    with pytest.raises(ValueError, match=rf"a\.txt, line 2: .*{cause}"):
        read_boxes(write(tmp_path / "a.txt", f"\n{line}"), SHAPES)


def test_a_pose_models_labels_give_their_boxes(tmp_path):
    file = write(tmp_path / "a.txt", "0 .5 .5 .2 .4 .1 .1 2 .9 .9 1")
    np.testing.assert_allclose(read_boxes(file, SHAPES, keypoints=2), [[0.4, 0.3, 0.6, 0.7, 1, 0]])


def test_yolo_folders(images, tmp_path):
    folder, photos = tmp_path / "images" / "labels", find_images(images)
    write(folder / "other.txt", "0 .5 .5 .2 .2")
    assert find_yolo(images, photos) is None
    with pytest.raises(ValueError, match="no label file"):
        read_yolo(folder, images, photos, Legend(SHAPES))
    write(folder / "0.txt", "0 .5 .5 .2 .2")
    write(folder / "1.txt", "")
    write(folder / "classes.txt", "Triangle\r\ncircle\r\n")
    labels = read_yolo(find_yolo(images, photos), images, photos, Legend(SHAPES))
    assert [rows[:, 5].tolist() for rows in as_rows(labels).values()] == [
        [Shape.triangle],
        [],
        [],
        [],
    ]
    assert "2.png, 3.png" in labels.notes[1] and "other.txt" in labels.notes[2]
    with pytest.raises(ValueError, match="cannot tell"):
        read_yolo(folder, images, [*photos, images / "0.jpg"], Legend(SHAPES))


def test_turned_photos(evaluate, demo_axm, images, tmp_path):
    (tag := Pillow.Exif())[0x0112] = 6
    for photo in find_images(images):
        Pillow.open(photo).rotate(90, expand=True).save(photo.with_suffix(".jpg"), exif=tag)
        photo.unlink()
    write_yolo(tmp_path / "images" / "labels")
    report = json.loads(evaluate(demo_axm, "--images", images, "--json"))
    assert report["scores"]["model"]["mAP50"] > 95 and "EXIF" in report["notes"][-1]
    data = coco_data()
    data["images"][0] |= {"file_name": "0.jpg", "width": HEIGHT, "height": WIDTH}
    with pytest.raises(ValueError, match=r"240x320, but it is 320x240.*EXIF"):
        coco_labels(data, images)


def test_coco_with_string_ids_folders_and_absent_images(images):
    expected, data = as_rows(coco_labels(coco_data(), images)), coco_data()
    for entry in data["images"]:
        entry |= {"id": str(entry["id"]), "file_name": f"C:\\set\\{entry['file_name']}"}
    data["images"][3]["file_name"] = "gone.png"
    labels = coco_labels(data, images)
    del expected[images / "3.png"]
    np.testing.assert_equal(as_rows(labels), expected)
    assert "3.png" in labels.notes[1] and "gone.png" in labels.notes[2]


def test_coco_tells_photos_of_one_name_apart(images):
    data = coco_data()
    for entry, folder in zip(data["images"], "abcd", strict=True):
        (images / folder).mkdir()
        (images / entry["file_name"]).rename(images / folder / "x.png")
        entry["file_name"] = f"/set/{folder}/x.png"
    found = [rows[:, 5] for rows in as_rows(coco_labels(data, images)).values()]
    np.testing.assert_equal(found, [scene.classes for scene in SCENES])


def test_coco_categories(images):
    labels = coco_labels(coco_data(), images, Classes(3, {}))
    np.testing.assert_equal(as_rows(labels)[images / "0.png"][:, 5], (SCENES[0].classes + 1) % 3)
    with pytest.raises(ValueError, match=r"3 categories .* 4 classes"):
        coco_labels(coco_data(), images, Classes(4, {}))
    with pytest.raises(ValueError, match="no class named 'Circle'"):
        coco_labels(coco_data(), images, Classes(3, {**SHAPES.names, 0: "disc"}))
    del (partly_named := coco_data())["categories"][0]["name"]
    with pytest.raises(ValueError, match="category 7"):
        coco_labels(partly_named, images)
    with pytest.raises(ValueError, match="not a COCO data set"):
        coco_labels(coco_data()["annotations"], images)


def test_class_folders(tmp_path):
    def read(classes, *names):
        photos = [tmp_path / name / "a.png" for name in names]
        return list(read_class_folders(tmp_path, photos, classes).truth.values())

    assert read(SHAPES, "Triangle", "circle") == read(SHAPES, "02", "0") == [2, 0]
    assert read(Classes(2, {0: "1", 1: "2"}), "1", "2") == [0, 1]
    for names in (["circle", "star"], ["3"]):
        with pytest.raises(ValueError, match=f"no class (named ')?{names[-1]}"):
            read(SHAPES, *names)
    for classes, name in ((SHAPES, "monday"), (Classes(3, {}), "circle"), (SHAPES, "")):
        assert read_class_folders(tmp_path, [tmp_path / name / "a.png"], classes) is None


def test_a_classifier(evaluate, tmp_path):
    def brightness_model(name, weights):
        graph = helper.make_graph(
            [
                helper.make_node("ReduceMean", ["x"], ["mean"], axes=[1, 2, 3], keepdims=0),
                helper.make_node("Mul", ["mean", "w"], ["y"]),
            ],
            name,
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, 8, 8])],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 7])],
            [numpy_helper.from_array(np.float32([weights]), "w")],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, tmp_path / name)
        return tmp_path / name

    model = op.onnx_model(brightness_model("a.onnx", [7, 6, 5, 4, 3, 2, 1]))
    other = brightness_model("b.onnx", [1, 2, 3, 4, 5, 6, 7])
    pipeline = op.seq(op.to_tensor(), model, op.top_k(1), op.ax_classification())
    package = pipeline.save_axe(tmp_path / "p.axe")
    for name in ("0/a.png", "0/b.png", "4/a.png", "6/a.png"):
        write(tmp_path / "val" / name, cv2.imencode(".png", np.ones((8, 8, 3), "u1"))[1].tobytes())
    printed = evaluate(package, "--images", tmp_path / "val", "--against", other, "--json")
    assert (report := json.loads(printed))["agreement"] == 0
    assert report["scores"] == {
        "model": {"top-1": 50, "top-5": 75},
        "float": {"top-1": 25, "top-5": 50},
    }
