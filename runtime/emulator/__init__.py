"""Runs device segments as native code, with the same bits as their NumPy meaning."""

from axfuse.runtime.emulator.engine import load
from axfuse.runtime.emulator.team import single_threaded

__all__ = ["load", "single_threaded"]
