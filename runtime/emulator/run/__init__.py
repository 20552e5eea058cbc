"""Runs a plan, on one thread or several."""
