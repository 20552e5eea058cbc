"""`--plugin`, `--outputs`, `--explain` and `--dump-ir`."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnx_graphsurgeon as gs

from axfuse.cli.demo.scenes import draw_scene
from axfuse.runtime import op
from support.commands import axfuse

EXAMPLES = Path(__file__).parents[2] / "examples"

TAGGING = """
from dataclasses import dataclass
from axfuse import passes
from axfuse.runtime import op

@dataclass
class Tagged(op.Classification):
    tag: str = "none"

class Tag(op.Operator):
    tag: str

    def __call__(self, _):
        return [Tagged(1, 0.5, tag=self.tag)]

FUSIONS = [passes.fusion(Tag, Tag)(lambda first, second: Tag("fused"))]
if __name__ == "__main__":
    op.seq(op.to_tensor(), Tag("a"), Tag("b")).save_axe("tag.axe")
"""


def test_the_example_passes_work_as_a_plugin(tmp_path, capsys):
    plugin, model = EXAMPLES / "model_passes.py", tmp_path / "model.onnx"
    example = runpy.run_path(plugin)
    example["test_passes"]()
    onnx.save(gs.export_onnx(example["example_model"](), do_type_check=False), model)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(1, 16, 32, 32)).astype("f"))
    assert "MySwish" in axfuse("check", model)
    flags = "--plugin", plugin, "--explain", "--json", "--dump-ir", tmp_path / "ir"
    assert axfuse("check", model, *flags) == 0
    assert json.loads(capsys.readouterr().out)["segments"] == 1
    assert axfuse("compile", model, "--images", tmp_path, "-o", tmp_path / "m.axm", *flags) == 0
    fired = {x.split()[0] for x in json.loads(capsys.readouterr().out)["rules"] if "fired" in x}
    assert fired >= {"replace_my_swish", "merge_repvgg", "soft_shrink"}
    assert list((tmp_path / "ir").glob("*lower.ir.txt"))


def test_yolov8_is_cut_at_its_heads(shared, tmp_path):
    heads = runpy.run_path(EXAMPLES / "cut_outputs.py")["HEADS"]
    photo, output = tmp_path / "photo.png", tmp_path / "heads.axm"
    cv2.imwrite(photo, draw_scene(0).image)
    flags = "--images", tmp_path, "-o", output, "--outputs", ",".join(heads)
    assert axfuse("compile", shared / "models/yolov8n.onnx", *flags) == 0
    shapes = [y.type.shape for y in op.load(output).model.graph.outputs]
    assert shapes == [(1, channels, side, side) for side in (80, 40, 20) for channels in (64, 80)]
    assert axfuse("run", output, photo) == 0


def test_a_package_with_own_operators_runs_with_their_plugin(tmp_path):
    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "tagging.py").write_text(TAGGING)
    cv2.imwrite(tmp_path / "photo.png", draw_scene(0).image)
    python("tagging.py").check_returncode()
    run = "-Pc", "from axfuse.cli.main import main; main()", "run", "tag.axe", "photo.png", "--json"
    assert "--plugin" in python(*run).stderr
    assert '"tag": "fused"' in python(*run, "--plugin", "tagging").stdout


def test_a_broken_plugin_is_named(tmp_path):
    assert "no file" in axfuse("check", "m.onnx", "--plugin", tmp_path / "absent.py")
    for name, text, cause in [("crash", "1 / 0", "ZeroDivision"), ("json", "PASSES = 3", "PASSES")]:
        (tmp_path / f"{name}.py").write_text(text)
        assert cause in axfuse("check", "m.onnx", "--plugin", tmp_path / f"{name}.py")
