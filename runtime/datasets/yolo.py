"""YOLO labels: a text file for each photo, with a line for each object."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from axfuse.runtime.datasets.labels import (
    Classes,
    Instance,
    Labels,
    noted,
    orientation_notes,
    pair,
    read_text,
    some,
)
from axfuse.runtime.datasets.yolo_rows import KeypointShape, are_tracked, instance, shown_shape

_NAMES_FILE = "classes.txt"


@dataclass(frozen=True)
class Legend:
    """What the model and the data set say about the numbers in a line."""

    classes: Classes
    model_keypoints: int = 0
    keypoint_shape: KeypointShape | None = None
    names: Sequence[str] = ()
    names_file: Path | None = None
    by_name: bool = False

    def named(self, names: Sequence[str], file: Path) -> "Legend":
        """As many names as the model's, none of them in another place, are its classes respelt."""
        moved = any(x in self.classes and not self.classes.calls(i, x) for i, x in enumerate(names))
        by_name = bool(names and self.classes.names) and (moved or len(names) != self.classes.count)
        return replace(self, names=names, names_file=file, by_name=by_name)

    def label(self, value: float, where: str) -> int:
        if not value.is_integer():
            raise ValueError(f"{where}: a line starts with a class's whole number, not {value:g}")
        if not self.by_name:
            return self.classes.numbered(int(value), where)
        if not 0 <= value < len(self.names):
            raise ValueError(
                f"{where}: {self.names_file} has no class {value:g}; add its name there"
            )
        return self.classes.named(self.names[int(value)], f"{where}, by {self.names_file}")

    @property
    def note(self) -> str:
        if self.by_name:
            return f"classes are matched by the names in {self.names_file}"
        others = [x for x in self.names if self.classes.names and x not in self.classes]
        but = f", though the model has none named {some(others, 3)}" if others else ""
        return f"classes are matched by number, from 0{but}"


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


def read_yolo(folder: Path, images: Path, photos: Sequence[Path], legend: Legend) -> Labels:
    files = _files(folder)
    if not (pairs := _paired(files, images, photos)):
        raise ValueError(
            f"no label file in {folder} matches a photo in {images}; {photos[0].name} needs "
            f"{photos[0].stem}.txt, and COCO labels need the path of their .json file"
        )
    listing = next((x for f in (folder, folder.parent) if (x := f / _NAMES_FILE).is_file()), None)
    if listing and not legend.names and (names := read_text(listing).strip().splitlines()):
        by_name = bool(legend.classes.names)
        legend = replace(legend, names=names, names_file=listing, by_name=by_name)
    unused = [file.name for file in sorted(files.keys() - pairs.values())]
    return _labels(f"YOLO labels in {folder}", photos, pairs, legend, unused)


def read_mirrored(photos: Sequence[Path], legend: Legend) -> Labels | None:
    """Where Ultralytics looks: in `labels` for the path's last `images`, or beside the photo."""
    pairs = {photo: file for photo in photos if (file := _mirrored(photo))}
    if not pairs:
        return None
    folders = dict.fromkeys(file.parent for file in pairs.values())
    return _labels(f"YOLO labels in {some(folders, 2)}", photos, pairs, legend)


def _mirrored(photo: Path) -> Path | None:
    for path in (photo, photo.parent.resolve() / photo.name):
        if images := next((x for x in path.parents if x.name == "images"), None):
            path = images.with_name("labels") / path.relative_to(images)
        if (file := path.with_suffix(".txt")).is_file():
            return file
    return None


def _labels(
    source: str,
    photos: Sequence[Path],
    pairs: Mapping[Path, Path],
    legend: Legend,
    unused: Sequence[str] = (),
) -> Labels:
    lines = {photo: _lines(file) for photo, file in pairs.items()}
    if not legend.keypoint_shape and are_tracked([x[1:] for y in lines.values() for x in y]):
        lines = {photo: {x[:5]: where for x, where in y.items()} for photo, y in lines.items()}
    rows = [values[1:] for in_file in lines.values() for values in in_file]
    shape = legend.keypoint_shape or shown_shape(rows, legend.model_keypoints)
    truth = {
        photo: [_instance(*line, legend, shape) for line in lines.get(photo, {}).items()]
        for photo in photos
    }
    bare = [photo.name for photo in photos if photo not in pairs]
    notes = [
        legend.note,
        *_doubts(rows, shape, legend),
        *noted("photos with no label file, scored as holding no object", bare),
        *noted("label files with no photo, left out", unused),
        *orientation_notes(pairs),
    ]
    return Labels(source, truth, notes, {} if legend.by_name else dict(enumerate(legend.names)))


def _doubts(
    rows: Sequence[Sequence[float]], shape: KeypointShape | None, legend: Legend
) -> list[str]:
    """Lines of one length may be either kind, so the reader is told which was taken."""
    lengths = {len(row) for row in rows if len(row) > 5}
    if len(lengths) != 1 or legend.keypoint_shape:
        return []
    kind = f"a box and {shape[0]} keypoint(s) of {shape[1]} values" if shape else "polygons"
    return [f"lines of {lengths.pop() + 1} numbers are read as {kind}"]


def _lines(file: Path) -> dict[tuple[float, ...], str]:
    """Each line's numbers, and how messages name it. A repeated line is one object."""
    lines: dict[tuple[float, ...], str] = {}
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if values := _numbers(line, where := f"{file}, line {number}"):
            lines.setdefault(tuple(values), where)
    return lines


def _instance(
    values: Sequence[float], where: str, legend: Legend, shape: KeypointShape | None
) -> Instance:
    label = legend.label(values[0], where)
    try:
        return instance(label, values[1:], shape)
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None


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
