"""Kernels that take the place of a compiled model's default postamble. See docs/postambles.md."""
