import os
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest

from axfuse import compiler, passes
from axfuse.compiler import CompileError, CompilerConfig
from axfuse.ir.dialects.tensor.pointwise import Relu, Tanh
from axfuse.runtime import op
from support.networks import Network, run_float, run_reference

SHAPE = (1, 3, 16, 16)
SAMPLES = np.random.default_rng(1).uniform(0, 1, (3, *SHAPE)).astype(np.float32)


def classifier(shape=SHAPE):
    net = Network(x=shape)
    x = net.Relu(net.conv("x", 3, 16, name="stem"))
    return net.model(net.Softmax(net.conv(x, 16, 8, name="head"), axis=1, name="scores"))


@pytest.fixture
def built(tmp_path):
    """The bytes that `build` writes."""

    def build(calibration, model=None, preprocess=None, **settings):
        path, config = tmp_path / "out.axm", CompilerConfig(**settings)
        arguments = {"calibration": calibration, "preprocess": preprocess, "config": config}
        return compiler.build(model or classifier(), path, **arguments).read_bytes()

    return build


@pytest.mark.parametrize("archive", [True, False])
def test_the_two_halves_agree_with_the_file(tmp_path, archive):
    quantized = compiler.quantize(classifier(), SAMPLES, CompilerConfig(model_name="small"))
    config = CompilerConfig(
        output_axm_format=archive,
        model_metadata={"by": "me"},
        aipu_cores_used=2,
        resources_used=0.5,
    )
    path = compiler.compile(quantized, config, tmp_path / "new")
    assert path == tmp_path / "new" / "small.axm"
    assert path.is_file() == archive
    result = quantized(SAMPLES[0])
    np.testing.assert_array_equal(result, op.load(path)(SAMPLES[0]))
    np.testing.assert_array_equal(result, run_reference(quantized, SAMPLES[0])[0])
    np.testing.assert_allclose(result, run_float(classifier(), SAMPLES[0])[0], atol=0.01)
    saved = op.load(path).model
    assert saved.metadata["by"] == "me"
    settings = {"target": "emulator", "aipu_cores_used": 2, "resources_used": 0.5}
    assert saved.compilation.items() >= settings.items()


def test_every_form_of_the_same_data_gives_the_same_file(built, tmp_path):
    (folder := tmp_path / "arrays").mkdir()
    for index, x in enumerate(SAMPLES):
        np.save(folder / f"{index}.npy", x)

    def one_buffer():
        buffer = np.empty(SHAPE, np.float32)
        for buffer[:] in SAMPLES:
            yield buffer

    files, expected = sorted(folder.iterdir()), built(SAMPLES)
    forms = [folder, files, one_buffer(), SAMPLES[:, 0], zip(SAMPLES), [{"x": x} for x in SAMPLES]]
    assert [built(form) == expected for form in forms] == [True] * len(forms)
    assert built(files, preprocess=np.load) == expected
    assert built([(x, "label") for x in SAMPLES], preprocess=lambda pair: pair[0]) == expected


def test_a_folder_of_photos(built, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    photos = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)
    for index, photo in enumerate(photos):
        cv2.imwrite(str(folder / f"{index}.png"), photo)
    (folder / "labels.txt").write_text("not a photo")
    prepare = op.seq(op.color_convert("RGB"), op.to_tensor())
    tensors = photos[..., ::-1].transpose(0, 3, 1, 2) / np.float32(255)
    assert built(folder, preprocess=prepare) == built(tensors)
    (folder / "torn.jpg").write_bytes(b"\xff\xd8")
    with pytest.raises(CompileError, match=r"torn\.jpg"):
        built(folder, preprocess=prepare)


def test_dynamic_sizes_are_fixed_in_three_ways(built):
    model, expected = classifier(("n", 3, "h", "w")), built(SAMPLES)
    assert built(iter(SAMPLES), model) == expected
    assert built(SAMPLES, model, input_shapes={"x": SHAPE}) == expected
    assert built(SAMPLES, model, sample_inputs=[SAMPLES[0]]) == expected
    with pytest.raises(CompileError, match="sample_inputs"):
        built(SAMPLES, model, input_shapes={"x": (1, 3, 8, 8)}, sample_inputs=[SAMPLES[0]])


def test_single_samples_fill_a_larger_batch():
    model = classifier((2, *SHAPE[1:]))
    quantized, batch = compiler.quantize(model, SAMPLES), SAMPLES[1:, 0]
    np.testing.assert_allclose(quantized(batch), run_float(model, batch)[0], atol=0.01)


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        ([], "empty"),
        (None, "folder or an iterable"),
        ("no/such/folder", "no folder"),
        (["missing.npy"], r"missing\.npy"),
        ({"x": SAMPLES[0]}, "in a list"),
        ([SAMPLES[0], SAMPLES[1, :, :2]], r"sample 1 .*\[1,2,16,16\]"),
        ([SAMPLES[0].astype(float)], "sample 0 .*float64"),
        ([(SAMPLES[0], 7)], "sample 0 .*Drop labels"),
        ([{"y": SAMPLES[0]}], "sample 0 .*'y'"),
    ],
)
def test_bad_calibration_harms_no_file(built, tmp_path, calibration, message):
    before = built(SAMPLES)
    with pytest.raises(CompileError, match=message):
        built(calibration)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_the_output_is_checked_before_any_sample_is_read(tmp_path):
    onnx.save(classifier(), source := tmp_path / "model.onnx")
    samples = iter(SAMPLES)
    for output in (tmp_path, source, source / "out.axm"):
        with pytest.raises(CompileError, match=output.name):
            compiler.build(source, output, calibration=samples)
    assert len(list(samples)) == len(SAMPLES)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model_name", "../up"),
        ("target", "gpu"),
        ("input_shapes", {"x": (1, 3, -1, 8)}),
        ("sample_inputs", "one.npy"),
        ("keep_on_host", "stem"),
        ("effort", "extreme"),
        ("passes", [3]),
        ("model_metadata", {"classes": 80}),
        ("output_axm_format", "zip"),
        ("aipu_cores_used", 5),
        ("resources_used", 0),
    ],
)
def test_a_bad_setting_is_refused(key, value):
    with pytest.raises(CompileError, match=key):
        CompilerConfig(**{key: value})


def test_compile_refuses_what_comes_too_late(tmp_path):
    config = CompilerConfig(input_shapes={"x": SHAPE}, sample_inputs=[SAMPLES[0]])
    quantized = compiler.quantize(classifier(), SAMPLES, config)
    assert compiler.compile(quantized, config, tmp_path).is_file()
    with pytest.raises(CompileError, match="keep_on_host"):
        compiler.compile(quantized, replace(config, keep_on_host=["stem"]), tmp_path)
    with pytest.raises(CompileError, match="quantize"):
        compiler.compile(classifier())


def test_check_says_what_runs_where():
    report = compiler.check(classifier(), CompilerConfig(keep_on_host=["st*"]))
    assert report.segments == 1
    assert report.device_mac_share == pytest.approx(16 * 8 / (16 * 8 + 3 * 16))
    for words in ("72.7%", "preamble", "'stem'", "keep_on_host", "postamble", "'scores'"):
        assert words in str(report)


def test_a_model_with_nothing_for_the_device_warns():
    net = Network(x=SHAPE)
    model = net.model(net.Softmax("x"))
    with pytest.warns(UserWarning, match="nothing"):
        quantized = compiler.quantize(model, SAMPLES)
    np.testing.assert_allclose(quantized(SAMPLES[0]), run_float(model, SAMPLES[0])[0], atol=1e-6)


def test_users_passes_run_before_the_partition():
    @passes.fusion(Relu)
    def soften(relu):
        return Tanh()

    quantized = compiler.quantize(classifier(), SAMPLES, CompilerConfig(passes=[soften]))
    softened = classifier()
    softened.graph.node[1].op_type = "Tanh"
    np.testing.assert_allclose(quantized(SAMPLES[0]), run_float(softened, SAMPLES[0])[0], atol=0.01)


def test_the_bytes_depend_on_neither_process_nor_threads(tmp_path):
    net = Network(x=(1, 3, 48, 48))
    x = net.conv(net.Softmax(net.conv(net.Relu(net.conv("x", 3, 70)), 70, 70), axis=2), 70, 9)
    onnx.save(net.model(x), tmp_path / "model.onnx")
    np.save(tmp_path / "samples.npy", np.array(net.samples(5))[:, 0])
    script = (
        "import sys, numpy; from axfuse import compiler; "
        "compiler.build('model.onnx', sys.argv[1], calibration=numpy.load('samples.npy'))"
    )
    for number in "13":
        settings = os.environ | {"AXFUSE_THREADS": number, "PYTHONHASHSEED": number}
        command = [sys.executable, "-c", script, number]
        subprocess.run(command, cwd=tmp_path, env=settings, check=True)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()
