"""Runs device segments as native code, with the same bits as the NumPy reference."""

from axfuse.runtime.emulator.run.loading import load, with_shortcuts
from axfuse.runtime.emulator.run.thread_pool import single_threaded

__all__ = ["load", "single_threaded", "with_shortcuts"]
