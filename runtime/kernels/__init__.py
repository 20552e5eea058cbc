"""Native kernels for host operators. Each gives the same bits as its operator's NumPy code."""
