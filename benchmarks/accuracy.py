"""mAP against labels, agreement with the float model, and whether fusion changes an answer."""

import argparse
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import (
    DATA,
    DETECTORS,
    IMAGENET,
    PREPARE_IMAGENET,
    Detector,
    build,
    exported_resnet18,
    validation_photos,
)

from axfuse import compiler
from axfuse.ir.dialects.vision.image import Image
from axfuse.ir.types import Array
from axfuse.runtime import op
from axfuse.runtime.evaluation.metrics import CONFIDENCE, OVERLAP, TRUTH_FROM, box_scores
from axfuse.runtime.image_files import find_images, read_image

THRESHOLD, IOU = CONFIDENCE, OVERLAP


def mean_average_precision(truth: Sequence[Array], found: Sequence[Array]) -> float:
    """COCO's mAP in per cent, from each photo's rows of x0 y0 x1 y1 score class."""
    return box_scores(truth, found)["mAP"]


def labels(photo: Path) -> Array:
    text = (DATA / "images/coco/labels" / f"{photo.stem}.txt").read_text()
    table = np.array(text.split(), float).reshape(-1, 5)
    centres, halves = table[:, 1:3], table[:, 3:] / 2
    return np.column_stack([centres - halves, centres + halves, np.ones(len(table)), table[:, 0]])


def in_pixels(rows: Array, image: Image) -> Array:
    return rows * (*image.extent, *image.extent, 1, 1)


def same(a: Array, b: Array) -> bool:
    return a.shape == b.shape and bool((np.abs(a - b) <= (*[1e-3] * 4, 1e-6, 0)).all())


def report_detector(detector: Detector, folder: str) -> None:
    photos = validation_photos()
    images = list(map(read_image, photos))
    unfused = detector.rows(detector.build(folder), THRESHOLD, IOU)
    source, fused = (
        detector.rows(op.onnx_model(detector.source), THRESHOLD, IOU),
        unfused.optimized(),
    )
    floats, ints = (
        [in_pixels(pipeline(image), image) for image in images]
        for pipeline in (op.seq(rows, op.to_image_space()) for rows in (source, fused))
    )
    truth = list(map(in_pixels, map(labels, photos), images))
    confident = [rows[rows[:, 4] > TRUTH_FROM] for rows in floats]
    unchanged = sum(same(fused(image), unfused(image)) for image in images)
    print(
        f"{detector.name}: float mAP {mean_average_precision(truth, floats):.1f}, "
        f"int8 mAP {mean_average_precision(truth, ints):.1f}, "
        f"agreement {mean_average_precision(confident, ints):.1f}, "
        f"{device_share(detector.source)}, "
        f"fused equals unfused on {unchanged} of {len(images)} photos"
    )


def report_classifier(source: Path, folder: str) -> None:
    """An ImageNet classifier. Each photo's name starts with its class."""
    output, prepare = Path(folder, f"{source.stem}.axm"), PREPARE_IMAGENET
    compiled = build(source, output, IMAGENET / "calibration", prepare)
    files = find_images(IMAGENET / "val")
    truth = np.array([int(re.split(r"\D", file.name)[0]) for file in files])
    floats, ints = (
        np.array([np.argmax(pipeline(read_image(file))) for file in files])
        for pipeline in (op.seq(prepare, model) for model in (op.onnx_model(source), compiled))
    )
    print(
        f"{source.stem}: float top-1 {100 * np.mean(floats == truth):.1f}, "
        f"int8 top-1 {100 * np.mean(ints == truth):.1f}, "
        f"agreement {100 * np.mean(floats == ints):.1f}, {device_share(source)}"
    )


def device_share(source: Path) -> str:
    return f"{compiler.check(source).device_mac_share:.1%} of MACs on the device"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        default=[*DETECTORS, "resnet18"],
        help="names, or ImageNet classifiers' .onnx files; resnet18 needs PyTorch; default: all",
    )
    parser.add_argument("--keep", metavar="FOLDER", help="where to leave the compiled models")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or scratch
        for name in arguments.models:
            if name in DETECTORS:
                report_detector(DETECTORS[name], folder)
            else:
                source = exported_resnet18(scratch) if name == "resnet18" else Path(name)
                report_classifier(source, folder)
