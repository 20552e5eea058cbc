"""Data sets on disk: their photos or arrays, and their labels."""
