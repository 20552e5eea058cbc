"""Detectors' heads, from shared parts: anchors, a box coding, scores and a layout of outputs."""
