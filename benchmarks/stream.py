"""`stream` on two CPUs against one thread, and its resident memory over 10,000 frames."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterable
from itertools import cycle, islice
from pathlib import Path

import psutil
from common import YOLOV8N, full_hd_frames, machine, use_threads

from axfuse.cli.demo.command import SIZE, compile_demo
from axfuse.cli.demo.scenes import Shape, draw_scene
from axfuse.cli.presets import Preset, preprocessing
from axfuse.runtime import op

ROUNDS, FRAMES_PER_ROUND = 7, 96
LONG_RUN = 10_000


def per_second(results: Iterable[object]) -> float:
    start = time.perf_counter()
    return sum(1 for _ in results) / (time.perf_counter() - start)


def throughput(folder: str) -> None:
    kept = Path(folder, f"{YOLOV8N.name}.axm")
    model = op.load(kept) if kept.exists() else YOLOV8N.build(folder)
    pipeline = YOLOV8N.objects(model).optimized("cpu")
    frames = list(islice(cycle(full_hd_frames()), FRAMES_PER_ROUND))
    rounds = []
    for _ in range(1 + ROUNDS):  # They take turns, so that drift hits both alike.
        use_threads(1)
        alone = per_second(map(pipeline, frames))
        use_threads(2)
        rounds.append((alone, per_second(pipeline.stream(frames))))
    alone, streamed = map(statistics.median, zip(*rounds[1:], strict=True))
    print("| YOLOv8n, 1080p | One thread | `stream`, two CPUs | Ratio |\n|---|---|---|---|")
    print(f"| Frames a second | {alone:.1f} | {streamed:.1f} | {streamed / alone:.2f} |\n")


def memory(folder: str) -> None:
    use_threads(2)
    pipeline = op.seq(
        preprocessing(Preset.ultralytics, SIZE, SIZE),
        op.load(compile_demo(Path(folder, "shapes.axm"))),
        op.decode_detections("yolov8", len(Shape)),
        op.nms(),
        op.to_image_space(),
        op.ax_detection(Shape),
    ).optimized("cpu")
    scenes = [draw_scene(seed).image for seed in range(8)]
    # Each frame is a new array, so that holding on to any would show.
    frames = (scene.copy() for scene in islice(cycle(scenes), LONG_RUN))
    print("| Frames | Resident memory |\n|---|---|")
    for count, _ in enumerate(pipeline.stream(frames), 1):
        if count in (100, 1000) or count % 2500 == 0:
            print(f"| {count:,} | {psutil.Process().memory_info().rss / 2**20:.1f} MiB |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("throughput", "memory"))
    parser.add_argument("--keep", metavar="FOLDER", help="where YOLOv8n is kept and reused")
    arguments = parser.parse_args()
    print(machine(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "memory":
            throughput(arguments.keep or scratch)
        if arguments.only != "throughput":
            memory(scratch)
