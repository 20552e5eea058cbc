"""The inner loops that depend on the CPU: its dot product and its registers."""
