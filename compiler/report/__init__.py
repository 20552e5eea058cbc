"""Measures what quantization has cost."""
