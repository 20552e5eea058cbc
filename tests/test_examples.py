import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from axfuse.runtime import op

FOLDER = Path(__file__).parent.parent / "examples"
RESNET = FOLDER / "resnet18.py"
RAY = FOLDER / "ray_data.py"
SELF_CONTAINED = sorted(set(FOLDER.glob("*.py")) - {RESNET, RAY, FOLDER / "cut_outputs.py"})


def run(script, folder, *arguments):
    command = [sys.executable, script, *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("script", SELF_CONTAINED, ids=lambda path: path.name)
def test_an_example_runs_in_an_empty_folder(script, tmp_path, monkeypatch):
    if "axfuse[testing]" not in script.read_text("utf-8"):  # A plain install must then be enough.
        (tmp_path / "hypothesis.py").write_text("raise ImportError")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert run(script, tmp_path).stdout


def test_ray_gives_the_results_of_plain_calls_and_leaves_no_process(tmp_path, monkeypatch):
    pytest.importorskip("ray", reason="needs the ray extra: pip install 'axfuse[ray]'")

    monkeypatch.setenv("STARTED_BY_TEST", str(tmp_path))
    try:
        lines = run(RAY, tmp_path).stdout.splitlines()
    finally:
        started = [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("STARTED_BY_TEST") == str(tmp_path)
            and process.pid != os.getpid()
        ]
        _, left = psutil.wait_procs(started, timeout=20)
        for process in left:
            process.kill()
    assert not left
    detector, images = op.load(tmp_path / "shapes.axe"), sorted(tmp_path.glob("scenes/*.png"))
    assert len(images) == 16
    for image in images:
        assert f"{image.relative_to(tmp_path)}: {len(detector(image))} found" in lines


def test_an_unknown_ray_is_not_started(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(__version__="9.0"))
    monkeypatch.setitem(sys.modules, "ray._private", None)
    with pytest.raises(SystemExit, match=r"Ray 9\.0.*tested release"):
        runpy.run_path(RAY)["start_local_ray"]()


def test_resnet18_labels_a_photo(shared, tmp_path):
    for package in ("torch", "onnxscript", "safetensors"):
        pytest.importorskip(package)
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"needs the weights from Hugging Face: {error}")
    photos = shared.absolute() / "images" / "imagenet"
    photo = min((photos / "val").iterdir())
    (tmp_path / "few").mkdir()
    for path in sorted((photos / "calibration").iterdir())[::8]:
        shutil.copy(path, tmp_path / "few")
    result = run(RESNET, tmp_path, "few", photo)
    labels = [line.split()[1] for line in result.stdout.splitlines()]
    assert len(labels) == 5
    assert op.ImagenetClasses(int(photo.name.partition("_")[0])).name in labels
    assert not result.stderr
