"""Object code on disk. The cache only saves time: whatever goes wrong with it counts as a miss."""

import hashlib
import uuid
from contextlib import suppress
from pathlib import Path

from axfuse.runtime.environment import cache_dir


def read(key: str) -> bytes | None:
    try:
        checksum, _, content = _path(key).read_bytes().partition(b"\n")
    except OSError:
        return None
    return content if checksum == _checksum(key, content) else None


def write(key: str, content: bytes) -> None:
    path = _path(key)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_bytes(_checksum(key, content) + b"\n" + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _path(key: str) -> Path:
    return cache_dir() / "kernels" / key


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).hexdigest().encode()
