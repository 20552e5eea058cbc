"""Transformers with default settings, against onnxruntime's and OpenVINO's int8, in one run.

The folder of models comes from `benchmarks/export trained`.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import peers
from accuracy import TRUTH_FROM, mean_average_precision
from common import (
    CALIBRATION,
    IMAGENET,
    machine,
    median_times,
    use_threads,
    validation_photos,
)

from axfuse import compiler
from axfuse.ir.dialects.device.boundary import DeviceSegment
from axfuse.ir.types import Array
from axfuse.runtime import op
from axfuse.runtime.image_files import find_images, read_image

Sample = dict[str, Array]
Outputs = Sequence[Array]
Runner = Callable[[Sample], Outputs]

CALIBRATION_SAMPLES = 32
OURS = "axfuse"


@dataclass(frozen=True)
class Case:
    """One export of a model, such as `vit-sdpa`."""

    source: Path

    @property
    def family(self) -> str:
        return self.source.stem.split("-")[0]

    def samples(self, calibration: bool, most: int) -> list[Sample]:
        """Those for calibration, or the others."""
        if self.family == "vit":
            files = find_images(IMAGENET / ("calibration" if calibration else "val"))
            return _photos(files[:: max(1, len(files) // most)][:most], 224, (0.5,) * 3, (0.5,) * 3)
        if self.family == "detr":
            files = find_images(CALIBRATION) if calibration else validation_photos()
            return _photos(files[:most], 512, peers.MEAN, peers.DEVIATION)
        arrays = dict(np.load(self.source.with_name(f"{self.family}-samples.npz")))
        names = peers.input_names(self.source)
        rows = range(len(arrays[names[0]]))
        kept = min(CALIBRATION_SAMPLES, len(rows) // 2)
        chosen = rows[:kept] if calibration else rows[kept:]
        return [{name: arrays[name][i : i + 1] for name in names} for i in chosen[:most]]

    def embeddings(self, sample: Sample, outputs: Outputs) -> Array:
        """A sentence's is the mean of its tokens'. Others have one for each row of the output."""
        rows = outputs[0].reshape(-1, outputs[0].shape[-1]).astype(np.float64)
        return sample["attention_mask"] @ rows if "attention_mask" in sample else rows


def _photos(files: list[Path], size: int, *statistics: tuple[float, ...]) -> list[Sample]:
    prepare = op.seq(
        op.color_convert("RGB", "BGR"),
        op.resize(width=size, height=size),
        op.to_tensor(),
        op.normalize(*statistics),
    )
    return [{"pixel_values": np.asarray(prepare(read_image(x)))[None]} for x in files]


def compile_alone(case: Case, output: Path, samples: int) -> str:
    """It needs a process of its own, to measure the peak memory."""
    calibration, start = case.samples(True, samples), time.perf_counter()
    compiler.build(case.source, output, calibration=calibration)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    return (
        f"compiled on {len(calibration)} samples in {time.perf_counter() - start:.0f} s "
        f"({time.process_time():.0f} s of CPU), with a peak of {gigabytes:.1f} GB"
    )


def ours(case: Case, folder: Path, samples: int) -> Runner:
    path = folder / f"{case.source.stem}.axm"
    if not path.exists():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print(" ", process.submit(compile_alone, case, path, samples).result())
    model = op.load(path)
    nodes = model.model.graph.nodes
    print("  device segments:", sum(isinstance(x.operator, DeviceSegment) for x in nodes))
    pipeline = op.seq(model).optimized()

    def run(sample: Sample) -> Outputs:
        result = pipeline(*sample.values())
        return result if isinstance(result, tuple) else [result]

    return run


def theirs(case: Case, folder: Path, samples: int) -> dict[str, Runner]:
    dynamic, nncf = (folder / f"{case.source.stem}-{x}" for x in ("dynamic.onnx", "nncf.xml"))
    if not dynamic.exists():
        peers.quantize_transformer_for_onnxruntime(case.source, dynamic)
    if not nncf.exists():
        peers.quantize_transformer_for_openvino(case.source, nncf, case.samples(True, samples))
    session, request = peers.onnxruntime_session(dynamic, 1), peers.openvino_request(nncf, 1)
    return {
        "onnxruntime int8": lambda sample: session.run(None, sample),
        "OpenVINO int8": lambda sample: request.infer(sample, share_inputs=True).to_tuple(),
    }


def mean_cosine(a: Array, b: Array) -> float:
    return float(np.mean((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)))


def detections(outputs: Outputs) -> Array:
    """DETR's queries as rows of x0 y0 x1 y1 score class. Its last class is "no object"."""
    logits, boxes = (x[0] for x in outputs)
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    scores = (powers / powers.sum(axis=1, keepdims=True))[:, :-1]
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    return np.column_stack([512 * corners, scores.max(axis=1), scores.argmax(axis=1)])


def closeness(case: Case, samples: list[Sample], truth: list[Outputs], found: list[Outputs]) -> str:
    vectors = (np.vstack(list(map(case.embeddings, samples, x))) for x in (truth, found))
    text = f"cosine {mean_cosine(*vectors):.4f}"
    if case.family == "vit":
        equal = sum(a[0].argmax() == b[0].argmax() for a, b in zip(truth, found, strict=True))
        return f"{text}, equal top-1 answers {equal} of {len(samples)}"
    if case.family == "detr":
        confident = [rows[rows[:, 4] > TRUTH_FROM] for rows in map(detections, truth)]
        agreement = mean_average_precision(confident, list(map(detections, found)))
        return f"{text}, agreement {agreement:.1f}"
    return text


def report(case: Case, folder: Path, arguments: argparse.Namespace) -> None:
    runners = {OURS: ours(case, folder, arguments.calibration)}
    runners |= theirs(case, folder, arguments.calibration)
    samples = case.samples(False, arguments.samples)
    source = peers.onnxruntime_session(case.source, 1)
    truth = [source.run(None, sample) for sample in samples]
    times = median_times(runners, samples[:2], arguments.rounds, time.process_time)
    for name, run in runners.items():
        quality = closeness(case, samples, truth, list(map(run, samples)))
        print(f"  {name:<18}{times[name]:8.1f} ms, {quality}")
    own = times.pop(OURS)
    print(f"  {min(times.values()) / own:.2f} times as fast as the faster peer", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path, help="the folder of exported models")
    parser.add_argument(
        "models",
        nargs="*",
        default=["minilm-sdpa", "whisper-sdpa", "vit-sdpa", "detr-sdpa"],
        help="their files' names, without .onnx; default: the four SDPA exports",
    )
    parser.add_argument("--calibration", type=int, default=CALIBRATION_SAMPLES, metavar="N")
    parser.add_argument("--samples", type=int, default=100, metavar="N", help="to compare on")
    parser.add_argument("--rounds", type=int, default=8, metavar="N", help="of timing")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="keep and reuse compiled models"
    )
    arguments = parser.parse_args()
    cases = [Case(arguments.exports / f"{name}.onnx") for name in arguments.models]
    if missing := [str(case.source) for case in cases if not case.source.is_file()]:
        parser.error(f"there is no {', '.join(missing)}; run `benchmarks/export trained` first")
    use_threads(1)
    print(f"{machine()}, one thread, CPU time")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for case in cases:
            print(case.source.stem, flush=True)
            report(case, folder, arguments)


if __name__ == "__main__":
    main()
