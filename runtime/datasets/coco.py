"""COCO labels: one JSON file of images, categories and annotations."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from axfuse.ir.types import Array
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
from axfuse.runtime.image_files import read_image

_Records = Mapping[str, Mapping[str, Any]]


def read_coco(file: Path, images: Path, photos: Sequence[Path], classes: Classes) -> Labels:
    try:
        data = json.loads(read_text(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(
            f"{file} is not JSON ({error}); --labels takes COCO JSON or a folder of YOLO files"
        ) from None
    try:
        return _labels(data, file, images, photos, classes)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{file} is not a COCO data set, with lists of images, annotations and categories: "
            + (f"{error} is missing" if isinstance(error, KeyError) else str(error))
        ) from error


def _labels(
    data: Any, file: Path, images: Path, photos: Sequence[Path], classes: Classes
) -> Labels:
    entries, categories = _by_id(data, "images", file), _by_id(data, "categories", file)
    if not (pairs := _paired(entries, images, photos)):
        listed = some([entry["file_name"] for entry in entries.values()], 3)
        raise ValueError(f"{file} labels no photo in {images}; it lists {listed or 'none'}")
    by_name = bool(classes.names) and any(x.get("name") for x in categories.values())
    order = {} if by_name else _in_order(_classes(categories, data), classes, file)
    extents = {key: _extent(photo, entries[key], file) for photo, key in pairs.items()}
    rows: dict[str, list[Instance]] = {key: [] for key in pairs.values()}
    for number, annotation in enumerate(data["annotations"], 1):
        where = f"{file}, annotation {number}"
        if (image := _reference(annotation, "image_id", entries, where)) in rows:
            key = _reference(annotation, "category_id", categories, where)
            name = str(categories[key].get("name", ""))
            label = classes.named(name, f"{file}, category {key}") if by_name else order[key]
            rows[image].append(_instance(annotation, label, extents[image], where))
    truth = {photo: rows[key] for photo, key in pairs.items()}
    unlisted = [photo.name for photo in photos if photo not in pairs]
    absent = [entry["file_name"] for key, entry in entries.items() if key not in rows]
    notes = [
        f"categories are matched to classes by {'name' if by_name else 'the order of their ids'}",
        *noted("photos that the labels don't list, left out", unlisted),
        *noted("labelled images that are not in the folder, left out", absent),
        *orientation_notes(pairs),
    ]
    names = {n: str(x) for key, n in order.items() if (x := categories[key].get("name"))}
    return Labels(f"COCO labels in {file}", truth, notes, names)


def _id(value: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _by_id(data: Any, section: str, file: Path) -> _Records:
    ids = [_id(record["id"]) for record in data[section]]
    if repeated := [key for key, count in Counter(ids).items() if count > 1]:
        raise ValueError(f"{file}: several {section} have the id {repeated[0]}; give each its own")
    return dict(zip(ids, data[section], strict=True))


def _reference(annotation: Any, field: str, records: _Records, where: str) -> str:
    if (key := _id(annotation[field])) not in records:
        raise ValueError(f"{where}: the file doesn't define {field} {key}; add or correct it")
    return key


def _paired(entries: _Records, images: Path, photos: Sequence[Path]) -> dict[Path, str]:
    """The file may name folders of the machine that wrote it, so only those that differ count."""
    paths = {
        key: [part for part in re.split(r"[\\/]", entry["file_name"].strip()) if part != "."]
        for key, entry in entries.items()
    }
    levels = zip(*(parts[:-1] for parts in paths.values()), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    listed, present = Counter(x[-1] for x in paths.values()), Counter(x.name for x in photos)
    for key, parts in paths.items():
        if listed[parts[-1]] == present[parts[-1]] == 1:
            paths[key] = parts[-1:]
        elif not images.joinpath(*parts).is_file():
            paths[key] = parts[shared:]
    return pair(images, photos, paths, lambda photo: photo.name)


def _classes(categories: _Records, data: Any) -> _Records:
    """Roboflow lists the parent of all classes as a category, which no object has."""
    used = {_id(annotation["category_id"]) for annotation in data["annotations"]}
    parents = {
        x.get("supercategory")
        for x in categories.values()
        if x.get("supercategory") != x.get("name")
    }
    return {k: x for k, x in categories.items() if k in used or x.get("name", "") not in parents}


def _in_order(categories: _Records, classes: Classes, file: Path) -> dict[str, int]:
    if classes.count not in (None, len(categories)) or not all(
        key.isdecimal() for key in categories
    ):
        raise ValueError(
            f"{file}: with no names to match, its {len(categories)} categories must be the "
            f"model's {classes.count or 'own'} classes, with numbers as ids in the model's order"
        )
    return {key: number for number, key in enumerate(sorted(categories, key=int))}


def _instance(annotation: Any, label: int, extent: tuple[int, int], where: str) -> Instance:
    outline, area = annotation.get("segmentation"), annotation.get("area")
    run_lengths = _run_lengths(outline, extent, where) if isinstance(outline, dict) else None
    polygons = _polygons(outline, where) if isinstance(outline, list) else []
    if polygons and not annotation.get("bbox"):
        points = np.concatenate(polygons)
        box = (*points.min(axis=0), *points.max(axis=0))
    else:
        box = _box(annotation, where)
    if not polygons and (polygons := _turned_box(annotation, box)):
        box = (*polygons[0].min(axis=0), *polygons[0].max(axis=0))
    keypoints = _points(annotation.get("keypoints") or [], 3, f"{where}: keypoints")
    return Instance(
        label,
        tuple(np.divide(box, extent * 2)),
        _is_crowd(annotation, where),
        [points / extent for points in polygons],
        run_lengths,
        keypoints / (*extent, 1) if len(keypoints) else None,
        area / (extent[0] * extent[1]) if isinstance(area, int | float) and area > 0 else None,
    )


def _box(annotation: Any, where: str) -> tuple[float, ...]:
    given = annotation.get("bbox")
    try:
        x, y, width, height = values = np.array(given, float).tolist()
        if np.isfinite(values).all() and min(width, height) >= 0:
            return x, y, x + width, y + height
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{where}: bbox must be [left, top, width, height] in pixels, not {given}")


def _turned_box(annotation: Any, box: tuple[float, ...]) -> list[Array]:
    """CVAT writes an oriented box upright, with the degrees by which it turns clockwise."""
    attributes = annotation.get("attributes")
    if not (degrees := isinstance(attributes, dict) and attributes.get("rotation")):
        return []
    low, high = np.reshape(box, (2, 2))
    return [cv2.boxPoints(((low + high) / 2, high - low, float(degrees))).astype(float)]


def _polygons(given: list[Any], where: str) -> list[Array]:
    """Some tools write one polygon with no list around it, or its points as pairs."""
    is_bare = given and (not isinstance(given[0], list) or all(np.shape(x) == (2,) for x in given))
    polygons = (_points(x, 2, f"{where}: a polygon") for x in ([given] if is_bare else given))
    return [points for points in polygons if len(points) > 2]


def _points(given: Any, width: int, what: str) -> Array:
    with suppress(TypeError, ValueError):
        if np.isfinite(points := np.array(given, float).reshape(-1, width)).all():
            return points
    raise ValueError(f"{what} must hold {width} numbers for each point")


def _run_lengths(given: Any, extent: tuple[int, int], where: str) -> dict[str, Any] | None:
    if not (counts := given.get("counts")):
        return None
    size = [extent[1], extent[0]]
    if given.get("size") != size or (isinstance(counts, list) and sum(counts) != size[0] * size[1]):
        raise ValueError(f"{where}: the mask must cover the photo, with a size of {size}")
    return {"size": size, "counts": counts}


def _is_crowd(annotation: Any, where: str) -> bool:
    flag = _id(annotation.get("iscrowd") or 0).lower()
    if flag not in ("0", "false", "1", "true"):
        raise ValueError(f"{where}: iscrowd must be 0 or 1, not {flag!r}")
    return flag in ("1", "true")


def _extent(photo: Path, entry: Mapping[str, Any], file: Path) -> tuple[int, int]:
    """The photo's width and height, which must be those that its boxes were drawn on."""
    extent = read_image(photo).extent
    stated = tuple(_id(entry.get(side) or 0) for side in ("width", "height"))
    if "0" not in stated and stated != tuple(map(str, extent)):
        raise ValueError(
            f"{file} says that {photo.name} is {'x'.join(stated)}, but it is {extent[0]}x"
            f"{extent[1]}; use the photos as they were labelled, not resized or turned by an "
            "EXIF tag"
        )
    return extent
