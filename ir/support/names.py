"""File names as text."""

import os


def as_text(name: str) -> str:
    """A file's name may hold any bytes, but what is stored inside a file must be Unicode."""
    return os.fsencode(name).decode(errors="replace")
