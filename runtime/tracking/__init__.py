"""Follows objects from frame to frame: one filter and one assignment step, and four algorithms."""
