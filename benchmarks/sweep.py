"""Segments and signal to noise of many architectures, with default settings.

The folder of models comes from `benchmarks/export sweep`.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from common import CALIBRATION, validation_photos
from models import outputs, snr_db
from peers import DEVIATION, MEAN

from axfuse import compiler
from axfuse.ir.types import Array, TensorType
from axfuse.runtime import op
from axfuse.runtime.image_files import find_images, read_image

VOCABULARY = 500


def inputs(kind: TensorType, photos: list[Path], seed: int) -> list[Array]:
    """One for each photo. A model of text or sound gets random ones."""
    random, shape = np.random.default_rng(seed), (len(photos), *kind.dims)
    if kind.dtype == np.int64:
        return list(random.integers(0, VOCABULARY, shape))
    if len(kind.dims) < 4:
        return list(random.standard_normal(shape, np.float32))
    prepare = op.seq(
        op.color_convert("RGB", "BGR"),
        op.resize(width=kind.dims[3], height=kind.dims[2]),
        op.to_tensor(),
        op.normalize(MEAN, DEVIATION),
    )
    return [np.asarray(prepare(read_image(x)))[None] for x in photos]


def measure(source: Path) -> str:
    reference = op.onnx_model(source)
    (kind,) = reference.signature.types
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = compiler.quantize(source, inputs(kind, find_images(CALIBRATION)[:32], 0))
    unseen, report = inputs(kind, validation_photos()[:16], 1), model.report
    found = min(map(snr_db, outputs(reference, unseen), outputs(model, unseen)))
    return (
        f"| {source.stem} | {report.segments} | {report.device_mac_share:.0%} "
        f"| {report.int16_mac_share:.0%} | {found:.0f}{', warns' * bool(caught)} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path, help="the folder of exported models")
    parser.add_argument("models", nargs="*", help="their files' names, without .onnx")
    given = parser.parse_args()
    print("| Model | Segments | On the device | 16-bit | dB |\n" + "|---" * 5 + "|")
    for source in sorted(given.exports.glob("*.onnx")):
        if source.stem in (given.models or [source.stem]):
            print(measure(source), flush=True)


if __name__ == "__main__":
    main()
