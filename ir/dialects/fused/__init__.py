"""The operators that fusion makes. Each has a NumPy meaning here and a kernel in the runtime."""
