"""Slips in a call to `build` that would otherwise do harm in silence."""

import shutil

import pytest

from axfuse import compiler
from axfuse.cli.demo.command import MODEL, SIZE
from axfuse.cli.demo.scenes import draw_scene
from axfuse.cli.presets import Preset, preprocessing
from axfuse.runtime import op


def build(output, calibration):
    prepare = preprocessing(Preset.ultralytics, SIZE, SIZE)
    return compiler.build(MODEL, output, calibration=calibration, preprocess=prepare)


def test_the_rows_of_one_image_are_not_taken_for_samples(tmp_path):
    image = draw_scene(0).image
    with pytest.raises(compiler.CompileError, match="one image; put it in a list"):
        build(tmp_path / "m.axm", image)
    stacked = op.load(build(tmp_path / "m.axm", image[None]))
    assert stacked.model.compilation["calibration_samples"] == 1


def test_only_a_compiled_model_is_replaced(demo_axm, tmp_path):
    scenes = [draw_scene(0).image]
    other = shutil.copy(MODEL, tmp_path / "other.onnx")
    with pytest.raises(compiler.CompileError, match="exists and is not a compiled model"):
        build(other, scenes)
    assert other.read_bytes() == MODEL.read_bytes()
    rebuilt = op.load(build(shutil.copy(demo_axm, tmp_path / "model.bin"), scenes))
    assert rebuilt.model.compilation["calibration_samples"] == 1
