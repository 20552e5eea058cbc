"""The folder that `run --save` writes to."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from axfuse.cli.results import annotated, save_annotated
from axfuse.ir.types import Array
from axfuse.runtime.formats.archive import write_file

_USUAL_RATE = 25.0


class ResultFolder:
    """Overwrites an earlier run's results, unless the folder also holds an input."""

    def __init__(self, folder: Path, inputs: Iterable[Path]) -> None:
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"--save takes a folder, but {folder} is a file")
        folder.mkdir(parents=True, exist_ok=True)
        places = {x.resolve() for path in inputs for x in (path.parent, path.resolve().parent)}
        kept = folder.iterdir() if folder.resolve() in places else ()
        # Some file systems take names that differ in case for one file.
        self._folder, self._taken = folder, {path.name.casefold() for path in kept}

    def picture(self, source: Path, image: Array, results: Any) -> None:
        suffix = ".png" if source.suffix.lower() == ".png" else ".jpg"
        save_annotated(image, results, self._free_name(source.stem, suffix))

    def arrays(self, source: Path, outputs: Iterable[Array]) -> None:
        for index, array in enumerate(outputs):
            np.save(content := io.BytesIO(), array, allow_pickle=False)
            write_file(self._free_name(f"{source.stem}-output{index}", ".npy"), content.getvalue())

    @contextmanager
    def video(self, source: Path) -> Iterator[Callable[[Array, Any], None]]:
        """Gives a function that adds a frame with its results."""
        path, writer = self._free_name(source.stem, ".mp4"), cv2.VideoWriter()
        rate, codec = _frame_rate(source), cv2.VideoWriter.fourcc(*"mp4v")

        def add(image: Array, results: Any) -> None:
            size = image.shape[1], image.shape[0]
            if not (writer.isOpened() or writer.open(str(path.absolute()), codec, rate, size)):
                raise OSError(f"cannot write the video {path}; choose another folder")
            writer.write(annotated(image, results))

        try:
            yield add
        finally:
            writer.release()

    def _free_name(self, stem: str, suffix: str) -> Path:
        for number in count(1):
            path = self._folder / f"{stem}{f'-{number}' * (number > 1)}{suffix}"
            if path.name.casefold() not in self._taken and not path.is_symlink():
                break
        self._taken.add(path.name.casefold())
        return path


def _frame_rate(video: Path) -> float:
    capture = cv2.VideoCapture(str(video.absolute()))
    stated = capture.get(cv2.CAP_PROP_FPS)
    capture.release()
    return stated if stated > 0 else _USUAL_RATE
