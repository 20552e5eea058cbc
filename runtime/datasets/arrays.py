"""A model's inputs in NumPy's files: one in an `.npy`, or several in an `.npz`."""

import zipfile
import zlib
from pathlib import Path
from typing import TypeAlias

import numpy as np

from axfuse.ir.types import Array

Inputs: TypeAlias = Array | tuple[Array, ...] | dict[str, Array]


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def find_arrays(folder: Path) -> list[Path]:
    """The files in a folder and its subfolders, less hidden ones."""
    return sorted(
        path
        for path in folder.rglob("*")
        if is_array_file(path)
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def read_arrays(path: Path) -> Inputs:
    """Several arrays go by name, or by position if they were saved with no names."""
    try:
        with path.open("rb") as stream:
            if path.suffix.lower() != ".npz":
                return np.lib.format.read_array(stream, allow_pickle=False)
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                named = dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    arrays = tuple(named.values())
    if len(arrays) == 1:
        return arrays[0]
    return arrays if list(named) == [f"arr_{i}" for i in range(len(named))] else named
