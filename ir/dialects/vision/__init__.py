"""The operators of vision pipelines, from a frame to its results."""
