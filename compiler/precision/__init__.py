"""Decides which tensors and weights get 16 bits."""
