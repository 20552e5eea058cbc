"""A segment's files on disk, for runtimes that take a path."""

import hashlib
from contextlib import suppress
from pathlib import Path

from axfuse.ir.dialects.device.foreign import Files
from axfuse.runtime.environment import cache_dir
from axfuse.runtime.formats.archive import write_file
from axfuse.runtime.formats.manifest import checksums


def unpacked(files: Files) -> Path:
    """Write the files to a content-addressed folder in the cache, and return it.

    Each file is replaced atomically, so processes may race, and a damaged one is rewritten.
    """
    listing = repr(sorted(checksums(files).items()))
    root = cache_dir() / "segments"
    folder = root / hashlib.sha256(listing.encode()).hexdigest()
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, content in files.items():
            if not _holds(folder / name, content):
                write_file(folder / name, content)
    except OSError as error:
        raise OSError(
            f"cannot unpack a compiled segment to {folder}: {error}; "
            "set AXFUSE_CACHE_DIR to a folder that can be written"
        ) from error
    return folder


def _holds(path: Path, content: bytes) -> bool:
    with suppress(OSError):
        return path.read_bytes() == content
    return False
