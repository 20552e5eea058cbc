"""Fits the chip's unpublished rates to the frame rates that its vendor, Axelera AI, has published.

The folder of models comes from `benchmarks/export zoo`.
"""

import argparse
import csv
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from common import DATA
from scipy.optimize import least_squares

from axfuse import compiler
from axfuse.compiler.cost.describe import describe
from axfuse.compiler.cost.estimate import SPREAD
from axfuse.compiler.cost.timing import Load
from axfuse.compiler.stages import form_stages
from axfuse.ir.types import Array
from axfuse.passes.chip import METIS, Rates

# Every fit starts from here, so that none knows the rows that it leaves out.
GUESS = np.log(list(asdict(Rates(1, 1, 1, 1, 2000, 24e9, 3e9, 1e-4)).values()))
PULL_TO_GUESS = 0.05
# The vendor tunes some models by hand, so errors beyond this share count less.
OUTLYING = 0.15


@dataclass(frozen=True, eq=False)
class Figure:
    name: str
    board: str
    fps: float
    load: Load

    @property
    def family(self) -> str:
        name = re.sub("wide_resnet|resnext", "resnet", self.name)
        return re.findall(r"yolov?\d+|[a-z]+?net|[a-z]+", name)[0]


def figures(folder: Path) -> list[Figure]:
    found = []
    with (DATA / "chip_zoo.csv").open(newline="") as table:
        for row in csv.DictReader(table):
            regions = compiler.check(folder / f"{row['name']}.onnx").partition.graph
            load = Load(describe(form_stages(regions)), METIS)
            published = ((board, row[f"fps_{board}"]) for board in METIS.boards)
            found += [Figure(row["name"], x, float(fps), load) for x, fps in published if fps]
    return found


def errors(logarithms: Array, rows: Sequence[Figure]) -> Array:
    """The logarithm of each estimate over its published figure."""
    chip = replace(METIS, rates=Rates(*np.exp(logarithms)))
    return -np.log([x.load.times(chip, x.board).interval * x.fps for x in rows])


def fit(rows: Sequence[Figure]) -> Array:
    def residuals(logarithms: Array) -> Array:
        return np.append(errors(logarithms, rows), PULL_TO_GUESS * (logarithms - GUESS))

    return least_squares(residuals, GUESS, loss="soft_l1", f_scale=OUTLYING).x


def summary(found: Array) -> str:
    return (
        f"{len(found)} figures, median error {np.median(np.abs(np.expm1(found))):.0%}, "
        f"{np.mean(np.abs(found) <= np.log(1.6)):.0%} within a factor of 1.6, "
        f"{np.mean(np.abs(found) <= np.log(SPREAD)):.0%} inside fps_range"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path, help="the folder of exported models")
    rows, unseen = figures(parser.parse_args().exports), []
    for family in sorted({x.family for x in rows}):
        fitted = fit([x for x in rows if x.family != family])
        unseen.append(errors(fitted, [x for x in rows if x.family == family]))
        print(f"without {family}: {summary(unseen[-1])}")
    print(f"each family left out: {summary(np.concatenate(unseen))}")
    for name, value in zip(asdict(METIS.rates), np.exp(fit(rows)), strict=True):
        print(f"{name}={value:.3g},")
    shipped = np.log(list(asdict(METIS.rates).values()))
    print(f"the rates in passes/chip.py: {summary(errors(shipped, rows))}")


if __name__ == "__main__":
    main()
