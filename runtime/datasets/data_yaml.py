"""Ultralytics' `data.yaml`: where each split's photos are, and what their labels mean."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from axfuse.runtime.datasets.labels import read_text, some
from axfuse.runtime.image_files import SUFFIXES, find_images

_NULLS = ("", "~", "null", "Null", "NULL", "None")
_VALIDATION = ("val", "validation", "valid")


def is_data_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and not path.is_dir()


class DataYaml:
    """Each key is checked only when it is needed. A `download` script is never run."""

    def __init__(self, file: Path) -> None:
        import yaml  # Most runs don't need it.

        try:
            # Every value stays text, so that classes may be called `no`, `on` or `007`.
            keys = yaml.load(read_text(file), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise ValueError(f"{file} is not YAML: {error}") from None
        if not isinstance(keys, dict):
            raise ValueError(f"{file} needs Ultralytics' keys, such as `val: images/val`")
        self.file = file
        self._keys: dict[str, Any] = {k: x for k, x in keys.items() if x and x not in _NULLS}

    @property
    def names(self) -> list[str]:
        """By class number, or empty."""
        names = self._keys.get("names", [])
        if isinstance(names, dict):
            names = [names.get(str(number)) for number in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"{self.file}: names must be a list, or be numbered from 0")
        if names and (count := self._keys.get("nc", str(len(names)))) != str(len(names)):
            raise ValueError(f"{self.file} has {len(names)} names, but nc is {count}; correct one")
        return names

    @property
    def keypoint_shape(self) -> tuple[int, int] | None:
        """How many keypoints a label has, and how many values for each."""
        match self._keys.get("kpt_shape"):
            case None:
                return None
            case [str(count), "2" | "3" as values] if count.isdecimal() and int(count):
                return int(count), int(values)
        raise ValueError(f"{self.file}: kpt_shape must be [keypoints, 2] or [keypoints, 3]")

    def photos(self, split: str) -> tuple[list[Path], list[str]]:
        """The split's photos, and the entries of its list files that are not on disk."""
        photos, absent = list[Path](), list[str]()
        for place in self._places(split):
            if place.is_dir():
                photos += find_images(place)
            elif place.suffix.lower() in SUFFIXES:
                photos.append(place)
            else:
                listed, missing = read_list(place, self._roots())
                photos, absent = photos + listed, absent + missing
        if not photos:
            lost = f"; it lists {some(absent, 3)}, which cannot be found" if absent else ""
            raise FileNotFoundError(f"{self.file}: the split {split!r} has no photos{lost}")
        return sorted(set(photos)), absent

    def calibration_photos(self) -> list[Path]:
        """Those that trained the model, so that validation stays a fair test, if they are here."""
        with suppress(FileNotFoundError):
            return self.photos("train")[0]
        return self.photos("val")[0]

    def _places(self, split: str) -> list[Path]:
        keys = (split, *_VALIDATION) if split in _VALIDATION else (split,)
        if not (entries := next((self._keys[key] for key in keys if key in self._keys), None)):
            others = [key for key in ("train", *_VALIDATION, "test") if key in self._keys]
            raise FileNotFoundError(
                f"{self.file} has no split {split!r}; it has {some(others) or 'none'}"
            )
        entries = entries if isinstance(entries, list) else [entries]
        if not all(isinstance(entry, str) and entry for entry in entries):
            raise ValueError(f"{self.file}: {split} must be a path, or a list of paths")
        return [self._resolved(entry, split) for entry in entries]

    def _resolved(self, entry: str, split: str) -> Path:
        # Roboflow writes `../valid/images` for a folder beside the file.
        spellings = _path(entry), _path(entry.removeprefix("../"))
        tried = dict.fromkeys(_absolute(root / x) for root in self._roots() for x in spellings)
        if found := next(filter(os.path.exists, tried), None):
            return found
        raise FileNotFoundError(
            f"{self.file}: the split {split!r} is not at {' nor '.join(map(str, tried))}"
            f"; correct `path` or `{split}`"
        )

    def _roots(self) -> list[Path]:
        """Ultralytics' places first, and then those where a data set lies after it was moved."""
        beside = self.file.parent
        if "path" not in self._keys:
            return [beside]
        root = _path(str(self._keys["path"]))
        return [root, *(x / root for x in _datasets_folders()), beside / root, beside]


def read_list(file: Path, roots: Sequence[Path] = ()) -> tuple[list[Path], list[str]]:
    """The photos that a text file names, and those of its entries that are not on disk."""
    photos, absent = [], []
    for line in (x.strip().strip('"') for x in read_text(file).splitlines()):
        if not line or line.startswith("#"):
            continue
        is_local = line.startswith(("./", ".\\"))
        bases = [file.parent] if is_local else [Path(), *roots, file.parent]
        places = (_absolute(base / _path(line)) for base in bases)
        if photo := next(filter(os.path.isfile, places), None):
            photos.append(photo)
        else:
            absent.append(line)
    return photos, absent


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text.replace("\\", "/")))  # noqa: PTH111  It never raises.


def _absolute(path: Path) -> Path:
    """Links stay as they are, since labels lie beside the link more often than its target."""
    return path.resolve() if ".." in path.parts else path.absolute()


def _datasets_folders() -> Iterator[Path]:
    """The `datasets_dir` of Ultralytics' settings, where it is installed."""
    usual = user_config_path("Ultralytics", appauthor=False, roaming=True)
    chosen = os.environ.get("YOLO_CONFIG_DIR")
    for folder in (Path(chosen, "Ultralytics"), Path(chosen)) if chosen else (usual,):
        with suppress(OSError, ValueError, KeyError, TypeError):
            yield Path(json.loads((folder / "settings.json").read_bytes())["datasets_dir"])
