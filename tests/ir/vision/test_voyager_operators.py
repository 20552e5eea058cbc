"""The smaller operators and keywords that Voyager's scripts use."""

import inspect
import json
import pickle
import pydoc

import numpy as np
import pytest

from axfuse.ir.operator import BUILT_INS
from axfuse.runtime import FormatError, op
from support.files import parts_of
from support.pipelines import noise

CHAIN = np.float32([[0, 0, 10, 10, 0.9, 0], [3, 0, 13, 10, 0.8, 0], [6, 0, 16, 10, 0.7, 0]])


def test_operators_show_their_parameters():
    assert list(inspect.signature(op.nms).parameters)[:2] == ["iou_threshold", "class_agnostic"]
    assert "decode_obb" in BUILT_INS
    assert "confidence_threshold: float = 0.25" in pydoc.render_doc(op.decode_obb)
    assert not [x for x in BUILT_INS.values() if "kwargs" in inspect.signature(x).parameters]


def test_pack_takes_the_results_of_a_function():
    assert op.seq(op.operator(lambda x: ("a", "b")), op.pack(), op.itemgetter(1))(0) == "b"


def test_structure_keywords():
    assert op.seq(op.itemgetter(slice(1, None)))("a", "b", "c") == ("b", "c")
    assert op.for_each(op.identity(), name="same")([1]).same == [1]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, [0, 2]),
        ({"backend": "torch"}, [0, 2]),
        ({"algo": "fast"}, [0]),
        ({"min_score": 0.7}, [0]),
        ({"algo": "fast", "iou_threshold": 1, "top_k": 2}, [0, 1]),
    ],
)
def test_nms_keywords(settings, kept):
    for nms in (op.nms(**settings), op.seq(op.nms(**settings))):
        np.testing.assert_array_equal(nms(CHAIN[::-1]), CHAIN[kept])


def test_boxes_in_other_columns_and_formats():
    with op.frame_context(noise(20, 40)):
        assert op.to_image_space(box_cols=(1, 5))([[7, 10, 5, 20, 10]]).tolist() == [
            [7, 0.25, 0.25, 0.5, 0.5]
        ]
    raw = np.float32([[[4, 4, 6, 8, 0.9, 0]]])
    assert op.decode_detections("yolov8", 2, input_format="xyxy")(raw)[0, :4].tolist() == [
        4,
        4,
        6,
        8,
    ]
    assert op.decode_detections("yolo26", 2, input_format="cxcywh")(raw)[0, :4].tolist() == [
        1,
        0,
        7,
        8,
    ]


def test_filter_and_split():
    boxes = [op.BBox(0, 0, 0.7, 0.1), op.BBox(0.1, 0, 0.8, 0.5), op.BBox(0, 0, 0.1, 0.5)]
    rows = np.float32([(*box, 0.9, number) for number, box in enumerate(boxes)])
    wide, large, tall = found = op.ax_detection()(rows)
    assert op.filter(min_width=0.7, min_height=0.5)(found) == [large]
    assert op.filter(min_height=0.5, fn=lambda x: x.class_id > 1)(found) == [tall]
    assert op.seq(op.split(class_ids=[1]))(found) == ([large], [wide, tall])
    assert op.seq(op.split(min_score=1), op.itemgetter(1))(rows).tolist() == rows.tolist()


def test_ranking_keywords():
    scores = np.float32([[3, 1, 2], [0, 5, 4]])
    assert [x.tolist() for x in op.top1(largest=False)(scores[0])] == [[1], [1]]
    assert [x.tolist() for x in op.top_k(1, dim=0)(scores)] == [[[3, 5, 4]], [[0, 1, 1]]]
    assert op.top_k(2, -1, False, False)(scores)[1].tolist() == [[1, 2], [0, 2]]
    np.testing.assert_allclose(
        op.softmax(axis=0)(scores), np.exp(scores) / np.exp(scores).sum(0), 1e-6
    )


def test_contrast_normalize():
    assert op.contrast_normalize()(np.uint8([[10, 20, 50]])).tolist() == [[0, 0.25, 1]]
    assert op.contrast_normalize()(np.uint8([[9, 9]])).tolist() == [[0, 0]]


def test_masks_in_voyagers_form():
    row, prototypes = np.float32([[8, 8, 24, 16, 0.9, 0, 1]]), np.full((1, 8, 8), 0.5, np.float32)

    def mask(**settings):
        masks = op.proto_to_mask(1, model_width=32, model_height=32, **settings)
        return op.seq(masks, op.ax_segmentation())(row, prototypes)[0].mask

    np.testing.assert_array_equal(
        mask(encoding="alpha"), np.full((2, 4), 127, np.uint8), strict=True
    )
    assert mask(encoding="binary", crop_bounds="ceil_padded").tolist() == [[255] * 6] * 4


def test_a_plate_is_read_greedily():
    scores = np.eye(4)[[[0, 0, 3, 0, 1, 1, 2], [3] * 7]].transpose(0, 2, 1)
    assert op.decode_lprnet("京A1-")(scores) == ["京京A1", ""]
    assert op.decode_lpr_net(["x", "y", "<z>"], 0)(scores[0].T) == ["<z>xy"]
    assert op.decode_lprnet("ab1-", 3, False, False)(scores)[0] == "aa-abb1"
    with pytest.raises(ValueError, match="correct charset"):
        op.decode_lprnet("ab")(scores)


def test_a_face_and_its_named_landmarks():
    cfg = {"name": "tiny", "min_sizes": [[8]], "steps": [16], "variance": [0.1, 0.2], "clip": False}
    boxes, points = np.zeros((1, 4, 4), np.float32), np.zeros((1, 4, 10), np.float32)
    boxes[0, 1, 0], points[0, 1, 1] = 5, -5
    scores = np.float32([[[1, 0], [0.1, 0.9], [1, 0], [1, 0]]])
    pipeline = op.seq(
        op.resize(32, 32),
        op.operator(lambda _: (points, scores, boxes)),
        op.decode_retina_face(32, 32, cfg=cfg, with_landmarks=True),
        op.to_image_space(),
        op.ax_pose(op.FaceClasses, keypoint_names=list("abcde"), keypoint_stride=2),
    )
    (face,) = pipeline(noise(64, 64))
    assert (face.class_id.name, face.bbox.to_pixels(64, 64)) == ("face", (48, 8, 64, 24))
    assert (face.keypoints[0], face.keypoints[0].name) == ((0.75, 0.125, 1), "a")
    assert pickle.loads(pickle.dumps(face)).keypoints[4].name == "e"
    assert op.decode_retina_face(32, 32, cfg=cfg)(boxes, scores, points).shape == (1, 6)


def test_a_package_carries_the_gallery_of_a_file(tmp_path):
    file = tmp_path / "people.json"
    file.write_text(
        json.dumps({"Zoë": [2, 0], "李": [[0, 1], [0, -1]]}, ensure_ascii=False), "utf-8-sig"
    )
    package = op.seq(op.ax_embedding(), op.match_gallery(path=file)).save_axe(tmp_path / "a.axe")
    file.write_text('{"Zoë": "tall"}', "utf-8")
    recognize = op.load_axe(package)
    assert recognize(np.float32([[3, -4]])) == op.Recognition("李", pytest.approx(0.8))
    recognize.node(cls=op.match_gallery).threshold = 0.9
    assert recognize(np.float32([[3, -4]])).name == "Unknown"
    with pytest.raises(ValueError, match="make the gallery with this model"):
        recognize(np.ones(3))
    with pytest.raises(ValueError, match=r"people\.json is no gallery"):
        op.match_gallery(path=file)


@pytest.mark.parametrize(
    "step",
    [
        op.ax_obb(op.DotaClasses),
        op.ax_pose(keypoint_names=["a"], keypoint_stride=2),
        op.barrel_correct((9, 9, 4, 4), (0.1, 0, 0, 0), dst_format="RGB"),
        op.crop_roi(indices=(0, 1, 2, 3), format=op.CoordFormat.XYWH),
        op.decode_lprnet("京A-"),
        op.decode_obb(15, algo="yolo26"),
        op.decode_retina_face(cfg={"min_sizes": [[8, 16]], "steps": [16]}),
        op.itemgetter(slice(1, None)),
        op.nms(min_score=0.0, box_format="xywhr", iou_metric="probiou"),
        op.perspective(np.diag([2, 2, 1])),
        op.split(min_width=0.1),
        op.to_image_space(box_format="xywhr"),
        op.top1(largest=False),
    ],
    ids=lambda step: step.kind(),
)
def test_settings_survive_a_package(step, tmp_path):
    assert op.load(op.seq(step).save_axe(tmp_path / "a.axe")).steps == (step,)


def test_unused_keywords_stay_out_of_a_package_so_that_the_release_reads_it(tmp_path):
    pipeline = op.seq(op.softmax(), op.top_k(1), op.proto_to_mask(), op.to_image_space(), op.nms())
    steps = parts_of(pipeline.save_axe(tmp_path / "a.axe"))["pipeline.toml"]["steps"]
    keys = {key for step in steps for key in step}
    assert keys == {"op", "k", "iou_threshold", "class_agnostic", "max_boxes"}


def test_load_axe_refuses_a_model(demo_axm):
    with pytest.raises(FormatError, match="not a package"):
        op.load_axe(demo_axm)
