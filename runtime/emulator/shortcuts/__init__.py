"""Rewrites a schedule to skip the pixels that a pipeline knows already, or will never read."""
