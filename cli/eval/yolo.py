"""YOLO labels: a text file for each photo, with a line for each object."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from axfuse.cli.eval.labels import Classes, Labels, noted, orientation_notes, pair, read_text
from axfuse.ir.types import Array

_NAMES_FILE = "classes.txt"
_SLACK = 0.1
"""Labelling tools let boxes overhang the photo a little."""


def find_yolo(images: Path, photos: Sequence[Path]) -> Path | None:
    """The first of the customary places that holds a label file for one of the photos."""
    root = images.resolve()
    mirrors = [
        x.with_name("labels") / root.relative_to(x)
        for x in (root, *root.parents)
        if x.name.lower() == "images"
    ]
    for folder in (*mirrors, root / "labels", root.parent / "labels", root):
        if _paired(_files(folder), images, photos):
            return folder
    return None


def read_yolo(
    folder: Path, images: Path, photos: Sequence[Path], classes: Classes, keypoints: int = 0
) -> Labels:
    files = _files(folder)
    if not (pairs := _paired(files, images, photos)):
        raise ValueError(
            f"no label file in {folder} matches a photo in {images}; {photos[0].name} needs "
            f"{photos[0].stem}.txt, and COCO labels need the path of their .json file"
        )
    listing = next((x for f in (folder, folder.parent) if (x := f / _NAMES_FILE).is_file()), None)
    names = read_text(listing).strip().splitlines() if listing and classes.names else []
    truth = {photo: np.empty((0, 6)) for photo in photos}
    truth |= {photo: read_boxes(file, classes, names, keypoints) for photo, file in pairs.items()}
    bare = [photo.name for photo in photos if photo not in pairs]
    unused = [file.name for file in sorted(files.keys() - pairs.values())]
    notes = [
        f"classes are matched by {f'the names in {listing}' if names else 'number, from 0'}",
        *noted("photos with no label file, scored as holding no object", bare),
        *noted("label files with no photo, left out", unused),
        *orientation_notes(pairs),
    ]
    return Labels(f"YOLO labels in {folder}", truth, notes)


def read_boxes(
    file: Path, classes: Classes, names: Sequence[str] = (), keypoints: int = 0
) -> Array:
    """`names` are those of the file's class numbers, where they have their own."""
    rows = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        where = f"{file}, line {number}"
        if values := _numbers(line, where):
            box = _box(values[1:], keypoints, where)
            rows.append((*box, 1, _class(values[0], classes, names, where)))
    return np.array(list(dict.fromkeys(rows)), float).reshape(-1, 6)  # A repeat is one object.


def _files(folder: Path) -> dict[Path, tuple[str, ...]]:
    return {
        file: file.relative_to(folder).with_suffix("").parts
        for file in sorted(folder.rglob("*.[tT][xX][tT]"))
        if file.name != _NAMES_FILE and file.name[0] != "."
    }


def _paired(
    files: dict[Path, tuple[str, ...]], images: Path, photos: Sequence[Path]
) -> dict[Path, Path]:
    return pair(images, photos, files, lambda photo: photo.stem)


def _numbers(line: str, where: str) -> list[float]:
    text = line.partition("#")[0].replace('"', " ").strip("\x1a")
    fields = re.sub(r",(\s|$)|;", " ", text).split()
    # Where something else parts the fields, a comma within one is a decimal mark.
    fields = [x.replace(",", ".") for x in fields] if len(fields) > 4 else re.split(r"[,\s]", text)
    try:
        return [float(field) for field in fields if field]
    except ValueError:
        raise ValueError(
            f"{where}: expected the numbers `class cx cy w h`, not {line.strip()[:60]!r}"
        ) from None


def _class(value: float, classes: Classes, names: Sequence[str], where: str) -> int:
    if not value.is_integer():
        raise ValueError(f"{where}: a line starts with a class's whole number, not {value:g}")
    if not names:
        return classes.numbered(int(value), where)
    if not 0 <= value < len(names):
        raise ValueError(f"{where}: {_NAMES_FILE} has no class {value:g}; add its name there")
    return classes.named(names[int(value)], f"{where}, by {_NAMES_FILE}")


def _box(values: list[float], keypoints: int, where: str) -> tuple[float, ...]:
    """The corners of a box or a polygon, either of which a confidence may follow."""
    if len(values) < 4:
        raise ValueError(f"{where}: expected `class cx cy w h`, not {len(values) + 1} numbers")
    if keypoints and len(values) - 4 in (2 * keypoints, 3 * keypoints, 3 * keypoints + 1):
        values = values[:4]
    elif len(values) % 6 == 1 and set(values[6::3]) <= {0, 1, 2}:
        raise ValueError(
            f"{where}: this may be a box with keypoints, which don't fit this model; "
            "keep only `class cx cy w h`"
        )
    if strays := [x for x in values if not -_SLACK <= x <= 1 + _SLACK]:
        raise ValueError(
            f"{where}: {strays[0]:g} is outside 0..1; YOLO coordinates are not pixels, so divide "
            "them by the photo's width and height"
        )
    points = np.reshape(values[: len(values) // 2 * 2], (-1, 2))
    if len(points) > 2:
        return (*points.min(axis=0), *points.max(axis=0))
    centre, size = points
    if size.min() < 0:
        raise ValueError(f"{where}: a box's width and height cannot be negative")
    return (*(centre - size / 2), *(centre + size / 2))
