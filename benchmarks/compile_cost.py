"""Time and peak memory to compile YOLOv8n, against onnxruntime's quantize_static.

Both take every core.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from common import CALIBRATION, YOLOV8N

from axfuse import compiler
from axfuse.ir.types import Array
from axfuse.runtime.image_files import find_images, read_image

PHOTOS = find_images(CALIBRATION)


def with_axfuse(samples: Iterator[Array], folder: str) -> None:
    compiler.build(YOLOV8N.source, Path(folder, "model.axm"), calibration=samples)


def with_onnxruntime(samples: Iterator[Array], folder: str) -> None:
    from onnxruntime.quantization import quantize_static

    class Reader:
        def get_next(self) -> dict[str, Array] | None:
            return next(({"images": x[None]} for x in samples), None)

    quantize_static(YOLOV8N.source, Path(folder, "model.onnx"), Reader(), per_channel=True)


TOOLS = {"axfuse": with_axfuse, "onnxruntime": with_onnxruntime}


def run(tool: str, rounds: int) -> None:
    """Prints seconds and peak megabytes, which is why it needs a process of its own."""
    prepare, start = YOLOV8N.prepare, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        TOOLS[tool]((prepare(read_image(x)) for x in PHOTOS * rounds), folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(time.perf_counter() - start, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def measure(tool: str, rounds: int) -> tuple[float, float]:
    command = [sys.executable, __file__, tool, str(rounds)]
    output = subprocess.check_output(command, text=True)
    seconds, megabytes = map(float, output.split()[-2:])
    print(f"{tool}, {rounds * len(PHOTOS)} photos: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)
    return seconds, megabytes


if __name__ == "__main__":
    if sys.argv[1:]:
        run(sys.argv[1], int(sys.argv[2]))
    else:
        theirs, ours, more = measure("onnxruntime", 1), measure("axfuse", 1), measure("axfuse", 10)
        print(f"{ours[0] / theirs[0]:.1f} times onnxruntime's time")
        print(f"ten times the photos: {more[1] / ours[1] - 1:+.0%} peak memory")
