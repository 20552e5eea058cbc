"""What the benchmarks share: the models, the photos, and interleaved timing."""

import os
import platform
import runpy
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2

from axfuse import compiler
from axfuse.cli.presets import Preset, preprocessing
from axfuse.ir.types import Array
from axfuse.runtime import op
from axfuse.runtime.image_files import find_images, read_image
from axfuse.runtime.jit.isa import select_isa

DATA = Path(os.environ.get("AXFUSE_TEST_DATA", Path(__file__).parents[2] / "shared"))
if not (DATA / "models").is_dir():
    sys.exit("set AXFUSE_TEST_DATA to a folder laid out as docs/benchmarks.md describes")
CALIBRATION = DATA / "images/coco/calibration"


def build(source: Path, output: Path, photos: Path, prepare: op.Seq) -> op.Operator:
    config = compiler.CompilerConfig(effort=os.environ.get("AXFUSE_BENCH_EFFORT", "default"))
    compiler.build(source, output, calibration=photos, preprocess=prepare, config=config)
    return op.load(output)


@dataclass(frozen=True)
class Detector:
    name: str
    size: int
    preset: Preset
    algo: str

    @property
    def source(self) -> Path:
        return DATA / "models" / f"{self.name}.onnx"

    @property
    def prepare(self) -> op.Seq:
        return preprocessing(self.preset, self.size, self.size)

    def build(self, folder: str) -> op.Operator:
        output = Path(folder, f"{self.name}.axm")
        return build(self.source, output, CALIBRATION, self.prepare)

    def rows(self, model: op.Operator, threshold: float = 0.25, iou: float = 0.45) -> op.Seq:
        decode = op.decode_detections(self.algo, 80, threshold)
        return op.seq(self.prepare, model, decode, op.nms(iou))

    def objects(self, model: op.Operator, *thresholds: float) -> op.Seq:
        rows = self.rows(model, *thresholds)
        return op.seq(rows, op.to_image_space(), op.ax_detection(op.CocoClasses))


YOLOV8N = Detector("yolov8n", 640, Preset.ultralytics, "yolov8")
YOLOX_NANO = Detector("yolox_nano", 416, Preset.yolox, "yolox_raw")
YOLO11N = Detector("yolo11n", 320, Preset.ultralytics, "yolov8")
DETECTORS = {x.name: x for x in (YOLOV8N, YOLOX_NANO, YOLO11N)}


@dataclass(frozen=True)
class Network:
    """A model that is timed up to its own output. It takes the whole frame, scaled to 0..1."""

    name: str
    size: int
    color: str

    @property
    def source(self) -> Path:
        return DATA / "models" / f"{self.name}.onnx"

    @property
    def prepare(self) -> op.Seq:
        resize = op.resize(width=self.size, height=self.size)
        return op.seq(op.color_convert(self.color, "BGR"), resize, op.to_tensor())


NETWORKS = {
    x.name: x for x in (Network("fastestdet", 352, "BGR"), Network("deeplab_mnv2", 513, "RGB"))
}

IMAGENET = DATA / "images/imagenet"
PREPARE_IMAGENET = op.seq(
    op.color_convert("RGB", "BGR"),
    op.resize(size=256),
    op.center_crop(224),
    op.to_tensor(),
    op.normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
)


def exported_resnet18(folder: str) -> Path:
    import torch

    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/resnet18.py"))
    path, blank = Path(folder, "resnet18.onnx"), torch.zeros(1, 3, 224, 224)
    torch.onnx.export(example["pretrained_resnet18"](), (blank,), path, verbose=False)
    return path


def validation_photos() -> list[Path]:
    return find_images(DATA / "images/coco/val")


def full_hd_frames(count: int = 8) -> list[Array]:
    return [cv2.resize(read_image(x), (1920, 1080)) for x in validation_photos()[:count]]


def use_threads(count: int) -> None:
    os.environ["AXFUSE_THREADS"] = str(count)
    cv2.setNumThreads(count)


def median_times(
    runners: Mapping[str, Callable[[Any], object]],
    frames: list[Any],
    rounds: int = 8,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Median milliseconds for a frame. Runners take turns, so that drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            run(frames[-1])
            for frame in frames:
                start = clock()
                run(frame)
                times[name].append(1000 * (clock() - start))
    return {name: statistics.median(values) for name, values in times.items()}


def machine() -> str:
    from llvmlite import binding

    isa = select_isa()
    return f"{platform.machine()} {binding.get_host_cpu_name()}, {isa.name if isa else 'NumPy'}"
