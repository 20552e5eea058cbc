"""Named members, in a ZIP file or a folder. Writing is atomic, and reading extracts nothing."""

import io
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, TypeAlias

from axfuse.ir.errors import FormatError

Members: TypeAlias = Mapping[str, bytes]

MANIFEST = "manifest.toml"


def pack(members: Members) -> bytes:
    """Equal members give equal bytes: no times, no owner, and no compressor's version."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            archive.writestr(entry, content)
    return buffer.getvalue()


def unpack(file: BinaryIO) -> Members:
    try:
        with zipfile.ZipFile(file) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise FormatError(f"its ZIP structure is damaged ({error})") from error


def read_folder(folder: Path) -> Members:
    if not (folder / MANIFEST).is_file():
        return {}
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def write_file(path: Path, content: bytes) -> None:
    """Whatever goes wrong, `path` holds either its old content or all of the new."""
    path = path.resolve()
    draft = _draft_beside(path)
    try:
        _write_durably(draft, content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_folder(path: Path, members: Members) -> None:
    """An existing folder is replaced, so the caller must know that it holds nothing else."""
    path = path.resolve()
    draft, old = _draft_beside(path), _draft_beside(path)
    try:
        draft.mkdir()
        for name, content in members.items():
            _write_durably(draft / name, content)
        if path.is_dir():
            path.rename(old)
        draft.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)


def _draft_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex}.part")


def _write_durably(path: Path, content: bytes) -> None:
    with path.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
