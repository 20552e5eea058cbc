import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from axfuse.cli.demo.command import MODEL
from axfuse.cli.demo.scenes import draw_scene
from axfuse.runtime import Postamble, op
from support.pipelines import detector

RECEIVER = """
import pickle, sys
pipelines, image = pickle.load(sys.stdin.buffer)
pickle.dump([(p(image), p.is_optimized) for p in pipelines], sys.stdout.buffer)
"""


def assert_travels(pipelines, folder, image):
    """Each of them, fused and not, and from a package, runs elsewhere once its files are gone."""
    packages = [p.save_axe(folder / f"{i}.axe") for i, p in enumerate(pipelines)]
    pipelines = [*pipelines, *(op.load(x, trust=True) for x in packages)]
    pipelines += [p.optimized("cpu") for p in pipelines]
    expected = [(p(image), p.is_optimized) for p in pipelines]
    assert all(result.size for result, _ in expected)
    shutil.rmtree(folder)
    sent = pickle.dumps((pipelines, image))
    done = subprocess.run([sys.executable, "-c", RECEIVER], input=sent, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    np.testing.assert_equal(pickle.loads(done.stdout), expected)


def test_compiled_and_onnx_models_travel_by_content(demo_axm, tmp_path):
    compiled, source = (shutil.copy(x, tmp_path) for x in (demo_axm, MODEL))
    tail = Postamble(fused_kernel="UltralyticsYoloPostamble", num_classes=3, dfl_bins=8)
    tailed = op.load(compiled, using_postamble=tail)
    models = op.load(compiled), tailed, op.onnx_model(source)
    assert_travels(list(map(detector, models)), tmp_path, draw_scene(4).image)


@pytest.mark.filterwarnings("ignore:.*trust=True")
def test_a_pytorch_program_travels_by_content(tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    x = torch.rand(1, 4)
    torch.export.save(torch.export.export(torch.nn.Linear(4, 2), (x,)), tmp_path / "m.pt2")
    assert_travels([op.seq(op.pt2_model(tmp_path / "m.pt2"))], tmp_path, x.numpy())


def test_a_pickle_is_as_large_as_the_file_even_after_a_run(demo_axm):
    fused = detector(op.load(demo_axm)).optimized("cpu")
    fused(draw_scene(4).image)
    assert len(pickle.dumps(fused)) == pytest.approx(demo_axm.stat().st_size, rel=0.05)


def test_unpickled_models_share_their_weights(demo_axm):
    for model, weights in [(op.load(demo_axm), "model"), (op.onnx_model(MODEL), "content")]:
        copies = [pickle.loads(pickle.dumps(model)) for _ in range(3)]
        assert {id(getattr(x, weights)) for x in copies} == {id(getattr(model, weights))}
