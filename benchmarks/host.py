"""All the host's time for a 1080p frame on one thread, against `cv2.resize` of that frame alone."""

import statistics
import tempfile
import time

import cv2
from common import YOLOV8N, YOLOX_NANO, Detector, full_hd_frames, machine, use_threads

from axfuse.ir.types import Array
from axfuse.runtime import op, profile


def host_milliseconds(pipeline: op.Seq, frame: Array) -> float:
    """The whole call less the device, so the executor's and the profiler's own time count."""
    with profile() as times:
        start = time.perf_counter()
        pipeline(frame)
        elapsed = time.perf_counter() - start
    return 1000 * (elapsed - times.device_seconds)


def report(detector: Detector, frames: list[Array], rounds: int = 12) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = detector.build(folder)
    unfused = detector.objects(model)
    crowded = op.seq(detector.rows(model, 0.001, 0.65), op.to_image_space(), op.ax_detection())
    pipelines = {
        "unfused": unfused,
        "fused": unfused.optimized(),
        "unfused, threshold 0.001": crowded,
        "fused, threshold 0.001": crowded.optimized(),
    }
    inner = op.letterbox(detector.size, detector.size).placement((1920, 1080))[2:]
    resizes: list[float] = []
    times: dict[str, list[float]] = {name: [] for name in pipelines}
    for _ in range(rounds):
        for frame in frames:
            start = time.perf_counter()
            cv2.resize(frame, inner)
            resizes.append(1000 * (time.perf_counter() - start))
        for name, pipeline in pipelines.items():
            times[name] += [host_milliseconds(pipeline, frame) for frame in frames]
    floor = statistics.median(resizes)
    print(f"{detector.name}: cv2.resize to {inner[0]}x{inner[1]} takes {floor:.2f} ms")
    for name, values in times.items():
        median = statistics.median(values)
        print(f"  {name:<26} {median:6.2f} ms  {median / floor:5.2f}x")


if __name__ == "__main__":
    use_threads(1)
    print(machine())
    for each in (YOLOV8N, YOLOX_NANO):
        report(each, full_hd_frames())
