"""Frame to results, against onnxruntime and OpenVINO at their best, all in one run."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import layers
import numpy as np
import peers
from accuracy import IOU, THRESHOLD, TRUTH_FROM, in_pixels, mean_average_precision
from common import (
    CALIBRATION,
    DETECTORS,
    IMAGENET,
    NETWORKS,
    PREPARE_IMAGENET,
    YOLOV8N,
    build,
    exported_resnet18,
    full_hd_frames,
    machine,
    median_times,
    use_threads,
    validation_photos,
)

from axfuse import compiler
from axfuse.ir.dialects.device.boundary import DeviceSegment
from axfuse.ir.types import Array
from axfuse.runtime import op
from axfuse.runtime.emulator.microkernels.dot import dot_of
from axfuse.runtime.image_files import find_images, read_image
from axfuse.runtime.jit.isa import ISAS

Runner = Callable[[Array], Any]
FLOAT = "onnxruntime float"


class Comparison:
    """One model, in the form that each runtime takes. Files already in `folder` are reused."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.detector, self.network = name, DETECTORS.get(name), NETWORKS.get(name)
        known = self.detector or self.network
        source = known.source if known else folder / "resnet18.onnx"
        source = source if source.exists() else exported_resnet18(str(folder))
        self.prepare = known.prepare if known else PREPARE_IMAGENET
        photos = CALIBRATION if known else IMAGENET / "calibration"
        self.axm = folder / f"{name}.axm"
        self.files = {
            FLOAT: source,
            "onnxruntime int8": folder / f"{name}-qdq.onnx",
            "OpenVINO float": source,
            "OpenVINO int8": folder / f"{name}-nncf.xml",
        }
        if not self.axm.exists():
            build(source, self.axm, photos, self.prepare)
        if not all(path.exists() for path in self.files.values()):
            self._quantize_for_peers(source, photos)
        self.model = op.load(self.axm)

    def _quantize_for_peers(self, source: Path, photos: Path) -> None:
        samples = [np.asarray(self.prepare(photo))[None] for photo in find_images(photos)]
        last = compiler.check(source).partition.graph.nodes[-1].operator
        tail = [x.operator.name for x in last.graph.nodes] if last.name == "postamble" else []
        peers.quantize_for_onnxruntime(
            source, self.files["onnxruntime int8"], samples, tail, _multiplies_bytes()
        )
        peers.quantize_for_openvino(source, self.files["OpenVINO int8"], samples, tail)

    def ours(self, *thresholds: float) -> op.Seq:
        if self.detector:
            return self.detector.objects(self.model, *thresholds).optimized()
        ranking = () if self.network else (op.softmax(), op.top_k(5), op.ax_classification())
        return op.seq(self.prepare, self.model, *ranking).optimized()

    def peer(self, name: str, threads: int, *thresholds: float) -> Runner:
        engine = peers.ENGINES[name.split()[0]](self.files[name], threads)
        if detector := self.detector:
            return peers.detector(engine, detector.size, "yolox" in detector.algo, *thresholds)
        if network := self.network:
            return peers.network(engine, network.size, network.color == "RGB")
        return peers.classifier(engine)

    def frames(self) -> list[Array]:
        if self.detector or self.network:
            return full_hd_frames()
        return [np.asarray(read_image(x)) for x in find_images(IMAGENET / "val")[:8]]

    def runners(self, threads: int, *thresholds: float) -> dict[str, Runner]:
        use_threads(threads)
        others = {name: self.peer(name, threads, *thresholds) for name in self.files}
        return others | {"axfuse": self.ours(*thresholds)}


def _multiplies_bytes() -> bool:
    return any(isa.runs_here and dot_of(isa).group == 4 for isa in ISAS.values())


def one_thread(comparison: Comparison, rounds: int) -> None:
    _print("one thread", median_times(comparison.runners(1), comparison.frames(), rounds))


def worst_case(comparison: Comparison, rounds: int) -> None:
    """A square frame has no border, and at this threshold a large share of the anchors survive."""
    if comparison.detector is YOLOV8N:
        frames = [cv2.resize(frame, (1080, 1080)) for frame in comparison.frames()]
        times = median_times(comparison.runners(1, THRESHOLD), frames, rounds)
        _print(f"one thread, square frames, threshold {THRESHOLD}", times)


def latency(comparison: Comparison, rounds: int) -> None:
    _print("two threads, latency", median_times(comparison.runners(2), comparison.frames(), rounds))


def throughput(comparison: Comparison, rounds: int) -> None:
    frames = comparison.frames()

    def in_pairs(name: str) -> Runner:
        """Each of two threads has a one-thread model of its own, and half of the frames."""
        pair = [comparison.peer(name, 1) for _ in range(2)]
        return lambda batch: list(pool.map(lambda i: list(map(pair[i], batch[i::2])), (0, 1)))

    use_threads(2)
    with ThreadPoolExecutor(2) as pool:
        runners = {name: in_pairs(name) for name in comparison.files} | {
            "axfuse": comparison.ours().batch
        }
        times = median_times(runners, [frames], rounds)  # type: ignore[list-item]
    _print("two threads, throughput", {name: total / len(frames) for name, total in times.items()})


def _print(title: str, times: Mapping[str, float]) -> None:
    best = min((name for name in times if name != "axfuse"), key=times.__getitem__)
    print(f"  {title}: {times[best] / times['axfuse']:.2f}x {best}, the fastest peer; ", end="")
    print(f"{times[FLOAT] / times['axfuse']:.2f}x {FLOAT}")
    print("    ms: " + ", ".join(f"{name} {ms:.1f}" for name, ms in times.items()), flush=True)


def agreement(comparison: Comparison, rounds: int) -> None:
    """With the float model on onnxruntime."""
    if comparison.network:
        return
    photos = validation_photos() if comparison.detector else find_images(IMAGENET / "val")
    images = list(map(read_image, photos))
    names = [name for name in comparison.files if name != "OpenVINO float"]
    found = {name: list(map(comparison.peer(name, 2, THRESHOLD, IOU), images)) for name in names}
    truth = found.pop(FLOAT)
    if detector := comparison.detector:
        ours = op.seq(
            detector.rows(comparison.model, THRESHOLD, IOU), op.to_image_space()
        ).optimized()
        found["axfuse"] = list(map(in_pixels, ours.batch(images), images))
        score = partial(mean_average_precision, [x[x[:, 4] > TRUTH_FROM] for x in truth])
        scores = {name: score(rows) for name, rows in found.items()}
    else:
        best = {name: [classes[0] for _, classes in results] for name, results in found.items()}
        best["axfuse"] = [results[0].class_id for results in comparison.ours().batch(images)]
        expected = np.array([classes[0] for _, classes in truth])
        scores = {name: 100 * np.mean(expected == classes) for name, classes in best.items()}
    print("  agreement: " + ", ".join(f"{name} {x:.1f}" for name, x in scores.items()), flush=True)


def start(comparison: Comparison, rounds: int) -> None:
    """From loading to the first result, and peak memory, each in a new process."""
    if comparison.detector is not YOLOV8N:
        return
    with tempfile.TemporaryDirectory() as folder:
        np.save(frame := f"{folder}/frame.npy", comparison.frames()[0])
        settings = os.environ | {"AXFUSE_THREADS": "1", "AXFUSE_CACHE_DIR": folder}
        models = {"axfuse, cold cache": comparison.axm, "axfuse": comparison.axm} | comparison.files
        script = Path(__file__).with_name("first_result.py")
        runs: dict[str, list[list[str]]] = {name: [] for name in models}
        cold, *warm = models
        for name in [cold, *warm * rounds]:
            command = [sys.executable, script, name.split()[0].strip(","), models[name], frame]
            runs[name].append(subprocess.check_output(command, env=settings, text=True).split())
    for name, figures in runs.items():
        seconds, megabytes = np.median(np.array(figures, float), axis=0)
        print(f"  {name}: first result in {seconds:.2f} s, peak {megabytes:.0f} MB", flush=True)


def by_layer(comparison: Comparison, rounds: int) -> None:
    use_threads(1)
    for step in comparison.model.operators:
        if isinstance(step, DeviceSegment):
            layers.report(step)


PARTS = {
    "one": one_thread,
    "worst": worst_case,
    "latency": latency,
    "throughput": throughput,
    "start": start,
    "agreement": agreement,
    "layers": by_layer,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    every_model = [*DETECTORS, "resnet18", *NETWORKS]
    parser.add_argument("models", nargs="*", default=every_model, help="default: all")
    parser.add_argument("--only", nargs="*", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=5, help="turns for each runtime, of 8 frames")
    parser.add_argument(
        "--keep", metavar="FOLDER", help="where quantized models are kept and reused"
    )
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for model in arguments.models:
            comparison = Comparison(model, Path(arguments.keep or scratch))
            print(model)
            for part in arguments.only:
                PARTS[part](comparison, arguments.rounds)
