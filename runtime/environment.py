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
