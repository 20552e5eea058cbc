"""Named members, in a ZIP file or a folder. Writing is atomic, and reading extracts nothing."""

import io
import os
import re
import shutil
import stat
import struct
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from axfuse.ir.errors import FormatError
from axfuse.runtime.formats import limits

Members: TypeAlias = Mapping[str, bytes]

MANIFEST = "manifest.toml"
_MANIFESTS = (MANIFEST, "pipeline.toml")

_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError)
_BAD_NUMBERS = (ValueError, OverflowError, OSError)  # From seeking to an offset that is nonsense.
_IGNORED = re.compile(r"(.*/)?(__MACOSX/.*|\._[^/]*|\.DS_Store|Thumbs\.db|desktop\.ini)")
_ENCRYPTED, _UTF8_NAME = 0x41, 0x800
_LOCAL_HEADER_BYTES = 30


def pack(members: Members) -> bytes:
    """Equal members give equal bytes: no times, no owner, and no compressor's version."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            archive.writestr(entry, content)
    # Reading it back applies every rule and limit now, and not at the receiver.
    if lost := members.keys() - unpack(buffer).keys():
        raise FormatError(f"an archive cannot hold a member called {min(lost)!r}; rename it")
    return buffer.getvalue()


def unpack(file: BinaryIO) -> Members:
    """The members, under the names that they had before any tool zipped them again."""
    try:
        size = file.seek(0, os.SEEK_END)
        with _open(file) as archive:
            entries = _files_in(archive)
            total = sum(entry.file_size for entry in entries.values())
            _check_unpacked(total, size)
            members = {name: _read(archive, entry) for name, entry in entries.items()}
    except FormatError:
        raise
    except (*_DAMAGE, *_BAD_NUMBERS) as error:
        raise FormatError(f"its ZIP structure is damaged or cut short ({error})") from error
    for content in members.values():
        total += _unpacked_size(content)
        _check_unpacked(total, size)
    return members


class _BoundedReader:
    """A file that refuses large reads, since `zipfile` reads a directory of any size at once."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.limit = file, limits.DIRECTORY
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int = -1, /) -> bytes:
        self.limit.check(size, "it")
        return self.file.read(size)


def _open(file: BinaryIO) -> zipfile.ZipFile:
    reader = _BoundedReader(file)
    archive = zipfile.ZipFile(reader)
    reader.limit = limits.UNPACKED
    return archive


def _files_in(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    limits.MEMBERS.check(len(archive.infolist()), "it")
    entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
    # With its own directory cut off, an archive would pass for the last archive inside it.
    if entries and entries[0].header_offset != 0:
        raise zipfile.BadZipFile("its directory does not begin with its first member")
    files: dict[str, zipfile.ZipInfo] = {}
    end = 0
    for entry in entries:
        name = _name_of(entry)
        if entry.header_offset < end:
            raise FormatError(f"the member {name!r} is damaged: it overlaps what comes before it")
        end = entry.header_offset + _LOCAL_HEADER_BYTES + entry.compress_size
        if entry.orig_filename.endswith(("/", "\\")) or _IGNORED.fullmatch(name):
            continue
        _check_entry(entry, name)
        if files.setdefault(name, entry) is not entry:
            raise FormatError(f"the member {name!r} is repeated")
    folder = _enclosing_folder(files)
    return {name.removeprefix(folder): entry for name, entry in files.items()}


def _name_of(entry: zipfile.ZipInfo) -> str:
    name = entry.orig_filename
    if not entry.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):  # Many tools write UTF-8 and don't say so.
            name = name.encode("cp437").decode()
    parts = re.split(r"[/\\]", name)
    if ".." in parts or "\0" in name or re.match(r"[/\\]|[A-Za-z]:[/\\]", name):
        raise FormatError(f"the member {name!r} has a path that leaves the archive")
    return "/".join(part for part in parts if part not in ("", "."))


def _enclosing_folder(names: Iterable[str]) -> str:
    starts = {"".join(name.partition("/")[:2]) for name in names}
    return start if len(starts) == 1 and (start := starts.pop()).endswith("/") else ""


def _check_entry(entry: zipfile.ZipInfo, name: str) -> None:
    if entry.flag_bits & _ENCRYPTED:
        raise FormatError(f"the member {name!r} is encrypted; zip it without a password")
    if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG):
        raise _not_a_file(name)
    # zipfile puts no bound on what the other methods expand to.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise FormatError(
            f"the member {name!r} has compression method {entry.compress_type}; zip it with deflate"
        )
    if name.endswith(_MANIFESTS):
        limits.MANIFEST.check(entry.file_size, name)


def _not_a_file(name: str) -> FormatError:
    return FormatError(
        f"the member {name!r} is a link or a special file; put the file itself there"
    )


def _check_unpacked(total: int, packed: int) -> None:
    limits.UNPACKED.check(total, "it")
    if total > max(limits.FREELY_UNPACKED, packed * limits.COMPRESSION_RATIO):
        raise FormatError(
            f"its {packed:,} bytes unpack to {total:,}, like a ZIP bomb; zip it without compression"
        )


def _read(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    with archive.open(entry) as member:
        # A size bounds the decompressor, and the extra byte makes it reach the CRC check.
        content = member.read(entry.file_size + 1)
    if len(content) != entry.file_size:
        raise FormatError(f"the member {entry.filename!r} is cut short")
    return content


def _unpacked_size(member: bytes) -> int:
    """The unpacked size of a nested archive. Its own reader reports any damage."""
    with suppress(*_DAMAGE, *_BAD_NUMBERS), _open(io.BytesIO(member)) as inner:
        return sum(entry.file_size for entry in inner.infolist())
    return 0


def read_folder(folder: Path) -> Members:
    """The files at the top of a folder. Without a manifest, only their names are read."""
    paths = {path.name: path for path in folder.iterdir() if not _IGNORED.fullmatch(path.name)}
    if paths.keys().isdisjoint(_MANIFESTS):
        return dict.fromkeys(paths, b"")
    limits.MEMBERS.check(len(paths), "it")
    sizes = {}
    for name, path in sorted(paths.items()):
        status = path.lstat()
        if stat.S_ISREG(status.st_mode):
            sizes[name] = status.st_size
        elif not stat.S_ISDIR(status.st_mode):
            raise _not_a_file(name)
    for name in _MANIFESTS:
        limits.MANIFEST.check(sizes.get(name, 0), name)
    limits.UNPACKED.check(sum(sizes.values()), "it")
    return {name: paths[name].read_bytes() for name in sizes}


def write_file(path: Path, content: bytes) -> None:
    with writing(path) as file:
        file.write(content)


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Whatever goes wrong, `path` holds either its old content or all of the new."""
    with _naming(path):
        path = path.resolve()
        if path.exists() and not path.is_file():  # A device or a pipe must not be replaced.
            with path.open("wb") as device:
                yield device
            return
        temporary = _temporary_beside(path)
        try:
            with _durable(temporary, like=path) as file:
                yield file
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def write_folder(path: Path, members: Members) -> None:
    """An existing folder is replaced, so the caller must know that it holds nothing else."""
    limits.MEMBERS.check(len(members), "it")
    limits.UNPACKED.check(sum(map(len, members.values())), "it")
    with _naming(path):
        path = path.resolve()
        temporary, old = _temporary_beside(path), _temporary_beside(path)
        try:
            temporary.mkdir()
            _copy_permissions(path, temporary)
            for name, content in members.items():
                with _durable(temporary / name, like=path / name) as file:
                    file.write(content)
            if path.is_dir():
                path.rename(old)
            temporary.rename(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)
            for leftover in (temporary, old):
                shutil.rmtree(leftover, ignore_errors=True)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """The system's errors name no file, or a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def _temporary_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex}.part")


@contextmanager
def _durable(path: Path, like: Path) -> Iterator[BinaryIO]:
    with path.open("xb") as file:
        _copy_permissions(like, path)
        yield file
        file.flush()
        os.fsync(file.fileno())


def _copy_permissions(old: Path, new: Path) -> None:
    with suppress(OSError):  # There may be no old file, and some file systems have no permissions.
        shutil.copymode(old, new)
