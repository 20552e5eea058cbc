"""The operators, in families. Each has type inference and a NumPy meaning."""
