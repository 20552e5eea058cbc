"""The features of this CPU, as LLVM names them."""

import hashlib
import re
from functools import cache
from pathlib import Path

import llvmlite

from axfuse.ir.support.threads import fork_safe_lock
from axfuse.runtime.jit import cache as disk

llvm_lock = fork_safe_lock()
"""Held while LLVM is loaded or used."""


@cache
def cpu_features() -> frozenset[str]:
    """Loading LLVM is slow, so its answer is cached on disk for CPUs that Linux can identify."""
    key = _cache_key()
    names = disk.read(key) if key else None
    if names is None:
        with llvm_lock:
            from llvmlite import binding

            features = binding.get_host_cpu_features()
        names = " ".join(name for name in features if features[name]).encode()
        if key:
            disk.write(key, names)
    return frozenset(names.decode().split())


def _cache_key() -> str | None:
    """Machines that share a cache folder share an entry only if their CPU flags are equal."""
    try:
        with Path("/proc/cpuinfo").open("rb") as info:
            flags = next(line for line in info if re.match(rb"(flags|Features)\s*:", line))
    except (OSError, StopIteration):
        return None
    return "cpu-" + hashlib.sha256(flags + llvmlite.__version__.encode()).hexdigest()[:40]
