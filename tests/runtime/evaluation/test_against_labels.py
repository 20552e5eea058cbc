"""Scores of results that a user's own operator makes up, against pycocotools' on the same files."""

import json
from dataclasses import dataclass

import cv2
import numpy as np
import pytest
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from axfuse import runtime
from axfuse.ir.dialects.vision.coordinates import Placement
from axfuse.runtime import op

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

WIDTH, HEIGHT = SIZE = 120, 80
PHOTOS, CLASSES = 4, 3


@dataclass
class Masked(op.DetectedObject):
    pixels: np.ndarray

    def full_mask(self, w, h):
        assert (w, h) == SIZE
        return self.pixels


def giving(results):
    """A photo's brightness is its number."""
    return op.seq(op.operator(lambda image: results[int(np.asarray(image)[0, 0, 0])]))


@pytest.fixture
def images(tmp_path):
    (folder := tmp_path / "images").mkdir()
    for number in range(PHOTOS):
        cv2.imwrite(str(folder / f"{number}.png"), np.full((HEIGHT, WIDTH, 3), number, np.uint8))
    return folder


def write_yolo(images, rows):
    (folder := images.with_name("labels")).mkdir()
    for number, lines in enumerate(rows):
        text = "\n".join(" ".join(map(str, line)) for line in lines)
        (folder / f"{number}.txt").write_text(text)


def annotations(rng):
    for number in range(6 * PHOTOS):
        low, size = rng.uniform(5, 30, 2), rng.uniform(20, 45, 2)
        outline = low + size * [(0, 0), (1, rng.random()), (rng.random(), 1)]
        points = np.column_stack([low + size * rng.random((17, 2)), rng.integers(0, 3, 17)])
        yield {
            "id": number + 1,
            "image_id": number % PHOTOS,
            "category_id": number % CLASSES,
            "bbox": [*low, *size],
            "area": 0.53 * size.prod(),
            "iscrowd": 0,
            "segmentation": [outline.ravel().tolist()],
            "keypoints": points.ravel().tolist(),
            "num_keypoints": int(np.count_nonzero(points[:, 2])),
        }


def coco_data(truth):
    size = {"width": WIDTH, "height": HEIGHT}
    return {
        "info": {},
        "images": [{"id": n, "file_name": f"{n}.png"} | size for n in range(PHOTOS)],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(CLASSES)],
        "annotations": truth,
    }


def guess(true, rng):
    outline = (true["segmentation"][0] + rng.normal(0, 1.5, 6)).tolist()
    return {key: true[key] for key in ("image_id", "category_id")} | {
        "score": rng.random(),
        "bbox": (true["bbox"] + rng.normal(0, 2, 4)).tolist(),
        "segmentation": rle.merge(rle.frPyObjects([outline], HEIGHT, WIDTH)),
        "keypoints": (true["keypoints"] + rng.normal(0, 1.5, 51)).tolist(),
    }


def as_result(found, kind):
    low, size = np.reshape(found["bbox"], (2, 2)) / SIZE
    fields = {"class_id": found["category_id"], "score": found["score"]}
    fields |= {"index": 0, "bbox": op.BBox(*low, *(low + size))}
    if kind == "segm":
        return Masked(**fields, pixels=rle.decode(found["segmentation"]))
    if kind == "keypoints":
        points = np.reshape(found["keypoints"], (-1, 3))[:, :2] / SIZE
        return op.PoseObject(**fields, keypoints=[op.Keypoint(x, y, 1) for x, y in points])
    return op.DetectedObject(**fields)


def as_line(true, kind):
    if kind == "segm":
        return [true["category_id"], *(np.reshape(true["segmentation"], (-1, 2)) / SIZE).ravel()]
    low, size = np.reshape(true["bbox"], (2, 2)) / SIZE
    points = np.reshape(true["keypoints"], (-1, 3)) / (*SIZE, 1)
    return [true["category_id"], *(low + size / 2), *size, *points.ravel()]


@pytest.mark.parametrize("form", ["coco", "yolo"])
@pytest.mark.parametrize(
    ("kind", "prefix"), [("bbox", ""), ("segm", "mask_"), ("keypoints", "keypoint_")]
)
def test_scores_equal_those_of_pycocotools(images, kind, prefix, form):
    rng = np.random.default_rng(0)
    truth = list(annotations(rng))
    found = [guess(x, rng) for x in truth * 2]
    if form == "coco":
        pixels = rle.decode(found[0]["segmentation"])
        runs = np.diff(
            np.flatnonzero(np.diff(pixels.ravel("F"), prepend=0)), prepend=0, append=pixels.size
        )
        truth[0] |= {
            "iscrowd": 1,
            "segmentation": {"size": [HEIGHT, WIDTH], "counts": runs.tolist()},
        }
        packed = found[1]["segmentation"]
        truth[1]["segmentation"] = packed | {"counts": packed["counts"].decode()}
    else:
        write_yolo(images, [[as_line(x, kind) for x in truth[n::PHOTOS]] for n in range(PHOTOS)])
    (file := images.with_name("coco.json")).write_text(json.dumps(coco_data(truth)))
    results = [[as_result(x, kind) for x in found[n::PHOTOS]] for n in range(PHOTOS)]
    ours = runtime.evaluate(giving(results), images, labels=file if form == "coco" else None)

    theirs = COCOeval(coco := COCO(file), coco.loadRes(found), kind)
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    assert 0.1 < theirs.stats[0] < 0.9
    scores = ours.scores["model"]
    assert [scores[f"{prefix}mAP"], scores[f"{prefix}mAP50"]] == pytest.approx(
        100 * theirs.stats[:2]
    )
    by_class = 100 * theirs.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    assert [x["scores"]["model"][f"{prefix}mAP"] for x in ours.classes] == pytest.approx(by_class)
    assert ours.classes[1]["label"] == ("class 1" if form == "coco" else "1")
    assert [x["count"] for x in ours.classes] == [8 - (form == "coco"), 8, 8]


@pytest.mark.parametrize("form", ["cvat", "yolo"])
def test_a_turned_scene_scores_as_the_upright_one_does_in_pycocotools(images, form):
    rng, degrees = np.random.default_rng(0), 15
    truth = list(annotations(rng))
    found = [guess(x, rng) for x in truth * 2]
    (file := images.with_name("coco.json")).write_text(json.dumps(coco_data(truth)))
    theirs = COCOeval(coco := COCO(file), coco.loadRes(found), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()

    def turned(box):
        low, size = np.reshape(box["bbox"], (2, 2))
        return cv2.getRotationMatrix2D((40, 40), -degrees, 1) @ (*(low + size / 2), 1), size

    def result(x):
        cx, cy, w, h = np.ravel(np.divide(turned(x), SIZE))
        return op.OrientedObject(0, x["category_id"], cx, cy, w, h, np.radians(degrees), x["score"])

    def line(x):
        return x["category_id"], *(cv2.boxPoints((*turned(x), degrees)) / SIZE).ravel()

    write_yolo(images, [map(line, truth[n::PHOTOS]) for n in range(PHOTOS)])
    for x, (centre, size) in zip(truth, map(turned, truth), strict=True):
        x |= {"bbox": [*(centre - size / 2), *size], "segmentation": []}
        x["attributes"] = {"rotation": degrees}
    file.write_text(json.dumps(coco_data(truth)))
    pipeline = giving([list(map(result, found[n::PHOTOS])) for n in range(PHOTOS)])
    scores = runtime.evaluate(pipeline, images, labels=file if form == "cvat" else None).scores
    assert 0.1 < theirs.stats[0] < 0.9
    assert scores["model"]["oriented_mAP"] == pytest.approx(100 * theirs.stats[0])


def test_a_mask_in_a_crop_is_placed_in_the_photo(images):
    """The crop is the right half, turned by a quarter, and the mask is its left half."""
    write_yolo(images, [[(0, 0.5, 0, 1, 0, 1, 0.5, 0.5, 0.5)]] * PHOTOS)
    found = op.DetectedObject(0, 0, 0.9, op.BBox(0, 0, 0.5, 1))
    found.bbox.placement = Placement().of([(1, 0), (1, 1), (0.5, 1), (0.5, 0)])
    found.full_mask = lambda w, h: np.broadcast_to(np.arange(w) < w / 2, (h, w))
    scores = runtime.evaluate(giving([[found]] * PHOTOS), images).scores["model"]
    assert (scores["mAP"], scores["mask_mAP"]) == pytest.approx((100, 100))


def test_labels_with_boxes_alone_score_a_segmenter_on_its_boxes(images):
    write_yolo(images, [[(0, 0.5, 0.5, 0.5, 0.5)]] * PHOTOS)
    box = op.BBox(0.25, 0.25, 0.75, 0.75)
    found = Masked(index=0, class_id=0, score=0.9, bbox=box, pixels=np.ones(SIZE[::-1], bool))
    evaluation = runtime.evaluate(giving([[found]] * PHOTOS), images)
    assert evaluation.scores["model"] == pytest.approx({"mAP": 100, "mAP50": 100})
    assert "hold no mask" in evaluation.notes[-1]


def test_boxes_in_the_models_pixels_are_refused(images):
    write_yolo(images, [[(0, 0.5, 0.5, 0.5, 0.5)]] * PHOTOS)
    found = op.DetectedObject(index=0, class_id=0, score=0.9, bbox=op.BBox(30, 20, 90, 60))
    with pytest.raises(ValueError, match="to_image_space"):
        runtime.evaluate(giving([[found]] * PHOTOS), images)


def test_a_box_may_overhang_its_photo_but_not_be_in_pixels(images):
    write_yolo(images, [[(0, 0.5, 0.5, 0.5, 0.5)]] * PHOTOS)

    def scores(*boxes):
        found = [op.DetectedObject(0, 0, 0.9 - 0.1 * i, op.BBox(*x)) for i, x in enumerate(boxes)]
        return runtime.evaluate(giving([found] * PHOTOS), images).scores["model"]

    assert scores((0.25, 0.25, 0.75, 0.75), (-1, 0, 2.5, 1))["mAP"] == pytest.approx(100)
    with pytest.raises(ValueError, match="put to_image_space before"):
        scores((30, 20, 90, 60))
