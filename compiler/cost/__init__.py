"""Estimates a model's frame rate on the chip, and whether it fits, from its shapes alone."""
