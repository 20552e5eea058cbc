"""Finds and decodes image files."""

import os
from pathlib import Path

import cv2
import numpy as np

from axfuse.ir.dialects.vision.image import Image, labelled

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif"}
SUFFIXES |= {".avif", ".jp2", ".pbm", ".pgm", ".pnm", ".ppm"}
STILL_SUFFIXES = SUFFIXES - {".gif"}  # A GIF may be animated.


def read_image(path: str | os.PathLike[str]) -> Image:
    """Any kind of image file as upright 8-bit BGR."""
    data = np.frombuffer(Path(path).read_bytes(), np.uint8)
    try:
        pixels = cv2.imdecode(data, cv2.IMREAD_COLOR)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise ValueError(
            f"{os.fspath(path)} is damaged, or is not an image of 8 or 16 bits; "
            "replace or remove it"
        )
    return labelled(pixels, "BGR", "HWC")


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    return find_files(folder, SUFFIXES)


def find_files(folder: str | os.PathLike[str], suffixes: set[str]) -> list[Path]:
    """Such files in a folder and its subfolders, in a stable order, less hidden ones."""
    found: list[Path] = []
    visited: set[Path] = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        # Links may lead in a circle.
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if name[0] != ".")
        found += [Path(parent, name) for name in files if name[0] != "."]
    return sorted((x for x in found if x.suffix.lower() in suffixes), key=lambda x: x.parts)
