"""Tells a video file that was cut off from one whose pictures only end before its sound."""

import io
from pathlib import Path
from typing import BinaryIO

_MATROSKA = b"\x1a\x45\xdf\xa3"


def is_cut_off(path: Path) -> bool:
    """Whether a Matroska, WebM, MP4 or QuickTime file is shorter than its own headers say."""
    if not path.is_file():  # Reading a pipe would take bytes from the decoder.
        return False
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(8)
        file.seek(0)
        if start[:4] == _MATROSKA:
            return _matroska_end(file) > size
        return start[4:] == b"ftyp" and _boxes_end(file, size) > size


def _matroska_end(file: BinaryIO) -> int:
    """The file is a header and a segment. Each has an id, and a length of 1 to 8 bytes."""
    for _ in range(2):
        first = int.from_bytes(file.read(5)[4:])
        width = 9 - first.bit_length()
        all_ones = (1 << 7 * width) - 1
        length = int.from_bytes(bytes([first]) + file.read(width - 1)) & all_ones
        if length == all_ones:  # A recording whose length was never filled in.
            return 0
        file.seek(length, io.SEEK_CUR)
    return file.tell()


def _boxes_end(file: BinaryIO, size: int) -> int:
    """Each box starts with its length, where 1 means that a wider one follows the box's name."""
    end = 0
    while end + 16 <= size:
        file.seek(end)
        header = file.read(16)
        length = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
        if length < 8:  # It runs to the end of the file, wherever that is.
            break
        end += length
    return end
