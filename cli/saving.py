"""The folder that `run --save` writes to."""

import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from axfuse.cli.results import annotated, save_annotated
from axfuse.ir.dialects.vision.image import Image
from axfuse.ir.types import Array
from axfuse.runtime.formats.archive import write_file
from axfuse.runtime.results.drawing import is_drawable
from axfuse.runtime.results.objects import as_plain
from axfuse.runtime.video.inputs import Input

_LONGEST_NAME = 255
"""In bytes, on most file systems."""


class ResultFolder:
    """Objects are drawn, arrays are saved as they are, and anything else as JSON.

    It overwrites an earlier run's results, unless the folder also holds an input.
    """

    def __init__(self, folder: Path, inputs: Iterable[Path]) -> None:
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"--save takes a folder, but {folder} is a file")
        folder.mkdir(parents=True, exist_ok=True)
        places = {x.resolve() for path in inputs for x in (path.parent, path.resolve().parent)}
        kept = folder.iterdir() if folder.resolve() in places else ()
        # Some file systems take names that differ in case for one file.
        self._folder, self._taken = folder, {path.name.casefold() for path in kept}

    def photo(self, source: Path, image: Array, results: Any) -> None:
        if self.data(source.stem, results):
            suffix = ".png" if source.suffix.lower() == ".png" else ".jpg"
            save_annotated(image, results, self._free_name(source.stem, suffix))

    def data(self, stem: str, results: Any, place: str = "") -> bool:
        """Save what cannot be drawn, at any depth. Says whether there is anything else."""
        leaves = list(_leaves(results))
        undrawn = [x for x in leaves if not is_drawable(x)]
        for index, result in enumerate(undrawn):
            suffix, content = _as_file(result)
            write_file(self._free_name(stem, suffix, f"{place}-output{index}"), content)
        return len(undrawn) < len(leaves) or not leaves

    @contextmanager
    def video(self, source: Input, fps: float) -> Iterator[Callable[[int, Image, Any], None]]:
        """Gives a function that takes a frame's number, the frame and its results."""
        from axfuse.runtime.video.encoding import video_writer  # PyAV is slow to import.

        is_file = source.kind not in ("address", "camera")
        stem = Path(source.name).stem if is_file else "-".join(re.findall(r"\w+", source.name))
        write = None

        def add(number: int, image: Image, results: Any) -> None:
            nonlocal write
            if self.data(stem, results, f"-frame{number}"):
                write = write or opened.enter_context(
                    video_writer(self._free_name(stem, ".mp4"), fps)
                )
                write(annotated(image, results), image.presentation_timestamp or 0)

        with ExitStack() as opened:
            yield add

    def _free_name(self, stem: str, suffix: str, detail: str = "") -> Path:
        for number in count(1):
            ending = f"{detail}{f'-{number}' * (number > 1)}{suffix}"
            while len(os.fsencode(stem + ending)) > _LONGEST_NAME:
                stem = stem[:-1]
            path = self._folder / (stem + ending)
            if path.name.casefold() not in self._taken and not path.is_symlink():
                break
        self._taken.add(path.name.casefold())
        return path


def _leaves(results: Any) -> Iterator[Any]:
    """An empty list counts as one, since it says that no object was found."""
    parts = list(results.values()) if isinstance(results, Mapping) else results
    if isinstance(parts, list | tuple) and parts:
        for part in parts:
            yield from _leaves(part)
    elif results is not None:
        yield results


def _as_file(result: Any) -> tuple[str, bytes]:
    """A suffix, and the content."""
    if isinstance(result, np.ndarray | np.generic):
        np.save(content := io.BytesIO(), result, allow_pickle=False)
        return ".npy", content.getvalue()
    return ".json", json.dumps(as_plain(result), default=str).encode()
