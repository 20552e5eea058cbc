"""Chooses a detector's decoder, from its metadata, its graph's tail and what it gives on photos."""
