"""Each detector from the command line to boxes, and its agreement with the float model."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import CALIBRATION, DATA


def axfuse(*arguments: object) -> str:
    command = [Path(sys.executable).with_name("axfuse"), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def agreement(source: Path, preset: str | None) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        package, chosen = Path(scratch, "detector.axe"), ("--preset", preset) if preset else ()
        axfuse("compile", source, "--images", CALIBRATION, "-o", package, *chosen)
        photos = DATA / "images/coco/val"
        report = axfuse("eval", package, "--images", photos, "--against", source, "--json")
    return float(json.loads(report)["agreement"])


if __name__ == "__main__":
    usual = [DATA / f"models/{name}.onnx" for name in ("yolov5n", "fastestdet", "yunet_n")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, default=usual, help=".onnx files")
    parser.add_argument("--preset", help="for models that need one")
    arguments = parser.parse_args()
    for model in arguments.models:
        print(f"{model.stem}: agreement {agreement(model, arguments.preset):.1f}")
