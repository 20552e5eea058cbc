import subprocess
import sys
from pathlib import Path

import pytest

from axfuse.runtime import op

FOLDER = Path(__file__).parent.parent / "examples"
RESNET = FOLDER / "resnet18.py"
SELF_CONTAINED = sorted(set(FOLDER.glob("*.py")) - {RESNET})


def run(script, folder, *arguments):
    command = [sys.executable, script, *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("script", SELF_CONTAINED, ids=lambda path: path.name)
def test_an_example_runs_in_an_empty_folder(script, tmp_path):
    assert run(script, tmp_path).stdout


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
    result = run(RESNET, tmp_path, photos / "calibration", photo)
    labels = [line.split()[1] for line in result.stdout.splitlines()]
    assert len(labels) == 5
    assert op.ImagenetClasses(int(photo.name.partition("_")[0])).name in labels
    assert not result.stderr
