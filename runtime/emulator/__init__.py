"""Runs device segments as native code, with the same bits as their NumPy meaning."""

from axfuse.runtime.emulator.engine import load

__all__ = ["load"]
