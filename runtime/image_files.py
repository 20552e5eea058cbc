"""Finds and decodes image files."""

import io
import os
import warnings
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from axfuse.ir.dialects.vision.image import Image, as_image, labelled

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif"}
SUFFIXES |= {".avif", ".jp2", ".mpo", ".pbm", ".pgm", ".pnm", ".ppm"}
STILL_SUFFIXES = SUFFIXES - {".gif"}  # A GIF may be animated.
_FORMATS = ("PNG", "BMP", "WEBP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM")
_JPEG_START = b"\xff\xd8"
# Pictures that users may expect to count.
_UNREAD = {
    **{x: x[1:].upper() for x in (".heic", ".heif", ".exr", ".pfm", ".psd", ".svg", ".tga")},
    **{".hif": "HEIF", ".jxl": "JPEG XL", ".dcm": "DICOM"},
    **dict.fromkeys((".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"), "camera raw"),
}
_REMEDY = "axfuse cannot read that format, so convert to JPEG or PNG"


def read_image(path: str | os.PathLike[str]) -> Image:
    """Any kind of image file as upright 8-bit BGR, which remembers the file's opacity."""
    content = Path(path).read_bytes()
    try:
        return _from_jpeg(content) if content.startswith(_JPEG_START) else _from_other(content)
    except Exception as error:  # The decoders' errors share no narrower base class.
        if kind := _UNREAD.get(Path(path).suffix.lower()):
            raise ValueError(f"{os.fspath(path)} is a {kind} file; {_REMEDY}") from None
        raise ValueError(
            f"{os.fspath(path)} is damaged, or is not an image of 8 or 16 bits; "
            "replace or remove it"
        ) from error


def _from_jpeg(content: bytes) -> Image:
    """OpenCV is the faster at these, and has no limit that a phone's photos reach."""
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    if pixels is None:
        raise ValueError("OpenCV cannot decode it")
    return labelled(pixels, "BGR", "HWC")


def _from_other(content: bytes) -> Image:
    """By its version, OpenCV lacks some of these formats, or leaves them on their side."""
    from PIL import Image as Picture

    with Picture.open(io.BytesIO(content), formats=_FORMATS) as picture:
        return as_image(picture).convert("BGR")


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    return find_files(folder, SUFFIXES)


def find_files(folder: str | os.PathLike[str], suffixes: set[str]) -> list[Path]:
    """Such files in a folder and its subfolders, in a stable order, less hidden ones.

    Pictures in formats that are not read get a warning.
    """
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
    for suffix, count in Counter(x.suffix.lower() for x in found).items():
        if kind := _UNREAD.get(suffix):
            unread = f"{count} {kind} file(s) (*{suffix}) in {os.fspath(folder)}"
            warnings.warn(f"{unread} are left out; {_REMEDY}", stacklevel=2)
    return sorted((x for x in found if x.suffix.lower() in suffixes), key=lambda x: x.parts)
