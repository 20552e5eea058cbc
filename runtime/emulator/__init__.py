"""Runs device segments as native code, with the same bits as their NumPy meaning."""
