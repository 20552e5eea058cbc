"""Runs samples through the float model, and records in its types what they showed."""
