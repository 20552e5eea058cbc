"""Every path may be in another encoding than UTF-8."""

import os
import pickle
import sys
from pathlib import Path

import cv2
import onnx
import pytest

from axfuse import compiler
from axfuse.cli.demo.command import MODEL
from axfuse.cli.demo.scenes import draw_scene
from axfuse.runtime import op
from support.commands import axfuse
from support.pipelines import detector, prepare
from support.videos import encode

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")

NAME = os.fsdecode(b"caf\xe9")


@pytest.fixture
def place(tmp_path):
    """A folder with a model whose weights are in a side file, and two photos."""
    (tmp_path / "plain/photos").mkdir(parents=True)
    model, path = onnx.load(str(MODEL)), tmp_path / "plain/a.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights")
    path.rename(path.with_stem(NAME))
    for seed in range(2):
        photo = cv2.imencode(".png", draw_scene(seed).image)[1]
        (tmp_path / f"plain/photos/{NAME}{seed}.png").write_bytes(photo)
    return (tmp_path / "plain").rename(tmp_path / NAME)


def test_every_command(place):
    def named(suffix):
        return place / f"{NAME}{suffix}"

    photos, model, package = place / "photos", named(".onnx"), named(".axe")
    encode(named(".mp4"), 2)
    named(".py").write_text("")
    extras = "--report", named(".html"), "--dump-ir", named("-ir"), "--plugin", named(".py")
    for arguments in [
        ("check", model),
        ("compile", model, "--images", photos, "-o", package, *extras),
        ("inspect", package),
        ("inspect", package, "--json"),
        ("run", package, photos, named(".mp4"), "--save", named("-out")),
        ("eval", package, "--images", photos, "--against", model),
    ]:
        assert axfuse(*arguments) == 0, arguments
    assert sorted(x.name for x in named("-out").iterdir()) == [
        f"{NAME}{ending}" for ending in (".mp4", "0.png", "1.png")
    ]


def test_the_python_interface(place):
    source, photo = place / f"{NAME}.onnx", place / f"photos/{NAME}0.png"
    config = compiler.CompilerConfig(model_name=NAME)
    quantized = compiler.quantize(source, place / "photos", config, prepare(160))
    compiled = compiler.compile(quantized, config, place)
    assert compiled == Path(place, f"{NAME}.axm")
    for model in (op.load(compiled), op.onnx_model(source)):
        pipeline = detector(model)
        loaded = op.load(pipeline.save_axe(place / f"{NAME}.axe", name=NAME))
        assert loaded.info()["name"] == "caf\N{REPLACEMENT CHARACTER}"
        assert (pickle.loads(pickle.dumps(loaded))(photo) == pipeline(photo)).all()
