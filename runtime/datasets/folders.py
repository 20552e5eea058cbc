"""A classifier's labels: a folder for each class, called by the class's name or number."""

from collections.abc import Sequence
from pathlib import Path

from axfuse.runtime.datasets.labels import Classes, Labels, noted


def read_class_folders(images: Path, photos: Sequence[Path], classes: Classes) -> Labels | None:
    folders = {x: x.relative_to(images).parts[0] for x in photos if x.parent != images}
    names = sorted(set(folders.values()))
    # Some models name their classes "0" and "180", or "1" to "9", and then names win.
    by_number = not any(name in classes for name in names)
    if by_number and not (names and all(map(str.isdecimal, names))):
        return None  # The photos are sorted in some other way, or not at all.
    numbers = {
        name: classes.numbered(int(name), images / name)
        if by_number
        else classes.named(name, images / name)
        for name in names
    }
    loose = [photo.name for photo in photos if photo not in folders]
    return Labels(
        f"class folders in {images}, by {'number from 0' if by_number else 'name'}",
        {photo: numbers[name] for photo, name in folders.items()},
        noted("photos in no class folder, left out", loose),
    )
