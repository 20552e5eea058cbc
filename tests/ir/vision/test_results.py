"""Choosing among results, drawing them, and writing them as JSON."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco

from axfuse.ir.dialects.pipeline.routing import PerItem, named
from axfuse.ir.dialects.vision.masks import run_lengths
from axfuse.runtime import op
from axfuse.runtime.results.drawing import draw_results
from axfuse.runtime.results.objects import as_plain

ROWS = np.array(
    [[0, 0, 0.25, 0.25, 0.9, 0], [0.5, 0.5, 1, 1, 0.7, 2], [0, 0, 1, 1, 0.5, 2]], np.float32
)
FOUND = op.ax_detection(op.CocoClasses)(ROWS)


@pytest.mark.parametrize(
    ("step", "kept"),
    [
        (op.filter(class_ids=[op.CocoClasses.car]), [1, 2]),
        (op.filter(class_ids=[]), []),
        (op.filter(min_score=0.7), [0, 1]),
        (op.filter(2, 0.6), [1]),
        (op.sort_by("area", top=2), [2, 1]),
        (op.sort_by("score", descending=False), [2, 1, 0]),
        (op.sort_by("class_id"), [1, 2, 0]),
    ],
)
def test_rows_and_results_are_chosen_alike(step, kept):
    np.testing.assert_array_equal(step(ROWS), ROWS[kept])
    assert step(FOUND) == [FOUND[i] for i in kept]
    assert step([]) == []


def test_an_unknown_key_is_refused():
    with pytest.raises(ValueError, match="no number called 'size'"):
        op.sort_by("size")(FOUND)


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_run_lengths_are_cocos(share):
    mask = np.random.default_rng(0).random((7, 5)) < share
    theirs = coco.encode(np.asfortranarray(mask, np.uint8))
    assert coco.frPyObjects(run_lengths(mask), 7, 5) == theirs


def test_a_cascade_becomes_json():
    results = named(("boxes", "more"), (FOUND[1:2], [([op.Classification(3, 0.5)], np.arange(2))]))
    car = {"class_id": 2, "label": "car", "score": FOUND[1].score, "bbox": [0.5, 0.5, 1, 1]}
    label = {"class_id": 3, "label": "red", "score": 0.5}
    plain = json.loads(json.dumps(as_plain(results, {3: "red"})))
    assert plain == {"boxes": [car], "more": [[[label], [0, 1]]]}
    assert json.loads(FOUND[1].to_json()) == car


def test_what_a_cascade_finds_is_drawn_inside_its_box():
    pose = op.PoseObject(0, 0, 0.9, op.BBox(0, 0, 1, 1), [op.Keypoint(0.5, 0.5, 1)])
    alone, nested = np.zeros((2, 400, 400, 3), np.uint8)
    assert pose.draw(alone) is alone
    draw_results(nested[..., ::-1], (FOUND[1:2], PerItem([[pose]])))
    assert alone[200, 200].any()
    assert not alone[300, 300].any()
    assert nested[300, 300].any()
    assert not nested[:170].any()
