"""The files to evaluate on, and the search for their labels."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from axfuse.runtime.datasets.arrays import find_arrays, is_array_file
from axfuse.runtime.datasets.coco import read_coco
from axfuse.runtime.datasets.data_yaml import DataYaml, is_data_yaml, read_list
from axfuse.runtime.datasets.folders import read_class_folders
from axfuse.runtime.datasets.labels import Classes, Labels, noted, some
from axfuse.runtime.datasets.yolo import Legend, find_yolo, read_mirrored, read_yolo
from axfuse.runtime.image_files import SUFFIXES, find_images


@dataclass(frozen=True)
class Dataset:
    folder: Path
    """It holds all the files, at any depth."""
    files: Sequence[Path]
    description: DataYaml | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def open(cls, source: Path, split: str | None = None) -> "Dataset":
        """A `data.yaml`, a list file, one file, or a folder's photos or else its arrays."""
        if not source.exists():
            raise FileNotFoundError(f"there is no image, folder or data.yaml at {source}")
        if is_data_yaml(source):
            description = DataYaml(source)
            return cls.of(*description.photos(split or "val"), description)
        if split:
            raise ValueError(f"only a data.yaml has splits; name the folder of {split!r} itself")
        if source.suffix.lower() == ".txt" and source.is_file():
            photos, absent = read_list(source)
            if not photos:
                raise FileNotFoundError(f"{source} lists no photo that is on disk: {some(absent)}")
            return cls.of(photos, absent)
        if source.is_file() and (source.suffix.lower() in SUFFIXES or is_array_file(source)):
            return cls.of([source])
        if files := find_images(source) or find_arrays(source):
            return cls(source, files)
        raise FileNotFoundError(
            f"there is no image in {source}; pass a folder of photos, of .npy or .npz inputs, "
            "or a data.yaml"
        )

    @classmethod
    def of(
        cls, files: Sequence[Path], absent: Sequence[str] = (), description: DataYaml | None = None
    ) -> "Dataset":
        files = list(dict.fromkeys(x.absolute() for x in files))
        folder = Path(os.path.commonpath([x.parent for x in files]))
        notes = noted("listed photos that are not on disk, left out", absent)
        return cls(folder, files, description, notes)

    @property
    def holds_arrays(self) -> bool:
        return all(map(is_array_file, self.files))

    def objects(self, given: Path | None, classes: Classes, keypoints: int) -> Labels | None:
        """A detector's labels. `keypoints` is how many the model gives."""
        description = self.description
        if given and is_data_yaml(given):
            description, given = DataYaml(given), None
        if given and not given.is_dir():
            return read_coco(given, self.folder, self.files, classes)
        if description:
            legend = Legend(classes, keypoints, description.keypoint_shape)
            legend = legend.named(description.names, description.file)
        else:
            legend = self._as_described_nearby(Legend(classes, keypoints))
        if self.description and not given and (labels := read_mirrored(self.files, legend)):
            return labels
        folder = given or find_yolo(self.folder, self.files)
        return read_yolo(folder, self.folder, self.files, legend) if folder else None

    def classes(self, given: Path | None, classes: Classes) -> Labels | None:
        """A classifier's labels."""
        if given and not given.samefile(self.folder):
            raise ValueError("a classifier takes no labels but a folder of photos for each class")
        return read_class_folders(self.folder, self.files, classes)

    def _as_described_nearby(self, legend: Legend) -> Legend:
        """A `data.yaml` that wasn't named speaks for its own splits' photos, as far as it fits."""
        folder, first = self.folder.resolve(), self.files[0].resolve()
        nearby = (x for place in (folder, *folder.parents)[:3] for x in place.glob("*.y*ml"))
        for file, split in product(sorted(nearby), ("val", "test", "train")):
            with suppress(OSError, ValueError):
                if first in map(Path.resolve, (description := DataYaml(file)).photos(split)[0]):
                    legend = replace(legend, keypoint_shape=description.keypoint_shape)
                    if all(name in legend.classes for name in description.names):
                        legend = legend.named(description.names, file)
                    break
        return legend
