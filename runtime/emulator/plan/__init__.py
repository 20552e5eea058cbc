"""Decides where each tensor lives and which kernels run, in which order."""
