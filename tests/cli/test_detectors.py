"""The command line finds the right decoder, or stops and names the presets that fit."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image as Picture

from axfuse.cli.compile import compile_model
from axfuse.cli.demo.scenes import draw_scene
from axfuse.cli.detectors.evidence import tail_of
from axfuse.cli.detectors.readings import READINGS
from axfuse.cli.presets import Planner, Preset, preprocessing
from axfuse.cli.source import Source
from axfuse.passes.testing.yolo import Yolo
from axfuse.runtime import op
from axfuse.runtime.image_files import find_images, read_image
from axfuse.runtime.models.batch import for_one_photo
from axfuse.runtime.models.onnx import OnnxModel
from support.commands import axfuse
from support.heads import FORMS, HEIGHT, PRIORS, WIDTH
from support.onnx_models import Net, run_source
from support.pipelines import noise

PHOTO = cv2.resize(draw_scene(0).image, (WIDTH, HEIGHT))
ULTRALYTICS = {"task": "detect", "imgsz": "[128, 128]"}


def plan(model, preset=None, anchors=None, photo=PHOTO, **metadata):
    runner = OnnxModel(model.SerializeToString())
    planner = Planner(runner, runner.signature.types, metadata, [photo], tail_of(model), anchors)
    chosen = planner.plan(preset and Preset(preset))
    return chosen.preset, chosen.recipe.around(runner)


def giving(*outputs, shape=(1, 3, 128, 128)):
    net = Net()
    net.input(*shape)
    return net.model(*(net.Identity(np.float32(x)) for x in outputs))


def anchors(count, classes, objectness=False):
    """Rows as a trained model gives them, in 0..1, with one object of class 1."""
    random = np.random.default_rng(0)
    rows = random.uniform(0, 1e-3, (count, 4 + objectness + classes))
    rows[:, :2], rows[:, 2:4] = random.uniform(0.2, 0.8, (count, 2)), 0.1
    rows[:, 5 : 5 + classes * objectness] *= 200
    rows[7, :4], rows[7, 4 : 4 + objectness], rows[7, 5 + objectness] = (
        (0.5, 0.25, 0.5, 0.25),
        1,
        0.9,
    )
    return rows


def in_pixels(rows):
    return np.hstack([rows[:, :4] * 128, rows[:, 4:]])


def as_corners(rows):
    return np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2, rows[:, 4:]])


def labelled(rows):
    return np.column_stack([rows[:, :4], rows[:, 4:].max(axis=1), rows[:, 4:].argmax(axis=1)])


def names(count):
    return {"names": repr([f"class{x}" for x in range(count)])}


@pytest.mark.filterwarnings("ignore:these outputs don't include their anchors")
@pytest.mark.parametrize("form", FORMS, ids=lambda x: x.name)
def test_each_preset_decodes_its_family(form):
    # Presets that give 0..255 need smaller weights for such scores as a trained model has.
    model = form.whole(gain=0.01 if form.preset in ("yunet", "retinaface") else 1.0)
    _, pipeline = plan(model, form.preset, form.settings.get("priors"))
    outputs = run_source(model, [preprocessing(Preset(form.preset), WIDTH, HEIGHT)(PHOTO)[None]])
    decoder = pipeline.node("decode")
    decoder.confidence_threshold = 0
    np.testing.assert_allclose(decoder(*outputs), form.expected(outputs, 0), 1e-4, 1e-3)
    assert len(pipeline(PHOTO)[0].to_dict().get("keypoints", ())) == decoder.num_keypoints


CHOSEN = labelled(as_corners(anchors(50, 3)))
EXPORTS = {
    "yolo": (None, [in_pixels(anchors(336, 3)).T], 3),
    "yolo, normalized": (None, [anchors(336, 3).T], 3),
    "yolo, with corners": (None, [as_corners(in_pixels(anchors(336, 3))).T], 3),
    "yolo-nas": (None, np.split(as_corners(in_pixels(anchors(336, 3))), [4], axis=1), 3),
    "yolov10": (None, [labelled(as_corners(in_pixels(anchors(300, 3))))], 3),
    "yolov10, as wide as yolo": (None, [labelled(as_corners(in_pixels(anchors(300, 2))))], 2),
    "rt-detr": (None, [anchors(300, 80)], 80),
    "rt-detr, as wide as yolov10": (None, [anchors(300, 2)], 2),
    "rt-detr, with labels": (None, [labelled(anchors(300, 2))], 2),
    "yolox, decoded": ("yolox", [in_pixels(anchors(336, 3, True))], 3),
    "rt-detr, postprocessed": (
        "rt-detr",
        [CHOSEN[:, 5], in_pixels(CHOSEN)[:, :4], CHOSEN[:, 4]],
        3,
    ),
    "yolov5, with its levels": (
        "yolov5",
        [in_pixels(anchors(1008, 3, True)), *(np.zeros((3, n, n, 8)) for n in (16, 8, 4))],
        3,
    ),
    "ssd, chosen": ("ssd", np.split(CHOSEN, [4, 5], axis=1), 3),
}


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_that_its_metadata_does_not_describe_gives_the_right_box(export, named):
    preset, outputs, classes = EXPORTS[export]
    metadata = ({} if preset else ULTRALYTICS) | (names(classes) if named else {})
    chosen, pipeline = plan(giving(*(x[None] for x in outputs)), preset, **metadata)
    (found,) = pipeline(noise(64, 64))
    assert (found.class_id, found.score) == (1, pytest.approx(0.9))
    assert found.bbox == pytest.approx((0.25, 0.125, 0.75, 0.375))
    assert (chosen is Preset.rt_detr) == export.startswith("rt-detr")


def test_a_transposed_export_needs_names_to_tell_it_from_one_with_an_objectness():
    model = giving(in_pixels(anchors(336, 3))[None])
    assert [x.class_id for x in plan(model, "ultralytics", **names(3))[1](PHOTO)] == [1]
    with pytest.raises(ValueError, match=r"gives \(1, 336, 7\)"):
        plan(model, "ultralytics")


@pytest.mark.parametrize("softmax", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_four_scores_are_told_from_a_box(order, softmax):
    offsets, scores = np.random.default_rng(0).normal(0, 1, (2, 1, len(PRIORS), 4))
    scores[..., 0], scores[0, 7, 2] = 8, 12
    if softmax:
        scores = np.exp(scores) / np.exp(scores).sum(axis=2, keepdims=True)
    _, pipeline = plan(giving(*(offsets, scores)[::order]), "ssd", PRIORS)
    assert [x.class_id for x in pipeline(PHOTO)] == [1]


@pytest.mark.parametrize(
    ("preset", "rows", "message"),
    [
        (
            "yolov5",
            in_pixels(anchors(2100, 3)),
            "no objectness",
        ),
        (
            "ultralytics",
            in_pixels(anchors(2100, 3, True)).T,
            "is an objectness",
        ),
        ("yolov5", anchors(336, 3, True), "in one corner; its outputs fit --preset .*yolox"),
        ("rt-detr", in_pixels(anchors(336, 3)), "far outside the picture"),
        ("ultralytics", in_pixels(anchors(336, 3)).T - 5, r"not in 0\.\.1; no preset fits"),
        ("yunet", in_pixels(anchors(336, 3)), r"gives \(1, 336, 7\); its outputs fit"),
        (None, in_pixels(anchors(2100, 3, True)), "pass --preset yolov5 or yolox, which its"),
    ],
)
def test_a_preset_that_would_give_wrong_boxes_stops(preset, rows, message):
    with pytest.raises(ValueError, match=message):
        plan(giving(rows[None]), preset)


def test_yolov7_with_its_nms():
    rows = np.column_stack([np.zeros(50), in_pixels(CHOSEN)[:, [0, 1, 2, 3, 5, 4]]])
    (found,) = plan(giving(rows), "yolov5")[1](noise(64, 64))
    assert (found.class_id, *found.bbox) == pytest.approx((1, 0.25, 0.125, 0.75, 0.375))


REAL = {
    "yolo11n": ("ultralytics", True),
    "yolox_nano": ("yolox", False),
    "yunet_n": ("yunet", True),
    "fastestdet": ("fastestdet", True),
}


@pytest.mark.parametrize("name", REAL)
def test_a_trained_model_gets_its_own_preset_and_no_other(name, shared):
    source, (own, is_known) = Source(shared / f"models/{name}.onnx"), REAL[name]
    photo = read_image(find_images(shared / "images/coco/calibration")[4])
    inputs, tail = list(source.inputs.values()), tail_of(source.model.proto)
    planner = Planner(source.operator, inputs, source.metadata, [photo], tail)
    assert planner.plan(None if is_known else Preset(own)).recipe.around(source.operator)(photo)
    for other in READINGS.keys() - {own}:
        with pytest.raises(ValueError, match=f"fit --preset {own}, or"):
            planner.plan(Preset(other))


def test_photos_that_drive_a_model_into_saturation_get_a_warning(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), PHOTO)
    rows = in_pixels(anchors(336, 3, True))
    rows[:, 4:6] = 1
    onnx.save(giving(rows[None]), model := tmp_path / "m.onnx")
    with pytest.warns(UserWarning, match="certain of over 50|runs on the device") as caught:
        compile_model(model, tmp_path, tmp_path / "m.axm", Preset.yolox)
    assert "as when its input is far too large" in str(caught[0].message)


def test_a_map_of_probabilities_is_not_taken_for_a_detector():
    net = Net()
    with pytest.raises(ValueError, match="doesn't say how to prepare"):
        plan(
            net.model(net.Softmax(net.conv(net.input(1, 3, 32, 32), 3, 9, strides=[2, 2]), axis=1))
        )


def test_outputs_that_leave_doubt_stop():
    """Faint scores, and boxes that are all alike, could be centres or corners."""
    rows = np.tile([0.2, 0.2, 0.5, 0.5, 0.9, 0.1], (1, 336, 1))
    scores = np.tile([0.9, 0.3, 0.2, 0.4], (1, 9, 1))
    with pytest.raises(ValueError, match="could be for"):
        plan(giving(scores * [0.1, 1, 1, 2], rows[:, :9, :4]), "ssd")


def test_a_graph_that_gives_no_rows_leaves_doubt():
    with pytest.raises(ValueError, match="finds nothing in the photos"):
        plan(giving(np.zeros((0, 4)), np.zeros(0), np.zeros(0)), "ssd")


def test_a_graph_that_suppresses_its_own_boxes_gets_no_second_nms():
    net, rows = Net(), np.float32(labelled(as_corners(anchors(50, 3))))
    net.input(1, 3, 128, 128)
    kept = net.NonMaxSuppression(rows[None, :, :4], rows[None, None, :, 4], [10], [0.9], [0.5])
    kept = net.Gather(rows, net.Gather(kept, 2, axis=1))
    _, pipeline = plan(net.model(*net.Split(kept, [4, 1, 1], axis=1, results=3)), "ssd")
    assert "nms" not in [step.kind() for step in pipeline.operators]
    assert [x.class_id for x in pipeline(PHOTO)] == [1]


def test_a_layout_that_only_one_trainer_writes_needs_no_preset():
    forms = {form.name: form for form in FORMS}
    assert plan(forms["yunet"].whole(0.01))[0] is Preset.yunet
    assert plan(Yolo("yolov5").whole(), stride="32", **names(3))[0] is Preset.yolov5
    with pytest.warns(UserWarning, match="usual ones are assumed"):
        plan(forms["yolov5_raw"].whole(), "yolov5")
    with pytest.raises(ValueError, match="pass those as --anchors"):
        plan(forms["ssd"].whole(), "ssd")


def test_keypoints_with_two_values_and_grey_photos():
    raw = np.reshape([64, 64, 32, 32, 0.9, 32, 96, 64, 16, 8, 8], (1, -1, 1))
    metadata = ULTRALYTICS | names(1) | {"task": "pose", "kpt_shape": "[3, 2]"}
    (found,) = plan(giving(raw, shape=(1, 1, 128, 128)), **metadata)[1](noise(64, 64))
    np.testing.assert_allclose(
        found.keypoints, [[0.25, 0.75, 1], [0.5, 0.125, 1], [1 / 16] * 2 + [1]]
    )


def test_a_fixed_batch_becomes_one_photo():
    net = Net()
    features = net.conv(net.input(4, 3, 8, 8), 3, 6)
    larger = net.Resize(features, "", "", [4, 6, 16, 16])
    plain = net.model(net.Reshape(larger, [4, 6, -1]))
    offset = net.model(net.Add(features, net.weights(4, 6, 1, 1)))
    x = np.random.default_rng(0).random((4, 3, 8, 8), np.float32)
    with pytest.warns(UserWarning, match="runs each photo 4 times") as caught:
        singles = [for_one_photo(plain), for_one_photo(offset)]
    assert len(caught) == 1
    for model, single in zip((plain, offset), singles, strict=True):
        np.testing.assert_allclose(
            run_source(single, [x[:1]])[0], run_source(model, [x])[0][:1], atol=1e-5
        )


def test_a_fixed_batch_compiles_runs_and_is_evaluated(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("a.png", PHOTO)
    net = Net()
    scores = net.Reshape(net.GlobalAveragePool(net.conv(net.input(4, 3, 8, 8), 3, 6)), [4, 6])
    onnx.save(net.model(scores), "m.onnx")
    assert axfuse("compile", "m.onnx", "--images", ".", "-o", "m.axe", "--preset", "imagenet") == 0
    capsys.readouterr()
    assert axfuse("eval", "m.axe", "--images", ".", "--against", "m.onnx", "--json") == 0
    assert json.loads(capsys.readouterr().out)["agreement"] == 100


def test_an_axm_remembers_its_decoder_and_priors(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    cv2.imwrite("photos/a.png", PHOTO)
    np.save("priors.npy", PRIORS)
    onnx.save(next(x for x in FORMS if x.name == "ssd").whole(), "m.onnx")
    lines = []
    for file in ("m.axm", "m.axe"):
        options = "--preset", "ssd", "--anchors", "priors.npy"
        assert axfuse("compile", "m.onnx", "--images", "photos", "-o", file, *options) == 0
        capsys.readouterr()
        assert axfuse("run", file, "photos", "--json") == 0
        lines.append(json.loads(capsys.readouterr().out)["detections"])
    assert lines[0] == lines[1] != []
    np.testing.assert_array_equal(op.load("m.axe").node("decode").priors, PRIORS)


def torchvision_crop(picture, width, height):
    left, top = round((picture.width - width) / 2), round((picture.height - height) / 2)
    return picture.crop((left, top, left + width, top + height))


@pytest.mark.parametrize("size", [(20, 15), (131, 260), (301, 200)])
def test_presets_prepare_photos_as_their_trainers_do(size):
    photo = noise(*size[::-1])
    picture = Picture.fromarray(photo[..., ::-1])

    def ours(preset, width, height):
        return preprocessing(Preset(preset), width, height)(photo).transpose(1, 2, 0)

    def scaled(*sides):
        return picture.resize(sides, Picture.Resampling.BILINEAR)

    def shorter(side):
        return scaled(*(int(side * x / min(size)) for x in size))

    def normalized(x):
        return (np.array(x) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)

    cover = max(64 / size[0], 32 / size[1])
    scale = min(64 / size[0], 32 / size[1])
    padded, (w, h) = np.full((32, 64, 3), 114), (int(x * scale) for x in size)
    padded[:h, :w] = cv2.resize(photo, (w, h))
    for found, expected in [
        (ours("imagenet", 56, 56), normalized(torchvision_crop(shorter(64), 56, 56))),
        (
            ours("imagenet", 56, 28),
            normalized(torchvision_crop(scaled(*(round(x * cover) for x in size)), 56, 28)),
        ),
        (
            ours("ultralytics-classify", 48, 48),
            np.array(torchvision_crop(shorter(48), 48, 48)) / 255,
        ),
        (ours("ultralytics-classify", 48, 32), np.array(scaled(48, 32)) / 255),
        (ours("detr", 48, 32), normalized(scaled(48, 32))),
        (ours("yolox", 64, 32), padded),
    ]:
        np.testing.assert_allclose(found, expected, atol=1e-5)
