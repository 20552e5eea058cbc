"""Four 720p H.264 videos at once against one, on two CPUs and with their decoding."""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from common import YOLOV8N, full_hd_frames, machine, use_threads

from axfuse.cli.demo.command import SIZE, compile_demo
from axfuse.cli.demo.scenes import Shape
from axfuse.cli.presets import Preset, preprocessing
from axfuse.runtime import cv, op, scheduler
from axfuse.runtime.video.encoding import video_writer

CAMERAS, FPS = 4, 25


def panning(path: Path, frames: int) -> Path:
    photo = cv2.resize(full_hd_frames(1)[0], (1280, 720))
    with video_writer(path, FPS) as write:
        for number in range(frames):
            write(np.roll(photo, 4 * number, 1), number * 1_000_000 // FPS)
    return path


def run(pipelines: list[op.Seq], video: Path) -> tuple[float, float, float]:
    """Frames a second, the same by CPU time, and the slowest stream's progress when one ends."""
    start, cpu = time.perf_counter(), time.process_time()
    streams = [pipeline.stream(cv.create_source(video)) for pipeline in pipelines]
    counts, slowest = Counter(dict.fromkeys(range(len(streams)), 0)), None
    if len(streams) == 1:
        counts[0], slowest = sum(1 for _ in streams[0]), 1.0
    else:
        for index, image, _ in scheduler.current().as_available(streams):
            counts[index] += image is not None
            if image is None and slowest is None:
                slowest = min(counts.values()) / counts[index]
    total = counts.total()
    return total / (time.perf_counter() - start), total / (time.process_time() - cpu), slowest


def compare(name: str, pipeline: op.Seq, frames: int, rounds: int, folder: str) -> None:
    short = panning(Path(folder, "short.mp4"), frames)
    long = panning(Path(folder, "long.mp4"), CAMERAS * frames)
    copies = [pipeline.optimized("cpu") for _ in range(CAMERAS)]
    for copy in copies:
        copy(full_hd_frames(1)[0])
    # They take turns, so that drift hits both alike.
    pairs = [(run(copies[:1], long), run(copies, short)) for _ in range(rounds)]
    by_clock, by_cpu = (statistics.median(b[i] / a[i] for a, b in pairs) for i in (0, 1))
    alone, slowest = statistics.median(a[0] for a, _ in pairs), min(b[2] for _, b in pairs)
    print(f"| {name} | {alone:.1f} | {by_clock:.0%} | {by_cpu:.0%} | {slowest:.0%} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", metavar="FOLDER", help="where the models are kept and reused")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    use_threads(2)
    print(machine(), end="\n\n")
    print("| Model | One stream, frames a second | Four streams | By CPU time | Slowest stream |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or scratch
        yolo, demo = Path(folder, f"{YOLOV8N.name}.axm"), Path(folder, "shapes.axm")
        model = op.load(yolo) if yolo.exists() else YOLOV8N.build(folder)
        compare("YOLOv8n", YOLOV8N.objects(model), 30, arguments.rounds, scratch)
        small = op.seq(
            preprocessing(Preset.ultralytics, SIZE, SIZE),
            op.load(demo if demo.exists() else compile_demo(demo)),
            op.decode_detections("yolov8", len(Shape)),
            op.nms(),
            op.to_image_space(),
            op.ax_detection(Shape),
        )
        compare("The demo's", small, 100, arguments.rounds, scratch)
