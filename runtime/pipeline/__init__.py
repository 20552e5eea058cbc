"""Pipelines: how operators compose, lower into one graph, and run."""
