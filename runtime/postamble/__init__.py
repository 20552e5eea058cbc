"""Kernels that take the place of a compiled model's tail. See docs/postambles.md."""
