"""YOLOv8n through the OAAX library against the same float-in, float-out calls from Python."""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from common import YOLOV8N, full_hd_frames, machine, use_threads

from axfuse.oaax.libraries import build_libraries, compile_c
from axfuse.runtime import op

FRAMES, IN_FLIGHT = 64, 6


def per_second(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return FRAMES / (time.perf_counter() - start)


def compare(folder: str, scratch: Path, rounds: int) -> None:
    kept = Path(folder, f"{YOLOV8N.name}.axm")
    model = (op.load(kept) if kept.exists() else YOLOV8N.build(folder)).optimized()
    frame = YOLOV8N.prepare(full_hd_frames(1)[0])
    library, program = build_libraries(scratch)[1], scratch / "host"
    defines = f"-DSIZE={YOLOV8N.size}", f'-DINPUT="{model.signature.names[0]}"'
    compile_c(Path(__file__).with_suffix(".c"), library, "-o", program, *defines)

    def calls() -> None:
        for _ in range(FRAMES):
            model(frame)

    with subprocess.Popen([program, kept], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        host.stdin.write(frame.tobytes())

        def from_c(in_flight: int) -> float:
            host.stdin.write(f"{FRAMES} {in_flight}\n".encode())
            host.stdin.flush()
            return float(host.stdout.readline())

        runners = {
            "Python, one call after another": lambda: per_second(calls),
            "Python, `batch`": lambda: per_second(lambda: model.batch([frame] * FRAMES)),
            "The library, one request at a time": lambda: from_c(1),
            f"The library, {IN_FLIGHT} requests in flight": lambda: from_c(IN_FLIGHT),
        }
        # They take turns, so that drift hits all alike. The first round warms up.
        measured = [[run() for run in runners.values()] for _ in range(1 + rounds)][1:]
    rates = list(map(statistics.median, zip(*measured, strict=True)))
    print("| YOLOv8n, two CPUs | Frames a second | Share of the first row |\n|---|---|---|")
    for name, rate in zip(runners, rates, strict=True):
        print(f"| {name} | {rate:.1f} | {rate / rates[0]:.0%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", metavar="FOLDER", help="where YOLOv8n is kept and reused")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print(machine(), end="\n\n")
    use_threads(2)
    with tempfile.TemporaryDirectory() as scratch:
        compare(arguments.keep or scratch, Path(scratch), arguments.rounds)
