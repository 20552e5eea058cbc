"""Segments and signal to noise of each image model, on photos that calibration has not seen."""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from common import CALIBRATION, DATA, validation_photos

from axfuse import compiler
from axfuse.ir.types import Array
from axfuse.runtime import op
from axfuse.runtime.image_files import find_images, read_image


def planes(x: Array) -> Array:
    return x.transpose(2, 0, 1)


def rgb(x: Array) -> Array:
    return planes(x[..., ::-1] / 255)


@dataclass(frozen=True)
class Case:
    height: int
    width: int
    scaled: Callable[[Array], Array]
    """From resized BGR pixels."""
    ordered: int = 0
    """How many of the first outputs a TopK orders, so that they cannot be compared."""

    def __call__(self, photo: Array) -> Array:
        return self.scaled(cv2.resize(photo, (self.width, self.height))).astype(np.float32)[None]


CASES = {
    "yolov8n": Case(640, 640, rgb),
    "yolo11n": Case(320, 320, rgb),
    "yolov8n-seg": Case(320, 320, rgb),
    "yolov5n": Case(640, 640, rgb),
    "yolox_nano": Case(416, 416, planes),
    "ppocr_cls": Case(48, 192, lambda x: planes(x / 127.5 - 1)),
    "fastestdet": Case(352, 352, lambda x: planes(x / 255)),
    "yunet_n": Case(320, 320, planes),
    "sinet": Case(
        320, 320, lambda x: planes((x - (102.89, 111.25, 126.91)) / (16047.9, 16019.5, 16920.7))
    ),
    "deeplab_mnv2": Case(513, 513, rgb),
    "mlsd_tiny": Case(320, 320, lambda x: np.dstack([x, np.ones(x.shape[:2])]), ordered=2),
    "espcn": Case(224, 224, lambda x: cv2.cvtColor(x, cv2.COLOR_BGR2GRAY)[None] / 255),
}


def snr_db(expected: Array, actual: Array) -> float:
    noise = np.mean(np.square(actual - expected, dtype=np.float64))
    return float(10 * np.log10(expected.var(dtype=np.float64) / noise))


def outputs(model: op.Operator, inputs: list[Array]) -> list[Array]:
    runs = (y if isinstance(y, tuple) else (y,) for y in map(model, inputs))
    return [np.stack(column) for column in zip(*runs, strict=True)]


def measure(name: str, config: compiler.CompilerConfig, calibration: int, photos: int) -> str:
    source, case, start = DATA / "models" / f"{name}.onnx", CASES[name], time.process_time()
    samples = (case(read_image(x)) for x in find_images(CALIBRATION)[:calibration])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = compiler.quantize(source, samples, config)
    seconds, report = time.process_time() - start, model.report
    inputs = [case(read_image(x)) for x in validation_photos()[:photos]]
    pairs = zip(outputs(op.onnx_model(source), inputs), outputs(model, inputs), strict=True)
    found = [snr_db(*pair) for pair in list(pairs)[case.ordered :]]
    return (
        f"| {name} | {report.segments} | {report.device_mac_share:.0%} "
        f"| {report.int16_mac_share:.0%} | {np.mean(found):.1f} | {min(found):.1f} "
        f"| {seconds:.0f} | {len(caught) or ''} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES))
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--min-snr", type=float)
    parser.add_argument("--calibration", type=int, default=64, help="how many photos")
    parser.add_argument("--photos", type=int, default=32, help="how many others are compared")
    given = parser.parse_args()
    config = compiler.CompilerConfig(precision=given.precision, min_snr_db=given.min_snr)
    print("| Model | Segments | On the device | 16-bit | Mean dB | Worst dB | CPU s | Warnings |")
    print("|---" * 8 + "|")
    for name in given.models:
        print(measure(name, config, given.calibration, given.photos), flush=True)


if __name__ == "__main__":
    main()
