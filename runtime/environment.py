"""Settings that come from environment variables."""

import os
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    """Where generated code is kept."""
    return Path(os.environ.get("AXFUSE_CACHE_DIR") or platformdirs.user_cache_dir("axfuse"))


def forced_isa() -> str:
    """The instruction set that the user asks for, or "" to take this CPU's best."""
    return os.environ.get("AXFUSE_ISA", "").strip().lower()


def emulated_boards() -> list[str]:
    """The model of each board that the emulator offers."""
    names = [name.strip() for name in os.environ.get("AXFUSE_EMULATOR", "").split(",")]
    return list(filter(None, names)) or ["110m"]
