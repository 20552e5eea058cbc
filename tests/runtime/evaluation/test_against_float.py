"""Agreement of any model: raw outputs, class maps, cut models and cascades."""

import json
from dataclasses import dataclass, replace

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from sklearn.metrics import jaccard_score

from axfuse import compiler, runtime
from axfuse.cli.demo.command import MODEL
from axfuse.cli.demo.scenes import draw_scene
from axfuse.cli.presets import load_pipeline
from axfuse.runtime import op
from axfuse.runtime.formats import axm
from support.commands import axfuse

RNG = np.random.default_rng(0)


def save(path, nodes, inputs, outputs, **constants):
    graph = helper.make_graph(
        [
            helper.make_node(kind, given.split(), [made], **more)
            for kind, given, made, more in nodes
        ],
        "made",
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, s) for x, s in inputs.items()],
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, None) for x in outputs],
        [numpy_helper.from_array(np.float32(x), name) for name, x in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def agreement_of(expected, actual):
    sides = [op.seq(op.operator(x.__getitem__)) for x in (actual, expected)]
    return runtime.evaluate(sides[0], range(len(expected)), against=sides[1])


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "images").mkdir()
    for seed in range(3):
        cv2.imwrite(str(folder / f"{seed}.png"), draw_scene(seed, 320, 240).image)
    return folder


@pytest.fixture
def two_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inputs").mkdir()
    for number in range(3):
        a, b = RNG.normal(size=(2, 1, 4, 8, 8)).astype(np.float32)
        np.savez(
            f"inputs/{number}.npz",
            *((a, b) if number else ()),
            **({} if number else {"b": b, "a": a}),
        )
    nodes = [("Conv", "a w", "c", {}), ("Add", "c b", "sum", {}), ("Sigmoid", "sum", "y", {})]
    inputs = dict.fromkeys("ab", (1, 4, 8, 8))
    return save("m.onnx", nodes, inputs, ["y", "c"], w=RNG.normal(size=(4, 4, 1, 1)))


def test_raw_outputs_from_npz_files(two_inputs, capsys):
    assert axfuse("compile", two_inputs, "--images", "inputs", "-o", "m.axm") == 0
    evaluation = runtime.evaluate("m.axm", "inputs", against=two_inputs)
    files = [np.load(f"inputs/{n}.npz") for n in range(3)]
    samples = [dict(files[0]), *(dict(zip("ab", x.values(), strict=True)) for x in files[1:])]
    models = op.onnx_model(two_inputs), op.load("m.axm")
    for index, name in enumerate("yc"):
        x, y = (np.float64([model(**s)[index] for s in samples]).ravel() for model in models)
        assert evaluation.outputs[name] == pytest.approx(
            evaluation.outputs[name]
            | {
                "snr_db": 20 * np.log10(np.linalg.norm(x) / np.linalg.norm(x - y)),
                "cosine": x @ y / np.linalg.norm(x) / np.linalg.norm(y),
                "largest_error": np.abs(x - y).max(),
            }
        )
    command = ["eval", "m.axm", "--images", "inputs", "--against", two_inputs]
    capsys.readouterr()
    assert axfuse(*command, "--json", "--min-agreement", 99) == 0
    assert json.loads(capsys.readouterr().out) == evaluation.to_dict()
    assert "below --min-agreement 100" in axfuse(*command, "--min-agreement", 100)
    assert "signal to noise" in capsys.readouterr().out
    assert "needs --against" in axfuse(*command[:4], "--min-agreement", 90)
    assert axfuse("run", "m.axm", "inputs") == 0


def test_the_float_model_is_cut_where_the_compiled_one_was(two_inputs):
    config = compiler.CompilerConfig(outputs=["sum"])
    compiler.build(two_inputs, "m.axm", calibration="inputs", config=config)
    (figures,) = (
        outputs := runtime.evaluate("m.axm", "inputs", against=two_inputs).outputs
    ).values()
    assert list(outputs) == ["sum"] and 30 < figures["snr_db"] < 60


def test_the_float_model_gets_the_pinned_inputs(two_inputs):
    weight, b = RNG.normal(size=(4, 4, 1, 1)), RNG.normal(size=(1, 4, 8, 8))
    nodes, shape = [("Conv", "a w", "c", {}), ("Add", "c b", "y", {})], b.shape
    source = save("source.onnx", nodes, {"b": shape, "a": shape}, ["y"], w=weight)
    pinned = save("pinned.onnx", nodes, {"a": shape}, ["y"], w=weight, b=b)
    samples = [{"a": x, "b": 0 * x} for x in np.float32(RNG.normal(size=(3, *shape)))]
    compiler.build(pinned, "m.axm", calibration=[x["a"] for x in samples])
    model = op.load("m.axm").model
    axm.write(
        replace(model, compilation=model.compilation | {"input_values": {"b": b.tolist()}}), "m.axm"
    )
    assert runtime.evaluate("m.axm", samples, against=source).outputs["y"]["snr_db"] > 30


def test_the_float_model_may_have_a_fixed_batch(two_inputs):
    nodes, weight = [("Conv", "a w", "y", {})], RNG.normal(size=(4, 3, 1, 1))
    one, four = (save(f"{n}.onnx", nodes, {"a": (n, 3, 8, 8)}, ["y"], w=weight) for n in (1, 4))
    samples = list(np.float32(RNG.normal(size=(3, 1, 3, 8, 8))))
    compiler.build(one, "m.axm", calibration=samples)
    assert runtime.evaluate("m.axm", samples, against=four).outputs["y"]["snr_db"] > 30


def test_a_picture_in_bytes_is_no_class_map():
    x = RNG.integers(0, 255, (2, 16, 16), np.uint8)
    x[0] = 0
    figures = agreement_of(x, x + 1).outputs["result"]
    assert figures["agreement"] > 99.9 and figures["largest_error"] == 1


def test_what_the_cosine_misses_lowers_agreement():
    x = RNG.normal(size=(4, 16))
    doubled = agreement_of(x, 2 * x).outputs["result"]
    assert (doubled["cosine"], doubled["agreement"]) == pytest.approx((1, 80))
    assert agreement_of(x, np.where(x > 1, np.nan, x)).agreement < 50
    assert agreement_of(masked := np.where(x > 1, -np.inf, x), masked).agreement == 100
    assert agreement_of(0 * x, 0 * x).agreement == 100
    shorter = agreement_of(x, x[:, 1:])
    assert shorter.agreement == pytest.approx(0) and "another shape" in shorter.notes[0]
    assert agreement_of(["ab", "cd"], ["ab", "ce"]).agreement == 50


def test_class_maps_get_mean_iou():
    @dataclass
    class Map:
        class_map: np.ndarray

    x = RNG.integers(0, 4, (3, 1, 16, 16))
    y = np.where(RNG.random(x.shape) < 0.2, 4, x)
    by_class = 100 * jaccard_score(x.ravel(), y.ravel(), average=None)
    for wrap in (np.asarray, lambda maps: [Map(m.reshape(2, -1)) for m in maps]):
        evaluation = agreement_of(wrap(x), wrap(y))
        assert evaluation.agreement == pytest.approx(by_class.mean())
        assert [row["agreement"] for row in evaluation.classes] == pytest.approx(by_class)


@pytest.mark.parametrize("text", ["56 .5 .5 .2 .2", "not numbers", ""])
def test_labels_that_do_not_fit_only_get_a_note(photos, demo_axm, text):
    (labels := photos.with_name("labels")).mkdir()
    (labels / "0.txt").write_text(text)
    pipeline = load_pipeline(demo_axm)
    evaluation = runtime.evaluate(pipeline, photos, against=MODEL)
    assert evaluation.agreement > 80 and not evaluation.scores
    assert "don't fit" in evaluation.notes[-1]
    for options in ({}, {"labels": labels, "against": MODEL}):
        with pytest.raises(ValueError, match=r"0\.txt|no object"):
            runtime.evaluate(pipeline, photos, **options)
    assert [x.iou_threshold for x in pipeline.walk() if isinstance(x, op.Nms)] == [0.45]


def test_a_decoders_rows_are_scored_as_objects(photos, demo_axm):
    steps = load_pipeline(demo_axm).steps
    figures = [
        runtime.evaluate(op.seq(*steps[: len(steps) - cut]), photos, against=MODEL).agreements
        for cut in range(3)
    ]
    assert figures[0] == figures[1] == figures[2] and figures[0]["agreement"] > 80


def test_maps_and_embeddings_are_compared_by_their_values(photos):
    def agreement(scale, *last):
        change = op.operator(lambda x: x[0] // 64 * scale)
        floats = op.letterbox(16, 16), op.to_tensor(), op.operator(lambda x: x * 255)
        ours, theirs = (
            op.seq(*floats, x, *last) for x in (change, op.operator(lambda x: x[0] // 64))
        )
        return runtime.evaluate(ours, photos, against=theirs).outputs

    assert agreement(1, op.ax_semantic_segmentation()) == {
        "class_map": {"agreement": 100, "mean_iou": 100, "equal": 100}
    }
    assert agreement(2, op.ax_depth_map())["depth"]["agreement"] == pytest.approx(80)
    vectors = agreement(-1, op.operator(np.ravel), op.ax_embedding())
    assert vectors["vector"]["cosine"] == pytest.approx(-1)


def colour_model(path, order):
    """Each class scores the mean of one channel."""
    nodes = [("ReduceMean", "x", "m", {"axes": [2, 3], "keepdims": 0}), ("MatMul", "m w", "y", {})]
    return save(path, nodes, {"x": (1, 3, 8, 8)}, ["y"], w=np.eye(3)[order])


def test_a_cascade(photos, demo_axm, capsys):
    same, other = colour_model("colour.onnx", [0, 1, 2]), colour_model("other.onnx", [1, 2, 0])
    crop = op.crop_roi(), op.resize(8, 8), op.to_tensor()
    classify = op.onnx_model(same), op.top_k(1), op.ax_classification()
    cascade = op.seq(load_pipeline(demo_axm), op.for_each("colours", *crop, *classify))
    cascade.save_axe("cascade.axe")
    evaluation = runtime.evaluate(cascade, photos, against=[other, MODEL])
    assert evaluation.agreements["agreement"] > 80 and evaluation.agreement == 0
    command = ["eval", "cascade.axe", "--images", photos, "--against", MODEL]
    assert axfuse(*command, "--against", same, "--json") == 0
    assert json.loads(capsys.readouterr().out)["colours_agreement"] == 100
    assert axfuse(*command) == 0 and "colour had no float model" in capsys.readouterr().out

    (labels := photos.with_name("labels")).mkdir()
    for photo in photos.iterdir():
        pairs = zip(*cascade(photo), strict=True)
        lines = (" ".join(map(str, (best.class_id, *x.bbox.xywh()))) for x, (best,) in pairs)
        (labels / f"{photo.stem}.txt").write_text("\n".join(lines))
    scores = runtime.evaluate(cascade, photos, stage="colours").scores["model"]
    assert scores["mAP"] == pytest.approx(100)
    assert runtime.evaluate(cascade, photos).scores["model"]["mAP"] < 90
    with pytest.raises(ValueError, match="it has input, colours"):
        runtime.evaluate(cascade, photos, stage="color")


def test_objects_in_a_crop_are_placed_in_the_photo(photos):
    def at(*box):
        found = op.DetectedObject(index=0, class_id=0, score=0.9, bbox=op.BBox(*box))
        return op.operator(lambda _: [found])

    (labels := photos.with_name("labels")).mkdir()
    for photo in photos.iterdir():
        (labels / f"{photo.stem}.txt").write_text("0 0.625 0.875 0.25 0.25")
    cascade = op.seq(at(0.5, 0.5, 1, 1), op.for_each("faces", at(0, 0.5, 0.5, 1)))
    assert runtime.evaluate(cascade, photos, stage="faces").scores["model"]["mAP"] == pytest.approx(
        100
    )
